// The llama app, through the real program. gpt2_test.cpp covers more of what the two share.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "apps/rhymes.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

class Llamas : public Rhymes {
 protected:
  /// Replaces members of a JSON file.
  void edit(const std::string& file, const Json& members) const {
    Json json = Json::parse(millrace_.text_of(file));
    json.update(members);
    write_text(millrace_ / file, json.dump());
  }

  /// Into "hf", as a folder from elsewhere.
  void export_without_note(const std::string& run) const {
    REQUIRE(millrace_("export --to hf --from " + run).status == 0);
    remove(millrace_ / "hf/millrace.json");
  }

  const std::string tiny_ =
      "llama -d rhyme.txt --layers 1 --key-heads 2 --width 32 --context 16 -b 8";
};

TEST_CASE_METHOD(Llamas, "a Llama learns a text, writes it, and comes back from its export") {
  const Json summary =
      millrace_.train(tiny_ + " -e 20 --lr 0.01 --tie-embeddings no --save-every 999", "a");
  CHECK(summary["val"]["loss"] < 0.3);
  for (int i = 0; i < 2; ++i) REQUIRE(millrace_("export --from a --to hf").status == 0);
  REQUIRE(millrace_("export --from hf --to a.safetensors").status == 0);
  const Json whole = millrace_("eval llama --from a -d rhyme.txt --json").json();
  const std::string generate = "generate --prompt the --max-tokens 14 --from ";
  for (const std::string from : {"hf", "a.safetensors"}) {
    CAPTURE(from);
    CHECK(millrace_("eval llama -d rhyme.txt --json --from " + from).json() == whole);
    CHECK(millrace_(generate + from + " --temperature 0").out == rhyme.substr(0, 17) + "\n");
    CHECK(millrace_(generate + from + " --temperature 9").out ==
          millrace_(generate + "a --temperature 9").out);
  }
  millrace_.train("llama -d rhyme.txt --init hf --max-steps 1", "b");
  CHECK(millrace_.losses("b").at(0) < 0.3);

  // Another model's settings: a long context, greedy by default, and several end tokens.
  remove(millrace_ / "hf/millrace.json");
  edit("hf/config.json", {{"max_position_embeddings", 131'072}, {"attention_dropout", 0.5}});
  const Json ids = millrace_(generate + "hf --temperature 0 --json").json()["ids"];
  write_text(millrace_ / "hf/generation_config.json", Json{{"eos_token_id", {3, ids[3]}}}.dump());
  CHECK(millrace_(generate + "hf").out == "the mi\n");
  millrace_.train("llama -d rhyme.txt --init hf --max-steps 1 -b 2", "c");
  REQUIRE(millrace_("export --from c --to tuned").status == 0);
  CHECK(millrace_(generate + "tuned").out == "the mi\n");
  CHECK(Json::parse(millrace_.text_of("tuned/millrace.json"))["context"] == 512);
  CHECK_THAT(millrace_.text_of("tuned/config.json"),
             ContainsSubstring("131072") && ContainsSubstring(R"("attention_dropout": 0.5)"));
}

TEST_CASE_METHOD(Llamas, "a Llama from elsewhere keeps its lengths, its sampling and its padding") {
  millrace_.train(tiny_ + " --max-steps 1 --freeze *.qkv_proj --freeze *mlp*", "a");
  export_without_note("a");
  remove(millrace_ / "hf/generation_config.json");
  const std::string generate = "generate --from hf --prompt the --json";
  const auto ids = [&](const std::string& flags) {
    return millrace_(generate + flags).json()["ids"];
  };
  CHECK(ids(" --max-tokens 9") == ids(" --max-tokens 9 --temperature 0"));
  edit("hf/config.json", {{"do_sample", true}, {"max_length", 12}, {"pad_token_id", 0}});
  CHECK(ids("") == ids(" --max-tokens 9 --temperature 1 --top-k 50"));
  CHECK(ids("") != ids(" --temperature 0"));
  write_text(millrace_ / "hf/generation_config.json", R"({"max_new_tokens": 2, "max_length": 9})");
  CHECK(ids("").size() == 2);
  CHECK(ids(" --max-tokens 4").size() == 4);
  write_text(millrace_ / "hf/generation_config.json", R"({"max_length": 3})");
  millrace_.check_refused(generate, "pass --max-tokens");

  millrace_.train("llama -d rhyme.txt --init hf --max-steps 1 -b 2", "b");
  REQUIRE(millrace_("export --from b --to tuned").status == 0);
  CHECK(Json::parse(millrace_.text_of("tuned/config.json"))["pad_token_id"] == 0);
}

TEST_CASE_METHOD(Llamas, "a Llama has the same bits resumed and recomputed") {
  millrace_.train(tiny_ + " -e 1 --dropout 0.1", "whole");
  millrace_.train(tiny_ + " -e 1 --dropout 0.1 --max-steps 5 --recompute", "parts");
  millrace_.train("llama", "parts");
  CHECK(millrace_.losses("parts") == millrace_.losses("whole"));
  CHECK_THAT(millrace_("graph llama --devices cpu:2").out,
             ContainsSubstring("forward_backward[1]"));
}

TEST_CASE_METHOD(Llamas, "a Llama with a chat template learns conversations, and answers") {
  write_byte_tokenizer("words");
  write_text(millrace_ / "words/chat_template.jinja",
             "{% for m in messages %}{{ m.role ~ ':' ~ m.content ~ eos_token }}"
             "{% endfor %}{{ 'assistant:' if add_generation_prompt }}");
  write_text(millrace_ / "talk.txt", repeated("hi\nhello\n\nwhy?\nso\n\n", 40));
  millrace_.train(tiny_ +
                      " -d talk.txt --dialogues --tokenizer words --context 32 -e 20 --lr 0.01 "
                      "--save-every 999",
                  "a");
  export_without_note("a");
  for (const std::string from : {"a", "hf"}) {
    const std::string command = "generate --temperature 0 --from " + from + " --prompt ";
    const Exit answer = millrace_(command + "hi");
    CHECK(answer.out == "hello\n");
    CHECK_THAT(answer.err, ContainsSubstring("--chat no"));
    CHECK(millrace_(command + "user:wh --chat no").out == "user:why?\n");
    CHECK(millrace_(command + "a --system b --json").json()["prompt_ids"].size() == 26);
  }
  write_text(millrace_ / "hf/chat_template.jinja", "{{ messages | tojson }}");
  millrace_.check_refused("generate --from hf --prompt hi --chat yes", "'tojson'");
  CHECK(millrace_("generate --from hf --prompt hi --chat no").status == 0);
}

TEST_CASE_METHOD(Llamas, "llama refuses what does not fit, with the cause") {
  millrace_.train(tiny_ + " --max-steps 1", "a");
  export_without_note("a");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"train llama -d rhyme.txt --key-heads 3", "must divide its 4 heads"},
      {"train llama -d rhyme.txt --init a --mlp-width 8", "widths of 32 and 96"},
      {"train llama -d rhyme.txt --init a --freeze *v_proj*", "self_attn.qkv_proj.weight"},
      {"train llama -d rhyme.txt --freeze *.?_proj", "self_attn.qkv_proj.weight"},
      {"train llama -d rhyme.txt --freeze *up_proj*", "mlp.gate_up_proj.weight"},
      {"train gpt2 -d rhyme.txt --key-heads 2", "--key-heads does not apply"},
      {"train gpt2 -d rhyme.txt --init a", "of the llama app"},
      {"train gpt2 -d rhyme.txt --init hf", "use the llama app"},
      {"generate --from a --prompt t --system s", "no chat template"},
      {"export --from a --to hf", "would write over it"}};
  for (const auto& [command, text] : cases) millrace_.check_refused(command, text);

  edit("hf/generation_config.json", {{"repetition_penalty", 1.1}});
  millrace_.check_refused("generate --from hf", "repetition_penalty");
  CHECK(millrace_("generate --from hf --temperature 1").status == 0);
  remove(millrace_ / "hf/tokenizer.json");
  millrace_.check_refused("generate --from hf", "tokenizer.model");
  edit("hf/config.json", {{"model_type", "qwen2"}});
  for (const std::string command : {"generate", "eval llama -d rhyme.txt", "export --to other"}) {
    millrace_.check_refused(command + " --from hf",
                            R"("qwen2"; Millrace computes only the language)");
  }
}

}  // namespace
}  // namespace millrace::testing
