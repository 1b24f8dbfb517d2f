#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>

#include <millrace/models/safetensors.hpp>
#include <millrace/training/plugin.hpp>

#include "apps/program.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

class Plugins {
 protected:
  Plugins() { millrace_.write_digits("digits", 400); }

  /// Copies a built plug-in into the scratch folder, and gives the option that loads it.
  std::string with(const std::string& name, const std::string& change = "") {
    copy_file(std::filesystem::path(PLUGIN_FOLDER) / (name + ".so"), millrace_ / (name + ".so"),
              std::filesystem::copy_options::skip_existing);
    millrace_.environment = {"CHANGE=" + change};
    return " --plugin " + name + ".so";
  }

  /// 8 steps an epoch.
  const std::string mnist_ = "mnist -d digits --recipe adam -b 50 --val-split 0 --devices cpu:2";
  Program millrace_;
};

TEST_CASE_METHOD(Plugins, "the mixup plug-in changes training, repeatably, and not evaluation") {
  const std::string mixup = with("mixup");
  millrace_.train(mnist_ + " -e 3", "plain");
  const Json summary = millrace_.train(mnist_ + " -e 3" + mixup, "mixed");
  millrace_.train(mnist_ + " -e 3 --threads 1" + mixup, "again");
  CHECK(millrace_.losses("mixed").back() > millrace_.losses("plain").back());
  CHECK(millrace_.losses("mixed")[0] == millrace_.losses("again")[0]);
  CHECK(summary["test"] == millrace_("eval mnist --from mixed --json").json());
  CHECK_THAT(millrace_("graph mnist" + mixup).out, ContainsSubstring("mixup (4)"));
}

TEST_CASE_METHOD(Plugins, "the moving average of a resumed run is that of an unbroken one") {
  const std::string run = mnist_ + " -e 3" + with("moving_average");
  millrace_.train(run, "whole");
  for (const char* stop : {"2", "8", "13", "16"})
    millrace_.train(run + " --max-steps " + stop, "cut");
  millrace_.check_refused("train " + mnist_ + " --out cut", "--plugin none");
  millrace_.train(run, "cut");
  CHECK(millrace_.text_of("cut/average.safetensors") ==
        millrace_.text_of("whole/average.safetensors"));

  REQUIRE(millrace_("export --from whole --to last.safetensors").status == 0);
  const auto first_bias = [&](const std::string& file) {
    return *read_safetensors(millrace_ / file).weights.at("fc1.bias").as<float>();
  };
  CHECK(first_bias("whole/average.safetensors") != first_bias("last.safetensors"));
  CHECK(millrace_.train(mnist_ + " -e 4 --plugin none", "cut")["steps"] == 32);
}

TEST_CASE_METHOD(Plugins, "a plug-in's flag is one like any other, and is saved with the model") {
  const std::string shrink = with("shrink");
  CHECK_THAT(millrace_("train mnist --help" + shrink).out, ContainsSubstring("every pixel [1]"));
  millrace_.check_refused("train mnist --shrink 0.5", "--shrink");
  millrace_.check_refused("train --shrink 2 mnist" + shrink, "--shrink must be at most 1");

  millrace_.train(mnist_ + " -e 1", "plain");
  millrace_.train(mnist_ + " -e 1" + shrink, "same");
  const Json summary = millrace_.train(mnist_ + " -e 1 --shrink 0.5" + shrink, "dim");
  CHECK(millrace_.losses("same") == millrace_.losses("plain"));
  CHECK(millrace_.losses("dim") != millrace_.losses("plain"));
  CHECK(summary["test"] == millrace_("eval mnist --from dim --json" + shrink).json());

  millrace_.train("mnist -e 2" + shrink, "dim");
  CHECK_THAT(millrace_.text_of("dim/config.toml"), ContainsSubstring("\nshrink = 0.5\n"));
  CHECK(millrace_.train("mnist -e 3 --plugin none", "dim")["steps"] == 24);
}

TEST_CASE_METHOD(Plugins, "a replaced all-reduce gives the same losses") {
  millrace_.train(mnist_ + " -e 1", "plain");
  millrace_.train(mnist_ + " -e 1" + with("piecewise_all_reduce"), "pieces");
  CHECK(millrace_.losses("pieces") == millrace_.losses("plain"));
}

TEST_CASE_METHOD(Plugins,
                 "a plug-in brings a data set, layer, model, loss, optimizer and schedule") {
  const std::string plugin = with("many", "model");
  const Json summary = millrace_.train(mnist_ + " -e 20" + plugin, "run");
  CHECK(summary["steps"] == 20 * 4);
  CHECK(summary["test"]["samples"] == 50);
  CHECK(summary["test"]["accuracy"] > 0.6);
  CHECK_THAT(millrace_.text_of("run/steps.jsonl"),
             ContainsSubstring("0.5") && ContainsSubstring("0.25"));
  CHECK(millrace_("eval mnist --from run --json" + plugin).json() == summary["test"]);
  const Exit without = millrace_("eval mnist --from run");
  CHECK(without.status == 2);
  CHECK_THAT(without.err, ContainsSubstring("pass that with --plugin"));
}

TEST_CASE_METHOD(Plugins, "a model that needs its plug-in is refused without it, also exported") {
  for (int i = 0; i < 8; ++i) {
    Image image{32, 32, 3, std::vector<std::uint8_t>(32 * 32 * 3, i % 2 * 200)};
    image.pixels[i] = 100;
    const std::vector<std::byte> file = encode_png(image);
    write_text(millrace_ / fmt::format("photos/{}/{}.png", i % 2, i),
               {reinterpret_cast<const char*>(file.data()), file.size()});
  }
  const std::string change = GENERATE("model", "invert");
  const std::string plugin = with("many", change);
  const Json summary =
      millrace_.train("cifar -d photos --width 4 -e 2 --val-split 2" + plugin, "run");
  REQUIRE(millrace_("export --from run --to run.safetensors").status == 0);
  for (const std::string from : {" cifar --from run ", " cifar --from run.safetensors "}) {
    millrace_.check_refused("eval" + from, "--plugin");
    millrace_.check_refused("predict" + from + "photos", "--plugin");
    CHECK(millrace_("eval" + from + "-d photos --split val --devices cpu --json" + plugin).json() ==
          summary["val"]);
    CHECK(millrace_("predict" + from + "photos --json" + plugin).json().size() == 8);
  }
  millrace_.check_refused("train cifar -d photos --width 4 --init run", "--plugin");
  CHECK(millrace_.train("cifar -d photos --width 4 -e 1 --init run" + plugin, "again")["steps"] ==
        1);
}

TEST_CASE_METHOD(Plugins, "a plug-in's metric is logged, and may choose the best epoch") {
  const std::string run = mnist_ + " -e 9 --val-split 40" + with("many", "model");
  const Json summary = millrace_.train(run + " --monitor val_zeros --patience 2", "run");
  CHECK(summary["epochs"] < 9);  // it depends on the labels alone, so it never gains
  CHECK(summary["test"]["zeros"] > 0);
  CHECK_THAT(millrace_.text_of("run/log.csv"), ContainsSubstring("val_zeros"));
  millrace_.check_refused("train " + run + " --monitor val_ones", "val_zeros");
}

TEST_CASE_METHOD(Plugins, "the manual's plug-in inverts the images") {
  millrace_.train(mnist_ + " -e 1", "plain");
  const Json summary = millrace_.train(mnist_ + " -e 1" + with("invert"), "inverted");
  CHECK(summary["stages"][3]["name"] == "invert");
  CHECK(millrace_.losses("inverted")[0] != millrace_.losses("plain")[0]);
}

TEST_CASE_METHOD(Plugins, "a plug-in opens images of its own, and adds a transform") {
  const Json summary = millrace_.train(
      "imagenet -d nowhere --width 4 --image-size 32 --eval-size 32 -b 8 -e 1 --warmup 0" +
          with("many", "images"),
      "run");
  CHECK(summary["val"]["samples"] == 16);
  CHECK(millrace_.text_of("transformed.txt") == "16");
}

TEST_CASE_METHOD(Plugins, "a plug-in replaces the optimizer's stage and a sink") {
  const Json summary = millrace_.train(mnist_ + " -e 1" + with("many", "stages"), "run");
  CHECK(summary["status"] == "finished");
  CHECK(summary["steps"] == 8);
  CHECK(millrace_.text_of("run/mine.txt") == "1 2 3 4 5 6 7 8 ");
  // The first graph only predicts, to tell whether the model needs the plug-in.
  CHECK(millrace_.text_of("counted.txt").starts_with("0\n8\n"));
}

TEST_CASE_METHOD(Plugins, "a plug-in reaches the weights at each step") {
  millrace_.train(mnist_ + " -e 3" + with("many", "update"), "run");
  CHECK(millrace_.losses("run").back() < millrace_.losses("run").front());
  REQUIRE(millrace_("export --from run --to run.safetensors").status == 0);
  const Weights weights = read_safetensors(millrace_ / "run.safetensors").weights;
  CHECK(std::ranges::count(weights.at("fc3.bias").span<float>(), 0.0F) == 10);
}

TEST_CASE_METHOD(Plugins, "a plug-in's faults are named") {
  const auto error_with = [&](const std::string& change) {
    const Exit exit = millrace_("train " + mnist_ + " --out " + change + with("many", change));
    CHECK(exit.status != 0);
    return exit.err;
  };
  CHECK_THAT(error_with("throws"), ContainsSubstring("picky, sample 77: not this one"));
  CHECK_THAT(error_with("misfit"),
             ContainsSubstring("stage 'decode' is (Record) -> Row, but in that "
                               "place it must be (Record) -> Image"));
  CHECK_THAT(error_with("loose"), ContainsSubstring("'loose' has an output that no stage reads"));
  CHECK_FALSE(exists(millrace_ / "misfit"));
  CHECK_FALSE(exists(millrace_ / "loose"));
}

TEST_CASE_METHOD(Plugins, "what is no plug-in of this version is refused") {
  with("mixup");
  std::string library = millrace_.text_of("mixup.so");
  const std::size_t version = library.find("for version " MILLRACE_PLUGIN_VERSION);
  std::string released = library;
  released.at(version + std::string_view("for version 0.1.0").size()) = '\0';
  write_text(millrace_ / "released.so", released);
  write_text(millrace_ / "other.so", library.replace(version, 13, "for version 9"));
  write_text(millrace_ / "plain.so", library.replace(version, 3, "---"));
  write_text(millrace_ / "source.cpp", "MILLRACE_PLUGIN(app) {}");
  const std::string train = "train " + mnist_ + " --plugin ";
  millrace_.check_refused(train + "other.so", "was built for Millrace 9.");
  millrace_.check_refused(train + "released.so", "was built for Millrace 0.1.0, and");
  millrace_.check_refused(train + "plain.so", "has no MILLRACE_PLUGIN");
  millrace_.check_refused(train + "source.cpp", "is not a shared library");
  millrace_.check_refused(train + "missing.so", "there is no file");
}

}  // namespace
}  // namespace millrace::testing
