// pack, preview, profile and bad samples, through the real program.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/image_data.hpp>

#include "apps/photos.hpp"

namespace millrace::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

const std::string two_epochs = tiny_imagenet + " -e 2 --no-eval";

TEST_CASE_METHOD(Photos, "tuning and hand settings change no loss, and wrong ones are refused") {
  const std::string train = "train --devices cpu --threads 2 " + two_epochs;
  for (const auto& [options, text] : std::vector<std::pair<std::string, std::string>>{
           {"--concurrency decode", "as read=32, not 'decode'"},
           {"--concurrency decode=0", "a number from 1 up"},
           {"--concurrency decode=3", "stage 'decode' can work on 1 to 2 items at once"},
           {"--concurrency decoder=2", "the parallel stages are read, decode, batch"},
           {"--concurrency sample=2", "stage 'sample' is serial"},
           {"--memory-budget 8", "--memory-budget must be a size with its unit"},
           {"--memory-budget 0", "--memory-budget must be above 0"},
           {"--memory-budget 20K", "that the buffers need; raise --memory-budget"},
           {"--memory-budget 1M --prefetch 100", "or lower --prefetch"}}) {
    millrace_.check_refused(train + " " + options, text);
  }

  const Exit tuned = millrace_(train + " --memory-budget 1.5G --out tuned");
  CHECK_THAT(tuned.err, ContainsSubstring("tunes itself within 2 threads, and 1.5G for queues"));
  REQUIRE(millrace_.losses("tuned").size() == 6);
  int runs = 0;
  for (const char* options : {"--no-tune", "--memory-budget 900K",
                              "--concurrency read=9 --concurrency decode=1 --prefetch 2"}) {
    const std::string out = std::to_string(++runs);
    millrace_.train(two_epochs + " --threads 2 " + options, out);
    CHECK(millrace_.losses(out) == millrace_.losses("tuned"));
  }
  const Json summary =
      millrace_("profile imagenet --json --max-steps 3 --config 3/config.toml").json();
  CHECK(summary["stages"][1]["concurrency"] == 9);
  CHECK(summary["stages"][2]["concurrency"] == 1);
}

TEST_CASE_METHOD(Photos, "packs at full size, a cache and stray files change no loss") {
  millrace_.train(two_epochs, "plain");
  millrace_.train(two_epochs + " --cache 1M", "cached");
  CHECK(millrace_.losses("cached") == millrace_.losses("plain"));

  for (const char* stray : {".DS_Store", "grün/._1.jpg", ".ipynb_checkpoints/1.jpg"}) {
    write_text(millrace_ / "photos/train" / stray, "stray");
  }
  for (const std::string format : {"raw", "jpeg"}) {
    const Json packed =
        millrace_("pack -d photos --size 0 --json --format", {format, "--to", format + ".h5"})
            .json();
    CHECK(packed["train"] == 18);
    CHECK(packed["val"] == 6);
    millrace_.train(two_epochs + " -d " + format + ".h5", format);
    CHECK(millrace_.losses(format) == millrace_.losses("plain"));
  }
  REQUIRE(millrace_("pack -d photos --format raw --size 22 --to small.h5").status == 0);
  const Record small = open_image_data(millrace_ / "small.h5").train->get(0);
  CHECK(std::pair(small.height, small.width) == std::pair(22, 30));

  const std::string before = millrace_.text_of("raw.h5");
  CHECK(millrace_("pack -d photos --to raw.h5").status == 2);
  CHECK(millrace_.text_of("raw.h5") == before);
}

TEST_CASE_METHOD(Photos, "a bad file fails with its path, or is listed, counted and left out") {
  write("photos/train/grün/png.JPEG", encode_png(photo(1, 9)));
  write_text(millrace_ / "photos/train/grün/empty.jpg", "");
  const Exit failed = millrace_("train --devices cpu --out failed " + two_epochs);
  CHECK(failed.status == 2);
  CHECK_THAT(failed.err,
             ContainsSubstring("grün/empty.jpg") && ContainsSubstring("--on-bad-sample skip"));
  CHECK(millrace_("pack -d photos --to a.h5").status == 2);
  CHECK_FALSE(exists(millrace_ / "a.h5"));

  write_text(millrace_ / "photos/val/grün/page.jpg", "<html>");
  write_text(millrace_ / "photos/train/grün/cut.jpg",
             millrace_.text_of("photos/train/grün/0.jpg").substr(0, 900));
  const std::string skipping = tiny_imagenet + " -e 2 --on-bad-sample skip";
  const Json summary = millrace_.train(skipping, "a");
  CHECK(summary["skipped_samples"] == 3);
  CHECK_THAT(summary["skipped"][0], ContainsSubstring("cut.jpg"));
  CHECK(summary["val"]["samples"] == 6);
  CHECK(millrace_.train(skipping, "b")["skipped"] == summary["skipped"]);
  CHECK(millrace_.losses("b") == millrace_.losses("a"));
  CHECK_THAT(millrace_("train --devices cpu --out c --max-bad-samples 2 " + skipping).err,
             ContainsSubstring("more than 2 bad samples"));

  CHECK(millrace_("pack -d photos --to a.h5 --on-bad-sample skip --json").json()["train"] == 19);
  CHECK(
      millrace_("predict imagenet --from a photos/val --on-bad-sample skip --json").json().size() ==
      6);
}

TEST_CASE_METHOD(Photos, "preview draws the samples with their labels, and overwrites nothing") {
  const std::string command =
      "preview " + tiny_imagenet + " --count 6 --augment none --erase 0 --json";
  const Json shown = millrace_(command).json();
  CHECK(millrace_(command).json()["file"] == "preview-2.png");
  const std::string png = millrace_.text_of("preview.png");
  const Image sheet = EncodedImage(std::as_bytes(std::span(png)), "sheet").decode();
  REQUIRE(sheet.width == (3 * 34) + 2);
  REQUIRE(sheet.height == (2 * 34) + 2);
  for (std::ptrdiff_t i = 0; i < 6; ++i) {
    const auto middle =
        sheet.pixels.begin() + (3 * ((((i / 3 * 34) + 18) * sheet.width) + (i % 3 * 34) + 18));
    CHECK(shown["labels"][i] == names.at(std::max_element(middle, middle + 3) - middle));
  }
  millrace_.check_refused("preview regression", "no images");
}

TEST_CASE_METHOD(Photos, "profile runs the graph as far as it is told, and writes no model") {
  for (const std::string until : {"read", "decode", "batch", "normalize", ""}) {
    CAPTURE(until);
    const Json summary = millrace_("profile --devices cpu:2 --max-steps 7 --json " + tiny_imagenet,
                                   until.empty() ? Words{} : Words{"--until", until})
                             .json();
    CHECK(summary["steps"] == 7);
    CHECK(summary["samples_per_second"] > 0);
    const Json& stages = summary["stages"];
    CHECK(stages[stages.size() - 2]["name"] == (until.empty() ? "readback" : until));
  }
  CHECK_THAT(millrace_("profile regression --until decode --max-steps 3").out,
             ContainsSubstring("limited by"));
  for (const auto& file : std::filesystem::recursive_directory_iterator(millrace_ / "runs")) {
    CHECK(file.path().extension() != ".h5");
  }
}

TEST_CASE_METHOD(Photos, "a command replaces its own earlier output, and no other file") {
  millrace_.train(tiny_imagenet + " --max-steps 1 --no-eval", "a");
  for (const auto& [command, file] : std::vector<std::pair<std::string, std::string>>{
           {"export --from a --to ", "x.safetensors"},
           {"eval imagenet --from a --probabilities ", "x.csv"},
           {"preview " + tiny_imagenet + " --count 1 --to ", "x.png"}}) {
    for (int i = 0; i < 2; ++i) CHECK(millrace_(command + file).status == 0);
    write_text(millrace_ / file, "mine");
    millrace_.check_refused(command + file, "name another file");
    CHECK(millrace_.text_of(file) == "mine");
  }
}

TEST_CASE_METHOD(Photos, "parts are found by a word of their name, and a run among them is none") {
  const std::string run = tiny_imagenet + " --train-eval none";
  rename(millrace_ / "photos/train", millrace_ / "photos/seg_train");
  rename(millrace_ / "photos/val", millrace_ / "photos/seg_test");
  CHECK(millrace_.train(run + " -e 1", "a")["val"]["samples"] == 6);

  const std::string inside = "photos/seg_train/runs/b";
  millrace_.train(run + " -e 1 -d photos/seg_train --val-split 4", inside);
  const Json resumed = millrace_.train("imagenet -e 2", inside);
  CHECK(resumed["epochs"] == 2);
  CHECK(millrace_("eval imagenet --devices cpu -b 8 --json --from " + inside).json() ==
        resumed["val"]);
}

TEST_CASE_METHOD(Photos, "eval finds the run's label file, and a test folder beside val") {
  rename(millrace_ / "photos/val", millrace_ / "photos/test");
  write("photos/val/a.jpg", encode_jpeg(photo(0, 0), 90));
  write_text(millrace_ / "mine.txt", "a.jpg grün\n");
  const std::string run = tiny_imagenet + " -e 1 --train-eval none";
  CHECK(millrace_.train(run + " --val-split 4", "unlabelled")["test"]["samples"] == 6);
  millrace_.train(run + " --val-labels mine.txt", "a");
  CHECK(millrace_("eval imagenet --from a --json --split val").json()["samples"] == 1);
  CHECK(millrace_("eval imagenet --from a --json").json()["samples"] == 6);
  CHECK(millrace_("eval imagenet --from a --json --split test").json()["samples"] == 6);
}

TEST_CASE_METHOD(Photos, "wrong image options are refused") {
  for (const auto& [words, text] : std::vector<std::pair<std::string, std::string>>{
           {"train imagenet", "needs --data"},
           {"train cifar", "cannot be downloaded"},
           {"train imagenet -d photos --model vgg", "resnet18|resnet34|resnet50"},
           {"train imagenet -d photos --cache 8", "with its unit"},
           {"train imagenet -d photos --cache 1G --fast-decode", "not both"},
           {"train imagenet -d photos --mean 0.1,0.2", "or three"},
           {"train imagenet -d photos --train-eval some", "all, none or a number"},
           {"train imagenet -d photos --crop-padding 2", "does not apply"},
           {"train regression --flip 0.5", "--flip does not apply"},
           {"profile imagenet -d photos --until prefetch", "read|decode|batch|normalize"},
           {"pack -d photos", "--to must name"}}) {
    millrace_.check_refused(words, text);
  }
}

TEST_CASE_METHOD(Photos, "memory is flat over an epoch ten times larger", "[.full]") {
  const auto peak_for = [&](int files) {
    const std::string folder = "tree" + std::to_string(files);
    for (int i = 0; i < files; ++i) {
      const fs::path file = millrace_ / fmt::format("{}/{}/{}.jpg", folder, i % 2, i);
      create_directories(file.parent_path());
      create_hard_link(millrace_ / fmt::format("photos/train/grün/{}.jpg", i % 6), file);
    }
    // Only the epoch differs. The trace grows with the steps.
    const Exit exit = millrace_(
        "profile imagenet --devices cpu --until normalize -b 10 --max-steps 5000 -d " + folder);
    REQUIRE(exit.status == 0);
    return exit.peak_bytes;
  };
  // Keeping even 1% of an epoch's images would add 40 MB.
  CHECK(peak_for(50'000) - peak_for(5'000) < 15'000'000);
}

}  // namespace
}  // namespace millrace::testing
