#include <algorithm>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>

#include <millrace/models/model_state.hpp>

#include "apps/program.hpp"
#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"

namespace millrace::testing {
namespace {

/// The program, and 4 by 4 pictures of a bar (class 0) and a pole (class 1), so that each is the
/// other transposed.
class Glyphs {
 protected:
  static std::string glyph(int kind) {
    std::string pixels;
    for (int at = 0; at < 16; ++at) pixels += (kind == 0 ? at / 4 : at % 4) == 1 ? '\xff' : '\0';
    return pixels;
  }

  /// Transposed, as EMNIST is.
  void write_idx(const std::string& prefix) const {
    for (const std::string part : {"train", "test"}) {
      std::string pixels = glyph(1) + glyph(0);
      if (part == "test") std::ranges::replace(pixels, '\xff', '\xfe');  // or they would be copies
      write_text(millrace_ / (prefix + part + "-images-idx3-ubyte"), idx({2, 4, 4}, pixels));
      write_text(millrace_ / (prefix + part + "-labels-idx1-ubyte"), idx({2}, std::string{0, 1}));
    }
    for (const int kind : {0, 1}) {
      const std::string pixels = glyph(kind);
      write_text(millrace_ / fmt::format("pictures/{}.png", kind),
                 png({4, 4, 1, {pixels.begin(), pixels.end()}}));
    }
  }

  static std::string row(const std::string& before, int kind, const std::string& after = "") {
    std::string text = before;
    for (const char pixel : glyph(kind)) text += pixel == 0 ? "0," : "255,";
    return text + after + "\n";
  }

  Words predicted(const std::string& input) const {
    Words labels;
    for (const Json& item :
         millrace_("predict mnist --from run --devices cpu --json " + input).json()) {
      labels.push_back(item["label"]);
    }
    return labels;
  }

  inline static const std::string quick = "mnist -e 8 --lr 0.01 -d ";
  Program millrace_;
};

TEST_CASE_METHOD(Glyphs, "a model of EMNIST knows upright pictures, and predict takes a folder") {
  write_idx("set/emnist-digits-");
  CHECK(millrace_.train(quick + "set", "run")["test"]["accuracy"] == 1);
  CHECK(millrace_("eval mnist --from run --devices cpu --json").json()["accuracy"] == 1);
  CHECK(predicted("pictures") == Words{"0", "1"});
  CHECK(predicted("set/emnist-digits-test-images-idx3-ubyte") == Words{"0", "1"});
  CHECK(millrace_("predict mnist --from run --devices cpu --json pictures").json()[1]["file"] ==
        "pictures/1.png");
}

TEST_CASE_METHOD(Glyphs, "a model of version 1 keeps the orientation in which EMNIST is stored") {
  // Under another name the files are read as stored, which is what version 1 did.
  write_idx("set/");
  millrace_.train(quick + "set", "run");
  remove_all(millrace_ / "set");
  write_idx("set/emnist-digits-");
  for (const auto& entry : std::filesystem::recursive_directory_iterator(millrace_ / "run")) {
    if (entry.path().extension() != ".h5" || entry.is_symlink()) continue;
    ModelState state = read_checkpoint(entry);
    Json about = Json::parse(state.notes.at("about"));
    about.erase("reading");
    about["model"].erase("upright");
    state.notes["about"] = about.dump();
    write_checkpoint(entry, state);
  }
  CHECK(millrace_("eval mnist --from run --devices cpu --json").json()["accuracy"] == 1);
  CHECK(predicted("pictures") == Words{"1", "0"});
  CHECK(predicted("set/emnist-digits-test-images-idx3-ubyte") == Words{"0", "1"});
  const Json resumed = millrace_.train("mnist --resume run -e 9", "run");
  CHECK(resumed["steps"] == 9);
  CHECK(resumed["test"]["accuracy"] == 1);
}

TEST_CASE_METHOD(Glyphs, "Kaggle's folder trains with no test set, and its test.csv is predicted") {
  std::string names;
  for (int i = 0; i < 16; ++i) names += fmt::format("pixel{},", i);
  write_text(millrace_ / "set/train.csv", "label," + names + "\n" + row("0,", 0) + row("1,", 1));
  write_text(millrace_ / "set/test.csv", names + "\n" + row("", 1) + row("", 1) + row("", 0));
  const Json summary = millrace_.train(quick + "set", "run");
  CHECK(summary.at("test").is_null());
  CHECK_THAT(summary["dataset"]["left_out"].dump(),
             Catch::Matchers::ContainsSubstring("no labels"));
  CHECK(predicted("set/test.csv") == Words{"1", "1", "0"});
  write_text(millrace_ / "more.csv", row("1,", 1) + row("1,", 0) + row("1,", 1) + row("0,", 0));
  CHECK(millrace_("eval mnist --from run -d more.csv --devices cpu --json").json()["accuracy"] ==
        0.75);
  millrace_.check_refused("train mnist -d set/test.csv", "no labels");
}

TEST_CASE_METHOD(Glyphs, "the model keeps the label column that --target chose") {
  write_text(millrace_ / "set.csv", row("", 0, "1").replace(0, 1, "5") + row("", 1, "0"));
  millrace_.check_refused("train mnist -d set.csv", "--target 1 or --target 17");
  millrace_.train(quick + "set.csv --target 17", "run");
  CHECK(millrace_("eval mnist --from run --devices cpu --json").json()["accuracy"] == 1);
  write_idx("idx/");
  millrace_.check_refused("train mnist -d idx --target 17", "--target needs a CSV file");
}

TEST_CASE_METHOD(Glyphs, "digits of one class are refused") {
  write_text(millrace_ / "set.csv", row("7,", 0) + row("7,", 1));
  millrace_.check_refused("train mnist -d set.csv", "at least two classes");
}

TEST_CASE("drawn digits stand in offline, also with no cache folder") {
  Program millrace;
  millrace.environment = {"MILLRACE_CACHE="};
  CHECK(millrace.train("mnist --max-steps 1 --no-eval", "run").contains("warning"));
}

TEST_CASE("drawn digits never stand in after a server's error or a bad checksum") {
  LoopbackServer server;
  Program millrace;
  millrace.environment = {"MILLRACE_OFFLINE=0", "MILLRACE_MIRROR=" + server.url(),
                          "MILLRACE_RETRIES=0"};
  const std::string name = "mnist/train-images-idx3-ubyte.gz";
  const auto check_fails = [&](const std::string& cause) {
    const Exit exit = millrace("train mnist --devices cpu --out run");
    CHECK(exit.status == 2);
    CHECK_THAT(exit.err, Catch::Matchers::ContainsSubstring(cause));
    CHECK_FALSE(exists(millrace / "run"));
  };
  server.serve("/" + name, {.status = 503});
  check_fails("HTTP 503");
  server.serve("/" + name, {.body = "other bytes"});
  check_fails("wrong checksum");
  millrace.environment.clear();
  write_text(millrace / "cache" / name, "other bytes");
  check_fails("fails its checksum");
}

}  // namespace
}  // namespace millrace::testing
