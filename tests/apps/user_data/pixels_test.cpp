#include <functional>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>

#include "apps/program.hpp"
#include "datasets/helpers.hpp"

namespace millrace::testing {
namespace {

/// The program, beside 16 by 16 pictures of a bar or a pole.
class Strokes {
 protected:
  /// `file` makes a picture's file from where its ink is, 0 or 1, and its class.
  void write(const std::string& folder,
             const std::function<std::string(const Image&, int)>& file) const {
    for (int number = 0; number < 16; ++number) {
      const int kind = number % 2;
      Image ink{16, 16, 1};
      for (int at = 0; at < 256; ++at) {
        const int across = (kind == 0 ? at / 16 : at % 16) - (number / 2) - 2;
        ink.pixels.push_back(across >= 0 && across < 4 ? 1 : 0);
      }
      write_text(millrace_ / fmt::format("{}/{}/{}/{}.png", folder, number < 12 ? "train" : "val",
                                         kind == 0 ? "bar" : "pole", number),
                 file(ink, kind));
    }
  }

  static std::string painted(const Image& ink, const std::vector<std::uint8_t>& paper,
                             const std::vector<std::uint8_t>& pen) {
    Image image{16, 16, static_cast<int>(pen.size())};
    for (const int is_ink : ink.pixels) {
      const auto& colour = is_ink == 1 ? pen : paper;
      image.pixels.insert(image.pixels.end(), colour.begin(), colour.end());
    }
    return png(image);
  }

  static std::string deep(const Image& ink, int paper, int pen) {
    std::string file = "P2 16 16 65535";
    for (const int is_ink : ink.pixels) file += fmt::format(" {}", is_ink == 1 ? pen : paper);
    return file;
  }

  /// Checks that a run on `folder` with `options` sees the very pictures of the folder "plain", in
  /// training and later.
  void check_reads_as_plain(const std::string& folder, const std::string& options) const {
    const Json plain = millrace_.train(tiny + "plain", "plain_run");
    const Json summary = millrace_.train(tiny + folder + " " + options, "run");
    CHECK(millrace_.losses("run") == millrace_.losses("plain_run"));
    CHECK(summary["val"]["loss"] == plain["val"]["loss"]);
    CHECK(millrace_("eval imagenet --from run --devices cpu --json").json()["loss"] ==
          plain["val"]["loss"]);
    const auto predicted = [&](const std::string& run, const std::string& data) {
      return millrace_(
                 fmt::format("predict imagenet --devices cpu --json --from {} {}/val/bar/12.png",
                             run, data))
          .json()[0]["probabilities"];
    };
    CHECK(predicted("run", folder) == predicted("plain_run", "plain"));
  }

  inline static const std::string tiny =
      "imagenet --width 4 --image-size 16 --eval-size 16 -b 6 -e 1 --lr 0.05 --warmup 0 -d ";
  Program millrace_;
};

TEST_CASE_METHOD(Strokes,
                 "drawings on a transparent ground need --background, which the model keeps") {
  write("clear", [](const Image& ink, int) { return painted(ink, {0, 0, 0, 0}, {0, 0, 0, 255}); });
  write("plain", [](const Image& ink, int) { return painted(ink, {255}, {0}); });
  millrace_.check_refused(
      "train " + tiny + "clear",
      "one flat colour: the picture is in their transparency; pass --background white");
  millrace_.check_refused("train " + tiny + "clear --background #000000",
                          "pass --background white");
  millrace_.check_refused("train " + tiny + "clear --background pink", "--background must be");
  check_reads_as_plain("clear", "--background white");
}

TEST_CASE_METHOD(Strokes, "the background that is named suits the ink, also of one class alone") {
  write("chalk", [](const Image& ink, int kind) {
    return kind == 0 ? painted(ink, {255, 0}, {255, 255}) : painted(ink, {0}, {255});
  });
  millrace_.check_refused("train " + tiny + "chalk", "pass --background black");
  write("both", [](const Image& ink, int kind) {
    const std::uint8_t grey = 255 * kind;
    return painted(ink, {grey, 0}, {grey, 255});
  });
  millrace_.check_refused("train " + tiny + "both", "pass --background grey");
}

TEST_CASE_METHOD(Strokes,
                 "16-bit images of a low range need --pixel-range, which the model keeps") {
  write("dim", [](const Image& ink, int) { return deep(ink, 0, 120); });
  write("plain", [](const Image& ink, int) { return painted(ink, {0}, {120}); });
  millrace_.check_refused("train " + tiny + "dim",
                          "one flat colour: their values lie between 0 and 120, and white is "
                          "65535; pass --pixel-range 127");
  check_reads_as_plain("dim", "--pixel-range 255");
}

TEST_CASE_METHOD(Strokes, "a range of 10 bits is refused, and one of 12 is read") {
  write("ten", [](const Image& ink, int) { return deep(ink, 0, 1000); });
  millrace_.check_refused("train " + tiny + "ten",
                          "nearly one flat colour: their values lie between 0 and 1000, and white "
                          "is 65535; pass --pixel-range 1023");
  write("twelve", [](const Image& ink, int) { return deep(ink, 0, 4000); });
  CHECK(millrace_.train(tiny + "twelve", "run")["status"] == "finished");
}

TEST_CASE_METHOD(Strokes, "flat images are refused only if classes share the colour") {
  write("blank", [](const Image& ink, int) { return painted(ink, {9}, {9}); });
  write_text(millrace_ / "blank/train/bar/0.png", "not an image");
  millrace_.check_refused("train " + tiny + "blank",
                          "one flat colour: it is the same in several classes");
  write("solid", [](const Image& ink, int kind) {
    const std::uint8_t grey = 200 * kind;
    return painted(ink, {grey}, {grey});
  });
  for (const char* name : {"1", "3", "5"})
    remove(millrace_ / fmt::format("solid/train/pole/{}.png", name));
  CHECK(millrace_.train(tiny + "solid", "run")["status"] == "finished");
}

TEST_CASE_METHOD(Strokes, "without its module, an AVIF file is a bad sample") {
  write("plain", [](const Image& ink, int) { return painted(ink, {0}, {255}); });
  write_text(millrace_ / "plain/train/bar/web.jpg", std::string("\0\0\0\20ftypavif\0\0\0\0", 16));
  const std::filesystem::path built = std::filesystem::path(MILLRACE_PROGRAM).parent_path();
  for (const std::filesystem::path file : {"bin/millrace", "lib/libmillrace.so"}) {
    create_directories(millrace_ / file.parent_path());
    copy_file(built.parent_path() / file, millrace_ / file);
  }
  Words words{millrace_ / "bin/millrace",
              "train",
              "imagenet",
              "-d",
              "plain",
              "--devices",
              "cpu",
              "--width",
              "4",
              "--image-size",
              "16",
              "--eval-size",
              "16",
              "-e",
              "1",
              "--json"};
  const Exit exit = millrace_.wait_for(millrace_.spawn(words));
  CHECK(exit.status == 2);
  CHECK_THAT(exit.err, Catch::Matchers::ContainsSubstring(
                           "web.jpg: is an AVIF image, which needs Millrace's libheif module"));
  words.insert(words.end(), {"--on-bad-sample", "skip"});
  CHECK(millrace_.wait_for(millrace_.spawn(words)).json()["skipped_samples"] == 1);
}

}  // namespace
}  // namespace millrace::testing
