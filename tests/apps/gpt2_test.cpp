// The gpt2 app, through the real program.

#include <algorithm>
#include <cmath>
#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/model_state.hpp>

#include "apps/rhymes.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

std::vector<double> rates_of(const Program& millrace, const std::string& out) {
  std::istringstream lines(millrace.text_of(out + "/steps.jsonl"));
  std::vector<double> rates;
  for (std::string line; std::getline(lines, line);) rates.push_back(Json::parse(line).at("lr"));
  return rates;
}

TEST_CASE("titles name no parts, and a stray .bin file holds no tokens") {
  const Program millrace;
  for (const char* name : {"The Train.txt", "The Acid Test.txt", "Prince Val.txt", "cover.bin"}) {
    write_text(millrace / "books" / name, "abc\n");
  }
  for (int i = 0; i < 2; ++i) {
    CHECK(millrace("tokenize --data books --to books/all.tokens --json").json()["tokens"] == 16);
  }
}

TEST_CASE_METHOD(Rhymes, "a GPT-2 learns a text, writes it, and comes back from its export") {
  const Exit exit =
      millrace_("train " + tiny_gpt2 + " -e 25 --lr 0.01 --keep 0 --devices cpu --out a --json");
  const Json summary = exit.json();
  CHECK(summary["val"]["samples"] == 127);
  CHECK(summary["val"]["loss"] < 0.3);
  CHECK_CLOSE(std::vector<double>{summary["val"]["perplexity"], summary["tokens_per_second"]},
              std::vector<double>{std::exp(summary["val"]["loss"].get<double>()),
                                  16 * summary["samples_per_second"].get<double>()},
              {.relative = 1e-9});
  CHECK_THAT(exit.err, ContainsSubstring("step 50/225  loss") && ContainsSubstring("accuracy") &&
                           ContainsSubstring("val_perplexity"));
  // The first epoch's end is saved, and the run's. Those between depend on how long a save takes.
  for (const char* file : {"step-9.h5", "step-225.h5"}) {
    CHECK(exists(millrace_ / "a/checkpoints" / file));
  }
  CHECK(millrace_("eval gpt2 --from a --devices cpu -b 8 --json").json() == summary["val"]);

  write_text(millrace_ / "hf/README.md", "mine");
  for (int i = 0; i < 2; ++i) REQUIRE(millrace_("export --from a --to hf").status == 0);
  REQUIRE(millrace_("export --from hf --to a.safetensors").status == 0);
  CHECK(millrace_.text_of("hf/README.md") == "mine");
  const Json whole = millrace_("eval gpt2 --from a -d rhyme.txt --json").json();
  CHECK(whole["samples"] == 1279);
  for (const std::string from : {"a", "hf", "hf/model.safetensors", "a.safetensors"}) {
    CAPTURE(from);
    CHECK(millrace_("eval gpt2 -d rhyme.txt --json --from " + from).json() == whole);
    CHECK(
        millrace_("generate --temperature 0 --max-tokens 11 --from " + from, {"--prompt", "the mi"})
            .out == rhyme.substr(0, 17) + "\n");
  }
  millrace_.train("gpt2 -d rhyme.txt --init hf --dropout 0 --max-steps 1", "b");
  CHECK(millrace_.losses("b").at(0) < 0.3);
  CHECK(millrace_.train("gpt2 -d rhyme.txt --init hf --context 8 -e 1", "c")["steps"] == 18);
  CHECK(millrace_.train("gpt2 --resume c -e 2", "d")["steps"] == 36);

  const auto draw = [&](const std::string& options) {
    return millrace_("generate --from a --prompt t --max-tokens 30 --json " + options).json();
  };
  const Json hot = draw("--temperature 9 --seed 1");
  CHECK(hot["ids"].size() == 30);
  CHECK(hot["prompt_ids"].size() == 1);
  CHECK(hot["text"] == "t" + hot["completion"].get<std::string>());
  CHECK(hot == draw("--temperature 9 --seed 1"));
  CHECK(hot != draw("--temperature 9 --seed 2"));
  CHECK(draw("--temperature 9 --top-k 1") == draw("--temperature 0"));
  CHECK(draw("--temperature 9 --top-p 0.001") == draw("--temperature 0"));
}

TEST_CASE_METHOD(Rhymes, "a GPT-2 has the same bits resumed, recomputed, or from a token file") {
  const std::string run = tiny_gpt2 + " -e 2 --optimizer adamw";
  const Json expected = millrace_.train(run, "whole");
  CHECK(millrace_.train(run + " --max-steps 5", "parts")["status"] == "stopped_early");
  CHECK(millrace_.train("gpt2", "parts")["val"] == expected["val"]);
  millrace_.train(run + " --recompute", "recomputed");
  CHECK(millrace_("tokenize -d rhyme.txt --to rhyme.tokens --json").json()["tokens"] == 1280);
  millrace_.train(run + " -d rhyme.tokens", "tokens");
  for (const char* out : {"parts", "recomputed", "tokens"}) {
    CHECK(millrace_.losses(out) == millrace_.losses("whole"));
  }
  millrace_.train(run + " --devices cpu:2 --accumulate 2", "shared");
  CHECK_CLOSE(millrace_.losses("shared"), millrace_.losses("whole"), {.relative = 1e-4});
}

TEST_CASE_METHOD(Rhymes, "the schedules of gpt2 suit its model, and decay spares the norms") {
  const std::string run = tiny_gpt2 + " -e 3 --no-eval --max-steps 4 ";
  millrace_.train(run, "cosine");  // 27 steps, so two of warm-up
  millrace_.train(run + "--schedule constant", "constant");
  millrace_.train(run + "--schedule noam", "noam");
  CHECK_CLOSE(rates_of(millrace_, "cosine"),
              std::vector<double>{2e-5, 1.01e-3, 2e-3, 1e-3 * (1 + std::cos(std::acos(-1) / 25))},
              {.relative = 1e-12});
  CHECK(rates_of(millrace_, "constant") == std::vector<double>(4, 2e-3));
  const double noam = std::pow(32, -0.5) * std::pow(16'000, -1.5);
  CHECK_CLOSE(rates_of(millrace_, "noam"), std::vector<double>{noam, 2 * noam, 3 * noam, 4 * noam},
              {.relative = 1e-12});

  const auto after_a_step = [&](const std::string& decay) {
    millrace_.train(run + "--max-steps 1 --optimizer adamw --weight-decay " + decay, decay);
    return read_checkpoint(millrace_ / decay / "checkpoints/step-1.h5").weights;
  };
  const Weights decayed = after_a_step("100");
  for (const auto& [name, tensor] : after_a_step("0")) {
    CAPTURE(name);
    CHECK(std::ranges::equal(tensor.span<float>(), decayed.at(name).span<float>()) ==
          (tensor.shape.elements() == tensor.shape[0]));
  }
}

TEST_CASE_METHOD(Rhymes, "a Chinese text trains in any encoding, and gives whole characters") {
  write_text(millrace_ / "utf8.txt", repeated("学而时习之，\U00020000。\n", 40));
  write_text(
      millrace_ / "gb.txt",
      repeated("\xd1\xa7\xb6\xf8\xca\xb1\xcf\xb0\xd6\xae\xa3\xac\x95\x32\x82\x36\xa1\xa3\r\n", 40));
  const std::string run = tiny_gpt2 + " -e 30 --lr 0.01 --save-every 999 --monitor none -d ";
  millrace_.check_refused("train " + run + "gb.txt", "--encoding");
  const Json summary = millrace_.train(run + "gb.txt --encoding gb18030", "gb");
  CHECK(millrace_.train(run + "utf8.txt", "utf8")["val"] == summary["val"]);
  CHECK(millrace_("eval gpt2 --from gb --devices cpu -b 8 --json").json() == summary["val"]);
  CHECK(millrace_("generate --from gb --prompt 学而 --temperature 0 --max-tokens 8").out ==
        "学而时习之，\U00020000。\n学\n");

  // With a token for each byte, an untrained model draws parts of characters.
  write_byte_tokenizer("bytes");
  millrace_.train(tiny_gpt2 + " -d utf8.txt --tokenizer bytes --max-steps 1", "bytes-run");
  const std::string command = "generate --from bytes-run --prompt 学 --max-tokens 60";
  const std::string streamed = millrace_(command).out;
  CHECK_NOTHROW(Json(streamed).dump());
  CHECK_THAT(streamed, ContainsSubstring("\uFFFD"));
  CHECK(millrace_(command + " --json").json()["text"].get<std::string>() + "\n" == streamed);
}

TEST_CASE_METHOD(Rhymes, "a model of dialogues answers one line, also after its export") {
  write_text(millrace_ / "talk.txt", repeated("hi\nhello\n\nwhy?\nso\n\n", 40));
  const Json summary =
      millrace_.train(tiny_gpt2 + " -d talk.txt --dialogues -e 15 --lr 0.01 --val-split 19", "a");
  CHECK(summary["val"]["samples"] == 17);
  REQUIRE(millrace_("export --from a --to hf").status == 0);
  for (const std::string from : {"a", "hf"}) {
    const std::string command = "generate --temperature 0 --json --from " + from + " --prompt";
    const Json answer = millrace_(command, {"hi"}).json();
    CHECK(answer["text"] == "hi\nhello");
    CHECK(answer["prompt_ids"][0] == 2);
    CHECK(millrace_(command, {"why?\n"}).json()["completion"] == "so");
    CHECK(millrace_("eval gpt2 -d talk.txt --json --from " + from).json()["samples"] == 17 * 40);
  }
}

TEST_CASE_METHOD(Rhymes, "gpt2 refuses what does not fit, with the cause") {
  millrace_.train(tiny_gpt2 + " --max-steps 1", "a");
  write_text(millrace_ / "short.txt", "the mill");
  write_text(millrace_ / "other.txt", repeated("QUIZ the mill\n", 20));
  write_text(millrace_ / "edited.txt", "e" + repeated(rhyme, 40).substr(1));
  write_text(millrace_ / "wild/ids.bin", repeated("\x01\x20", 200));
  write_text(millrace_ / "mine/config.json", "{}");
  write_byte_tokenizer("bytes");
  REQUIRE(millrace_("tokenize -d other.txt --to other.tokens").status == 0);
  const std::vector<std::pair<std::string, std::string>> cases{
      {"train gpt2", "with --data"},
      {"train gpt2 -d rhyme.txt --model huge", "nano, mini"},
      {"train gpt2 -d rhyme.txt --heads 5", "among 5 heads"},
      {"train gpt2 -d rhyme.txt --tokenizer bpe", "vocab.json and merges.txt"},
      {"train gpt2 -d rhyme.txt --tokenizer words", "char, bpe"},
      {"train gpt2 -d rhyme.txt --val-split 1.5", "whole number of tokens"},
      {"train gpt2 -d rhyme.txt --flip 1", "--flip does not apply"},
      {"train gpt2 -d rhyme.txt --save-every 5,6", "--save-every must be"},
      {"train gpt2 -d wild/ids.bin --init a", "8193"},
      {"train gpt2 -d other.txt --init a", "differs from the saved model's"},
      {"train gpt2 -d other.txt --out a", "differs from the saved model's"},
      {"train gpt2 -d rhyme.txt --init a --tokenizer bpe", "differs from the saved model's"},
      {"train gpt2 -d rhyme.txt --init a --tokenizer bytes", "differs from the saved model's"},
      {"train gpt2 -d rhyme.txt --init a --model mini", "1 layers"},
      {"train gpt2 -d rhyme.txt --init a --context 17", "16 positions"},
      {"train gpt2 --out a --context 8", "context was 16"},
      {"train mnist --dialogues", "--dialogues does not apply"},
      {"eval gpt2 --from a -d other.tokens", "differs from the model's"},
      {"eval mnist --from a", "of the gpt2 app"},
      {"predict gpt2 --from a rhyme.txt", "use generate"},
      {"generate --prompt a", "--from"},
      {"generate --from a --top-p 2", "--top-p"},
      {"generate --from a --prompt \xff", "--prompt"},
      {"generate --from mine", "config.json"},
      {"export --from a --to mine", "would write over it"},
      {"tokenize -d rhyme.txt --to other.txt", "not a token file"}};
  for (const auto& [command, text] : cases) millrace_.check_refused(command, text);
  const Exit too_short =
      millrace_("train gpt2 -d short.txt");  // it is tokenized first, and says so
  CHECK(too_short.status == 2);
  CHECK_THAT(too_short.err, ContainsSubstring("shorter than one window"));
  CHECK(millrace_.text_of("mine/config.json") == "{}");
  CHECK_THAT(millrace_("train gpt2 --out a -d edited.txt").err,
             ContainsSubstring("edited.txt is not the run's: it has 1152 tokens as before"));
  CHECK_THAT(millrace_("train gpt2 -d other.txt --init a --tokenizer a --max-steps 1").err,
             ContainsSubstring("are unknown") && ContainsSubstring("Training gpt2"));
}

TEST_CASE_METHOD(Rhymes, "gpt2 is profiled in tokens, and drawn without data") {
  const std::string command = "profile " + tiny_gpt2 + " --devices cpu --max-steps 5 --json";
  for (const std::string until : {"", " --until decode", " --until batch"}) {
    CHECK(millrace_(command + until).json()["tokens_per_second"] > 0);
  }
  CHECK_THAT(millrace_("graph gpt2 --devices cpu:2").out, ContainsSubstring("forward_backward[1]"));
}

}  // namespace
}  // namespace millrace::testing
