// Muon and the recipes around it, through the real program.

#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/model_state.hpp>

#include "apps/rhymes.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

class Optimizers : public Rhymes {
 protected:
  void check_config(const std::string& run, const Words& lines) const {
    const std::string config = millrace_.text_of(run + "/config.toml");
    for (const std::string& line : lines) {
      CHECK_THAT(config, Catch::Matchers::ContainsSubstring("\n" + line + "\n"));
    }
  }

  OptimizerState optimizer_at(const std::string& run, int step) const {
    return read_checkpoint(millrace_ / fmt::format("{}/checkpoints/step-{}.h5", run, step))
        .optimizer.value();
  }

  const std::string llama_ = "llama -d rhyme.txt --layers 1 --width 32 --context 16";
};

TEST_CASE_METHOD(Optimizers, "--optimizer muon learns with no other flag, at rates of its own") {
  millrace_.write_digits("digits", 3000);
  const std::string mnist = "mnist -d digits --optimizer muon";
  CHECK(millrace_.train(mnist, "a")["test"]["accuracy"] > 0.9);
  check_config("a", {"lr = 0.01", "adamw-lr = 0.001", "momentum = 0.95"});
  const OptimizerState state = optimizer_at("a", 150);
  CHECK(state.name == "muon");
  CHECK(state.slots.at("momentum_buffer").size() == 2);
  CHECK(state.slots.at("exp_avg").contains("fc3.weight"));

  millrace_.train(mnist + " -b 200 --scale-lr --max-steps 1", "b");
  check_config("b", {"lr = 0.02", "adamw-lr = 0.002"});
  millrace_.train(mnist + " --adamw-lr 0.1 --max-steps 2", "c");
  CHECK(millrace_.losses("c").at(1) != millrace_.losses("a").at(1));

  const Exit linear = millrace_("train regression --optimizer muon -e 200 --out d");
  CHECK_THAT(linear.err, Catch::Matchers::ContainsSubstring("AdamW takes Muon's place"));
  CHECK(millrace_.losses("d").back() < 0.05);
  millrace_.check_refused("train mnist --adamw-lr 0.1", "without --optimizer muon");
  millrace_.check_refused("train mnist --constant-share 0.5", "without --schedule linear");
}

TEST_CASE_METHOD(Optimizers, "llama takes Muon from scratch, and AdamW to tune") {
  const std::string flags = " --schedule linear --constant-share 0.5 -b 18 --max-steps 8";
  millrace_.train(llama_ + flags, "a");
  check_config("a", {R"(recipe = "muon")", R"(tie-embeddings = "no")", "adamw-lr = 0.008"});
  CHECK(optimizer_at("a", 8).slots.at("momentum_buffer").size() == 4);
  std::vector<double> rates;
  std::istringstream lines(millrace_.text_of("a/steps.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    if (const Json step = Json::parse(line); step.contains("lr")) rates.push_back(step["lr"]);
  }
  CHECK_CLOSE(rates, std::vector{0.016, 0.016, 0.016, 0.016, 0.016, 0.012, 0.008, 0.004}, {1e-9});

  millrace_.train("llama -d rhyme.txt --init a --max-steps 1", "b");
  check_config("b", {R"(optimizer = "adamw")", "clip-norm = 1"});
  millrace_.train(llama_ + " --recipe adamw --max-steps 1", "c");
  millrace_.train("llama --max-steps 2", "c");
  CHECK(optimizer_at("c", 2).name == "adamw");

  millrace_.train(llama_ + " --freeze lm_head", "frozen");
  CHECK(millrace_.losses("frozen").back() < millrace_.losses("frozen").front() - 0.1);
}

TEST_CASE_METHOD(Optimizers,
                 "fineweb keeps its batch on any devices, and says that it is untried") {
  write_byte_tokenizer("words");
  write_text(millrace_ / "pages.jsonl", repeated(R"({"text": "the mill wheel turns"})"
                                                 "\n",
                                                 900));
  const std::string tiny =
      "gpt2 --recipe fineweb -d pages.jsonl --tokenizer words --val-split 500 --layers 1 --heads 1 "
      "--width 8 --context 16 --devices cpu";
  millrace_.train(tiny, "one");
  check_config("one", {"batch-size = 512", "accumulate = 4", "clip-norm = 1", "warmup = 700"});
  millrace_.train(tiny + ":2", "two");
  check_config("two", {"batch-size = 512", "accumulate = 2"});
  CHECK_CLOSE(millrace_.losses("two"), millrace_.losses("one"), {1e-5});
  CHECK_THAT(millrace_("train gpt2 --help").out,
             Catch::Matchers::ContainsSubstring("has not been run to its end"));
}

}  // namespace
}  // namespace millrace::testing
