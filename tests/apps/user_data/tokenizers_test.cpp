#include <filesystem>

#include <catch2/catch_test_macros.hpp>

#include <millrace/models/gpt2_folder.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

#include "apps/rhymes.hpp"
#include "datasets/loopback_server.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

class OutsideGpt2 : protected Rhymes {
 protected:
  /// A Hugging Face folder with no tokenizer.
  Weights write_model(const std::string& folder, std::int64_t vocabulary,
                      std::int32_t end_token = 50256) const {
    const Gpt2Options sizes{
        .layers = 1, .heads = 1, .width = 4, .context = 16, .vocabulary = vocabulary};
    Weights weights = gpt2(sizes).parameters.initial_weights(1);
    write_gpt2_folder(millrace_ / folder, {{.options = sizes, .end_token = end_token}, weights});
    return weights;
  }

  /// The tokenizer of bytes stands in for OpenAI's, where a download would put that.
  void cache_openai_tokenizer() const { write_byte_tokenizer("cache/hub/openai-community/gpt2"); }

  /// Bytes, with <s> as 257 before each text, and <user> as 258.
  void write_marking_tokenizer(const std::string& folder) const {
    write_byte_tokenizer(folder);
    write_text(
        millrace_ / folder / "tokenizer_config.json",
        R"({"add_bos_token": true, "bos_token": "<s>", "additional_special_tokens": ["<user>"]})");
  }

  Json prompt_ids(const std::string& from, const std::string& prompt) const {
    return millrace_("generate --max-tokens 1 --json --from " + from, {"--prompt", prompt})
        .json()
        .at("prompt_ids");
  }
};

TEST_CASE_METHOD(OutsideGpt2,
                 "a tokenizer's start mark and extra tokens outlast a run and its export") {
  write_marking_tokenizer("marked");
  millrace_.train(tiny_gpt2 + " --tokenizer marked --max-steps 1", "run");
  fs::remove_all(millrace_ / "marked");
  REQUIRE(millrace_("export --from run --to exported").status == 0);
  for (const char* from : {"run", "exported"}) {
    CHECK(prompt_ids(from, "<user>a") == Json{257, 258, 97});
  }
  CHECK(prompt_ids("run", "") == Json::array({257}));
  // With the mark before it, the text's first byte is a target too.
  CHECK(millrace_("eval gpt2 --from exported -d rhyme.txt --json").json().at("samples") == 40 * 32);
}

TEST_CASE_METHOD(OutsideGpt2, "a prompt gets the end mark that Hugging Face would give it") {
  write_model("model", 257);
  write_byte_tokenizer("model");
  write_text(millrace_ / "model/tokenizer_config.json", R"({"add_eos_token": true})");
  CHECK(prompt_ids("model", "a") == Json{97, 256});
}

TEST_CASE_METHOD(OutsideGpt2, "weights get OpenAI's tokenizer only if nothing speaks against it") {
  cache_openai_tokenizer();
  write_model("padded", 50304);
  CHECK(prompt_ids("padded", "a") == Json::array({97}));
  write_model("larger", 52000);
  millrace_.check_refused("generate --from larger", "has 52000 tokens");
  write_model("other-end", 50257, 0);
  millrace_.check_refused("generate --from other-end", "with the id 0");

  write_text(millrace_ / "padded/spiece.model", "pieces");
  millrace_.check_refused("generate --from padded", "spiece.model");
  millrace_.check_refused("train gpt2 -d rhyme.txt --init padded", "--tokenizer");
  millrace_.train(
      "gpt2 -d rhyme.txt --init padded --tokenizer bpe -b 1 --val-split 0 --max-steps 1", "run");
  CHECK(prompt_ids("run", "a") == Json::array({97}));
}

TEST_CASE_METHOD(OutsideGpt2,
                 "token files are taken for GPT-2's only if nothing speaks against it") {
  cache_openai_tokenizer();
  write_text(millrace_ / "ids/train.bin", repeated(std::string("\1\0\2\0", 4), 100));
  const std::string tiny =
      "gpt2 -d ids --layers 1 --heads 1 --width 4 --context 8 -b 2 --max-steps 1";
  millrace_.train(tiny, "plain");

  write_text(millrace_ / "ids/meta.json", R"({"vocab_size": 32000})");
  millrace_.check_refused("train " + tiny,
                          "vocab_size of 32000; name their tokenizer with --tokenizer");
  millrace_.check_refused("train " + tiny + " --init plain", "vocab_size of 32000");
  millrace_.train(tiny + " --tokenizer bpe", "told");
  millrace_.train(tiny + " --init plain --tokenizer plain", "tuned");

  fs::remove(millrace_ / "ids/meta.json");
  write_marking_tokenizer("ids/tokenizer");
  millrace_.check_refused("train " + tiny, "may be of another tokenizer");
  millrace_.train(tiny + " --tokenizer ids/tokenizer", "own");
  CHECK(prompt_ids("own", "a") == Json{257, 97});
}

TEST_CASE_METHOD(OutsideGpt2, "a run of version 1 resumes with the tokenizer that it stored") {
  write_byte_tokenizer("ids");
  const std::string name = millrace_ / "ids";
  const Tokenizer unmarked = Tokenizer::load(name);
  const detail::LanguageDescription model{.tokenizer = unmarked.to_text()};
  write_marking_tokenizer("ids");
  write_text(millrace_ / "ids/train.bin", repeated(std::string("\1\0\2\0", 4), 100));
  const TextSource source{.path = millrace_ / "ids/train.bin"};
  TextSource old_source = source;
  old_source.rules = ReadingRules::version_1;
  for (const std::string& option : {name, std::string()}) {
    CHECK_THROWS_AS(detail::tokenizer_for_tuning(model, option, source), InputError);
    CHECK(detail::tokenizer_for_tuning(model, option, old_source).fingerprint() ==
          unmarked.fingerprint());
  }
}

TEST_CASE_METHOD(OutsideGpt2, "a sharded GPT-2 loads from the hub, and then without it") {
  const Weights weights = write_model("model", 259);
  write_marking_tokenizer("model");
  const std::string generate = "generate --prompt a --max-tokens 5 --json --from ";
  const Json expected = millrace_(generate + "model").json();

  fs::remove(millrace_ / "model/model.safetensors");
  const auto middle = std::next(weights.begin(), 5);
  write_safetensors(millrace_ / "model/a.safetensors", {Weights(weights.begin(), middle)});
  write_safetensors(millrace_ / "model/b.safetensors", {Weights(middle, weights.end())});
  Json index;
  for (const auto& [name, tensor] : weights) {
    index["weight_map"][name] = name < middle->first ? "a.safetensors" : "b.safetensors";
  }
  write_text(millrace_ / "model/model.safetensors.index.json", index.dump());
  LoopbackServer hub;
  const std::string files = "/me/tiny/resolve/main/";
  for (const fs::path& file : fs::directory_iterator(millrace_ / "model")) {
    hub.serve(files + file.filename().string(), {read_text(file)});
  }
  millrace_.environment = {"HF_ENDPOINT=" + hub.url(), "MILLRACE_OFFLINE=0", "MILLRACE_RETRIES=0"};
  hub.serve(files + "added_tokens.json", {.status = 429});
  const Exit limited = millrace_(generate + "hf:me/tiny");
  CHECK(limited.status != 0);
  CHECK(limited.err.find("HTTP 429") != std::string::npos);
  hub.serve(files + "added_tokens.json", {.status = 404});
  CHECK(millrace_(generate + "hf:me/tiny").json() == expected);
  millrace_.environment.clear();
  CHECK(millrace_(generate + "hf:me/tiny").json() == expected);
}

}  // namespace
}  // namespace millrace::testing
