#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "apps/program.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("wrong usage gets one message and status 2") {
  const Program millrace;
  write_text(millrace / "typo.toml", "epochs = 1\nlearning_rat = 0.1\n");
  write_text(millrace / "comma.toml", "lr = 0,01\n");
  write_text(millrace / "twice.toml", "epochs = 1\nseed = 2\nepochs = 3\n");
  write_text(millrace / "table.toml", "[mnist]\nepochs = 1\n");
  write_text(millrace / "empty.toml", "data = \"\"\n");
  write_text(millrace / "adam.toml", "recipe = \"adam\"\n");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"train mnist --frobnicate", "--frobnicate"},
      {"trian mnist", "trian"},
      {"train", "APP"},
      {"train cats", "the apps are"},
      {"train mnist --recipe sgd", "rmsprop and adam"},
      {"train mnist -e 0", "--epochs must be at least 1"},
      {"train mnist -b 1.5", "--batch-size must be a whole number"},
      {"train mnist -b 8 --batch-per-device 4", "not both"},
      {"train mnist --lr nan", "--lr must be"},
      {"train mnist --seed -1", "--seed must be"},
      {"train mnist --dropout 1", "below 1"},
      {"train mnist --precision fp8", "fp32|tf32|bf16|fp16"},
      {"train mnist --save-every often", "--save-every must be"},
      {"train mnist --monitor val_acc", "--val-split"},
      {"train mnist --devices tpu", "tpu"},
      {"train mnist --devices cuda:63", "cuda"},
      {"train mnist --devices cpu:0", "cpu:0"},
      {"train mnist --devices sim:2", "only profile and graph"},
      {"eval mnist --from . --devices sim:2", "only profile and graph"},
      {"predict mnist --from . a.png --devices sim:2", "only profile and graph"},
      {"generate --from . --prompt a --devices sim:2", "only profile and graph"},
      {"doctor --devices sim:2", "only profile and graph"},
      {"profile mnist --sim-step-ms 5", "without --devices sim:N"},
      {"profile mnist --devices cpu:2 --sim-link-gbps 5", "without --devices sim:N"},
      {"train mnist --config none.toml", "none.toml"},
      {"train mnist --config typo.toml", "'learning_rat' is not an option"},
      {"train mnist --config comma.toml", "comma.toml: 'lr' must have one value"},
      {"train mnist --config twice.toml", "'epochs' must have one value"},
      {"train regression --config table.toml", "[mnist]"},
      {"train mnist --config empty.toml", "empty.toml: --data is empty"},
      {"train mnist --config adam.toml --recipe rmsprop", "of the adam recipe"},
      {"train mnist --momentum 0.9", "--optimizer sgd"},
      {"train regression --beta2 0", "--beta2 does nothing without"},
      {"train mnist --min-lr 1e-5", "--schedule cosine"},
      {"train mnist --init none.h5", "no checkpoint at"},
      {"train regression --freeze conv", "matches no parameter"},
      {"train regression --val-split 1000", "does not fit 1000 samples"},
      {"train regression --patience 2", "--patience needs --monitor"},
      {"train regression --out typo.toml", "typo.toml"},
      {"train regression -d none.csv", "none.csv"},
      {"eval mnist", "--from"},
      {"eval mnist --from .", "holds no checkpoint"},
      {"predict mnist --from typo.toml a.png", "not an HDF5 file"},
      {"doctor --devices cuda:63", "cuda"}};
  for (const auto& [command, text] : cases) millrace.check_refused(command, text);
  CHECK(millrace("train mnist --data", {""}).status == 2);
}

TEST_CASE("a bad data file is refused before any work, and never replaced by drawn digits") {
  const Program millrace;
  millrace.write_digits("digits", 50);
  const std::string images = "digits/train-images-idx3-ubyte";
  const std::string labels = "digits/train-labels-idx1-ubyte";
  const std::string test_labels = "digits/t10k-labels-idx1-ubyte";
  const auto refused = [&](const std::string& text) {
    millrace.check_refused("train mnist -d digits", text);
  };
  const auto end_with_label = [&](const std::string& file, char label) {
    std::string bytes = millrace.text_of(file);
    bytes.back() = label;
    write_text(millrace / file, bytes);
  };
  SECTION("no folder") {
    remove_all(millrace / "digits");
    refused("digits");
  }
  SECTION("missing") {
    remove(millrace / test_labels);
    refused("t10k-labels");
  }
  SECTION("short") {
    resize_file(millrace / images, 5000);
    refused(images);
  }
  SECTION("labels in place of images") {
    write_text(millrace / images, millrace.text_of(labels));
    refused(images);
  }
  SECTION("another set's labels") {
    write_text(millrace / labels, millrace.text_of(test_labels));
    refused(labels);
  }
  SECTION("a stray label") {
    end_with_label(labels, 99);
    refused("labels go up to 99");
  }
  SECTION("a test label that training lacks") {
    end_with_label(test_labels, 10);
    refused("a label is 10");
  }
}

TEST_CASE("a TOML file as people write it sets options, and the command line wins") {
  const Program millrace;
  write_text(millrace / "mine.toml",
             "\xEF\xBB\xBF# mine\r\n[train]\r\nlearning_rate = 0.125 # small\r\nepochs = 9\r\n"
             "batch_size = 1_000\r\noptimizer = 'adam'\r\nno_eval = true\r\n");
  CHECK(millrace.train("regression --config mine.toml -e 010", "run")["steps"] == 10);
  CHECK_THAT(millrace.text_of("run/config.toml"),
             ContainsSubstring("\nlr = 0.125\n") && ContainsSubstring("\noptimizer = \"adam\"\n"));
}

TEST_CASE("graph, doctor and help need no data, and write nothing") {
  const Program millrace;
  CHECK_THAT(millrace("graph mnist --devices cpu:2").out,
             ContainsSubstring("prefetch[1] (4), optimizer_step (4, feedback)"));
  CHECK_THAT(millrace("graph regression --dot").out, ContainsSubstring("digraph"));
  CHECK(millrace("doctor --devices cpu:2 --json").json()["devices"].size() == 2);
  CHECK_THAT(millrace("train --help").out, ContainsSubstring("--clip-norm"));
  CHECK_THAT(millrace("--version").out, Catch::Matchers::StartsWith("millrace 0."));
  CHECK_FALSE(exists(millrace / "runs"));
}

}  // namespace
}  // namespace millrace::testing
