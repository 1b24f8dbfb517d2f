// The finetune recipe, `inspect`, and unequal classes, through the real program.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/safetensors.hpp>

#include "apps/photos.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

class Pets : public Photos {
 protected:
  /// The colours of `Photos`, in another order and with no validation folder.
  void write_pets(const std::array<int, 3>& counts) const {
    for (int kind = 0; kind < 3; ++kind) {
      for (int i = 0; i < counts.at(kind); ++i) {
        Image image = photo((kind + 1) % 3, i % 20);
        image.pixels[0] = static_cast<std::uint8_t>(i);
        write(fmt::format("pets/{}/{}.png", "abc"[kind], i), encode_png(image));
      }
    }
  }

  std::vector<float> tensor_of(const std::string& run, const std::string& name) const {
    REQUIRE(millrace_("export --to w.safetensors --from " + run).status == 0);
    const Tensor tensor = read_safetensors(millrace_ / "w.safetensors").weights.at(name);
    return {tensor.as<float>(), tensor.as<float>() + tensor.elements()};
  }
};

TEST_CASE_METHOD(Pets, "--init fine-tunes: the head first, then all layers, on held-out classes") {
  // Slow and long enough for batch norm's running statistics to catch up, whatever the rounding.
  millrace_.train(tiny_imagenet + " -b 18 -e 60 --lr 0.01 --augment none --erase 0 --mean 0.4",
                  "base");
  REQUIRE(millrace_("eval imagenet --from base --split train --json").json()["accuracy"] == 1);
  write_pets({12, 12, 12});
  const std::string run = "imagenet -d pets --init base";
  const Json summary = millrace_.train(run, "tuned");
  CHECK(summary["dataset"]["splits"] == Json{{"train", 33}, {"val", 3}});
  for (const Json& one : summary["val"]["per_class"]) CHECK(one["samples"] == 1);
  CHECK(summary["val"]["accuracy"] == 1);
  CHECK(millrace_("eval imagenet --from tuned --devices cpu -b 16 --json").json() ==
        summary["val"]);
  CHECK_THAT(millrace_.text_of("tuned/config.toml"),
             ContainsSubstring(R"(recipe = "finetune")") && ContainsSubstring("width = 4") &&
                 ContainsSubstring("image-size = 32") &&
                 ContainsSubstring("mean = [0.4, 0.4, 0.4]") &&
                 ContainsSubstring("batch-size = 16") && ContainsSubstring("epochs = 10"));
  const std::string last = "tuned/checkpoints/step-30.h5";
  CHECK(tensor_of(last, "bn1.running_mean") == tensor_of("base", "bn1.running_mean"));
  CHECK(tensor_of(last, "conv1.weight") != tensor_of("base", "conv1.weight"));

  // The head is right before any step, though the saved one had its classes in another order.
  millrace_.train(run + " --max-steps 0", "head");
  CHECK(millrace_("eval imagenet --from head --split all --json").json()["accuracy"] == 1);

  // It stays the best if the later epochs only do harm.
  CHECK(millrace_.train(run + " -e 1 --lr 0.5", "harmed")["val"]["accuracy"] == 1);
  CHECK(tensor_of("harmed", "conv1.weight") == tensor_of("base", "conv1.weight"));

  millrace_.train(run + " --max-steps 4", "cut");
  millrace_.check_refused("train imagenet --out cut --stem-pool no", "stem_pool");
  millrace_.check_refused("train imagenet --out cut --interpolation bicubic", "interpolation");
  millrace_.train("imagenet", "cut");
  CHECK(millrace_.text_of("cut/steps.jsonl") == millrace_.text_of("tuned/steps.jsonl"));
  CHECK(millrace_.text_of("cut/log.csv") == millrace_.text_of("tuned/log.csv"));
  millrace_.train(run + " --devices cpu:2 --max-steps 2", "two");
  std::vector<double> expected = millrace_.losses("tuned");
  expected.resize(2);
  CHECK_CLOSE(millrace_.losses("two"), expected, {1e-5, 1e-3});

  // What is given stays, also where it is the recipe's own value.
  const Json given = millrace_.train(run + " -e 3 --val-split 0 -b 36", "given");
  CHECK(given["steps"] == 3);
  CHECK(given["val"].is_null());
  const Exit same = millrace_("train imagenet -d photos --init base --max-steps 1 --out same");
  CHECK_THAT(same.err, ContainsSubstring("The saved head fits"));
  millrace_.train(tiny_imagenet + " --recipe sgd --init base --max-steps 1", "sgd");
  CHECK(tensor_of("sgd", "bn1.running_mean") != tensor_of("base", "bn1.running_mean"));
  millrace_.check_refused("train imagenet -d pets --recipe finetune", "--init");
}

TEST_CASE_METHOD(Pets, "inspect says what train reads, and writes nothing") {
  write_text(millrace_ / "photos/train/grün/notes.txt", "no image");
  const Json read = millrace_("inspect imagenet -d photos --json").json();
  CHECK(read["splits"] == Json{{"train", 18}, {"val", 6}});
  CHECK(read["classes"] == Json(names));
  CHECK(read["class_counts"] == Json{6, 6, 6});
  REQUIRE(read["left_out"].size() == 1);
  CHECK(read["left_out"][0]["count"] == 1);
  CHECK(!exists(millrace_ / "runs"));

  const std::string lines = millrace_("inspect imagenet -d photos").out;
  CHECK_THAT(lines, ContainsSubstring("3 classes: =red (6), grün (6), sky blue (6)"));
  CHECK_THAT(millrace_("train " + tiny_imagenet + " -e 1 --out a").err, ContainsSubstring(lines));
  CHECK(Json::parse(millrace_.text_of("a/summary.json"))["dataset"] == read);

  rename(millrace_ / "photos/train/=red", millrace_ / "photos/train/\x1b[2J");
  CHECK_THAT(millrace_("inspect imagenet -d photos/train").out, ContainsSubstring("\\x1B[2J (6)"));
}

TEST_CASE_METHOD(Pets, "unequal classes are monitored by a balanced score, and can be balanced") {
  write_pets({40, 3, 3});
  const std::string run = tiny_imagenet + " -d pets --val-split 6 --train-eval none -b 40";
  const Exit plain = millrace_("train " + run + " -e 1 --out plain");
  CHECK_THAT(plain.err, ContainsSubstring("val_youden") && ContainsSubstring("--balance"));
  CHECK_THAT(millrace_.text_of("plain/config.toml"),
             ContainsSubstring(R"(monitor = "val_youden")"));
  millrace_.train(run + " -e 1 --monitor val_loss", "own");
  CHECK_THAT(millrace_.text_of("own/config.toml"), ContainsSubstring(R"(monitor = "val_loss")"));

  for (const std::string way : {"loss", "sampling"}) {
    CAPTURE(way);
    const Json summary =
        millrace_.train(run + " -e 40 --augment none --erase 0 --balance " + way, way);
    CHECK(millrace_.losses(way)[0] != millrace_.losses("plain")[0]);
    CHECK(summary["val"]["youden"] == 1);
    CHECK(summary["val"]["per_class"][2]["samples"] == 1);
  }
  millrace_.check_refused("train regression --balance loss", "--balance");
}

}  // namespace
}  // namespace millrace::testing
