#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "apps/photos.hpp"
#include "apps/reliability/limits.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::int64_t mebibyte = 1 << 20;

class LargePhotos : protected Photos {
 protected:
  LargePhotos() {
    skip_if_sanitized();
    // Each is 3 MB once decoded.
    Image large{1000, 1000, 3, std::vector<std::uint8_t>(3'000'000)};
    for (std::size_t i = 0; i < large.pixels.size(); ++i) large.pixels[i] = i / 3000 % 251;
    write_text(millrace_ / "large.ppm",
               "P6 1000 1000 255\n" + std::string(large.pixels.begin(), large.pixels.end()));
    write("large.png", encode_png(large));
    write("small.jpg", encode_jpeg(photo(0, 0), 90));
  }

  /// Two classes, each with `small` small files and then 24 links to `file`.
  std::string folder_of(const std::string& file, int small = 0) const {
    const std::string folder = fmt::format("{}-{}", file, small);
    for (int i = 0; i < 2 * (small + 24); ++i) {
      const std::filesystem::path from = millrace_ / (i / 2 < small ? "small.jpg" : file);
      const auto to =
          millrace_ / fmt::format("{}/{}/{:04}{}", folder, i % 2, i, from.extension().string());
      create_directories(to.parent_path());
      create_hard_link(from, to);
    }
    return " -d " + folder;
  }

  static std::int64_t peak_of(const Exit& exit) {
    CAPTURE(exit.err);
    REQUIRE(exit.status == 0);
    CHECK_THAT(exit.err, !ContainsSubstring("too small"));
    return exit.peak_bytes;
  }

  const std::string model_ =
      " imagenet --devices cpu --width 2 --image-size 16 --eval-size 16 -b 24 --threads 16";
};

TEST_CASE_METHOD(LargePhotos, "the memory budget holds for large images, and changes no result") {
  const auto [file, small, options] = GENERATE(table<std::string, int, std::string>(
      {{"large.ppm", 0, ""}, {"large.png", 0, " --no-tune"}, {"large.ppm", 200, ""}}));
  CAPTURE(file, small, options);
  // Half of the files are held out, so the evaluation after training meets large ones too.
  const std::string train = "train" + model_ + options + " -e 1 --val-split 0.5 --train-eval none";
  const std::string data = folder_of(file, small);
  const std::string budget = " --memory-budget 24M";
  const std::int64_t base =
      peak_of(millrace_(train + budget + folder_of("small.jpg") + " --out base"));
  CHECK(peak_of(millrace_(train + budget + data + " --out tight")) - base < 24 * mebibyte);
  peak_of(millrace_(train + data + " --out ample"));
  CHECK(millrace_.losses("tight") == millrace_.losses("ample"));
  CHECK(Json::parse(millrace_.text_of("tight/summary.json"))["val"] ==
        Json::parse(millrace_.text_of("ample/summary.json"))["val"]);
}

TEST_CASE_METHOD(LargePhotos, "the memory budget holds for small images that are scaled up") {
  const std::string profile =
      "profile imagenet --devices cpu --until decode -b 16 --threads 16 --max-steps 12 "
      "--augment none --memory-budget 24M" +
      folder_of("small.jpg") + " --image-size ";
  CHECK(peak_of(millrace_(profile + "800")) - peak_of(millrace_(profile + "16")) < 24 * mebibyte);
}

TEST_CASE_METHOD(LargePhotos, "eval and predict keep to a quarter of a container's memory") {
  const std::string small = folder_of("small.jpg");
  const std::string large = folder_of("large.ppm");
  peak_of(millrace_("train" + model_ + small + " -e 1 --no-eval --out run"));
  const auto peak = [&](const std::string& command, const std::string& data) {
    const std::string use = " imagenet --from run --devices cpu --threads 16 -b 48";
    return peak_of(run_with_memory(millrace_, 128, command + use + data));
  };
  CHECK(peak("eval", large) - peak("eval", small) < 32 * mebibyte);
  CHECK(peak("predict", large.substr(3)) - peak("predict", small.substr(3)) < 32 * mebibyte);
}

TEST_CASE_METHOD(LargePhotos, "an image that does not fit the memory budget is named, once") {
  const Exit exit = millrace_("profile" + model_ + folder_of("large.png") +
                              " --until batch --max-steps 1 --memory-budget 4M");
  CHECK(exit.status == 0);
  const std::string notice = "The memory budget of 4M is too small for ";
  CHECK_THAT(exit.err, ContainsSubstring(notice));
  CHECK_THAT(exit.err, ContainsSubstring(".png: with it, queues and buffers take about 7."));
  CHECK(exit.err.find(notice) == exit.err.rfind(notice));
}

}  // namespace
}  // namespace millrace::testing
