// `predict` on more than it could hold.

#include <algorithm>
#include <array>
#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <fmt/format.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <millrace/apps/train.hpp>
#include <millrace/training/inference.hpp>

#include "apps/photos.hpp"
#include "apps/reliability/limits.hpp"

namespace millrace::testing {
namespace {

class Predictions : protected Photos {
 protected:
  /// Trains the run "digits", and writes 2,000 more digits in one file.
  void prepare_digits() {
    millrace_.write_digits("data", 2000);
    millrace_.train("mnist -d data --hidden 4 --max-steps 1 --no-eval", "digits");
  }

  static std::int64_t lines_in(const Exit& exit) { return std::ranges::count(exit.out, '\n'); }

  static constexpr const char* many_digits = "data/train-images-idx3-ubyte";
};

TEST_CASE_METHOD(Predictions, "predict takes no more memory for more images of many classes") {
  skip_if_sanitized();
  std::string classes = "=red\ngrün\nsky blue\n";
  for (int i = 3; i < 21'000; ++i) classes += fmt::format("c{}\n", i);
  write_text(millrace_ / "classes.txt", classes);
  millrace_.train(tiny_imagenet + " --classes classes.txt --max-steps 1 --no-eval", "run");

  // Each time names 24 images. Their probabilities alone would take 160 MB.
  const Exit few = millrace_("predict imagenet --from run --devices cpu", Words(8, "photos"));
  const Exit many = millrace_("predict imagenet --from run --devices cpu", Words(48, "photos"));
  REQUIRE(lines_in(many) == 48 * 24);
  CHECK(many.out.starts_with(few.out));
  CHECK(many.peak_bytes - few.peak_bytes < 40'000'000);

  const Json one = millrace_("predict imagenet --from run --json photos/val/=red/6.jpg").json()[0];
  auto sorted = one["probabilities"].get<std::vector<double>>();
  REQUIRE(sorted.size() == 21'000);
  std::ranges::sort(sorted, std::greater{});
  REQUIRE(one["top5"].size() == 5);
  for (std::size_t place = 0; place < 5; ++place) {
    CHECK(one["top5"][place]["probability"] == sorted[place]);
    CHECK(one["probabilities"][one["top5"][place]["index"].get<int>()] == sorted[place]);
  }
}

TEST_CASE_METHOD(Predictions, "predict holds only some files of digits at a time") {
  skip_if_sanitized();
  prepare_digits();
  const Exit few = millrace_("predict mnist --from digits --devices cpu", Words(12, many_digits));
  const Exit many = millrace_("predict mnist --from digits --devices cpu", Words(60, many_digits));
  REQUIRE(lines_in(many) == 120'000);
  const bool repeats = many.out.starts_with(few.out) && many.out.ends_with(few.out);
  CHECK(repeats);
  // The further pixels alone take 75 MB.
  CHECK(many.peak_bytes - few.peak_bytes < 40'000'000);
}

TEST_CASE_METHOD(Predictions, "predict writes before it has read all, and a closed pipe ends it") {
  prepare_digits();
  Words files(12, many_digits);
  files.emplace_back("missing.png");
  const Exit failed = millrace_("predict mnist --from digits --json", files);
  CHECK(failed.status == 2);
  CHECK(lines_in(failed) >= 2000);
  CHECK_FALSE(Json::accept(failed.out));

  millrace_.prepare = [] {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) _exit(126);
    dup2(ends[1], STDOUT_FILENO);
    close(ends[0]);
    std::signal(SIGPIPE, SIG_IGN);
  };
  const Exit closed = millrace_("predict mnist --from digits", files);
  CHECK(closed.status == 1);
  CHECK(closed.err == "millrace: cannot write to standard output\n");
}

TEST_CASE_METHOD(Predictions, "predict opens each image once, and gives a program the same") {
  millrace_.train(tiny_imagenet + " --max-steps 1 --no-eval", "run");
  write_text(millrace_ / "photos/val/=red/0.jpg", "no image");
  const std::string folder = millrace_ / "photos/val";
  const int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  // Closings are watched too, since two equal events in a row would be merged.
  REQUIRE(inotify_add_watch(watch, (folder + "/=red/7.jpg").c_str(), IN_OPEN | IN_CLOSE) >= 0);
  const Exit exit = millrace_(
      "predict imagenet --from run --devices cpu --json -b 4 --on-bad-sample skip", {folder});
  std::string events(1024, '\0');
  CHECK(read(watch, events.data(), events.size()) == 2 * sizeof(inotify_event));
  close(watch);
  REQUIRE(exit.json().size() == 6);
  CHECK(exit.json()[1]["file"] == folder + "/=red/7.jpg");

  const std::string from = millrace_ / "run";
  TrainOptions options{.devices = "cpu"};
  options.batch_size = 4;
  options.source.on_bad_sample = "skip";
  CHECK(to_json(predict(imagenet_app(), from, {folder}, options)) == exit.out);
  const auto refuse = [](const std::vector<Prediction>&) { throw std::range_error("enough"); };
  CHECK_THROWS_AS(predict(imagenet_app(), from, {folder}, options, refuse), std::range_error);
}

TEST_CASE_METHOD(Predictions, "predict finds thousands of columns under other spellings") {
  constexpr int width = 3000;
  const auto write_table = [&](const std::string& file, bool is_reversed) {
    std::string text;
    for (int row = 0; row < 5; ++row) {
      for (int place = 0; place < width; ++place) {
        const int column = is_reversed ? width - 1 - place : place;
        text += row > 0 ? std::to_string(((row * row) + 7) * (column + 3) % 101)
                        : fmt::format("{}{}", is_reversed ? "Gene " : "gene_", column);
        text += place + 1 < width ? ',' : '\n';
      }
    }
    write_text(millrace_ / file, text);
  };
  write_table("own.csv", false);
  write_table("other.csv", true);
  millrace_.train("regression -d own.csv --val-split 0 --max-steps 2", "run");
  const Json rows = millrace_("predict regression --from run --json own.csv other.csv").json();
  REQUIRE(rows.size() == 8);
  CHECK(rows[0]["value"] != rows[1]["value"]);
  for (int row = 0; row < 4; ++row) CHECK(rows[row]["value"] == rows[4 + row]["value"]);
}

}  // namespace
}  // namespace millrace::testing
