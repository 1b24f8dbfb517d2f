#include <catch2/catch_test_macros.hpp>

#include <millrace/base/detail/json.hpp>
#include <millrace/models/safetensors.hpp>

#include "apps/rhymes.hpp"

namespace millrace::testing {
namespace {

std::string nested_lists(int depth) {
  return std::string(depth, '[') + std::string(depth, ']');
}

TEST_CASE("JSON may be nested 512 deep, and brackets in strings do not count") {
  CHECK(detail::parse_json(nested_lists(512)).dump() == nested_lists(512));
  CHECK_THROWS_AS(detail::parse_json(nested_lists(513)), detail::JsonTooDeep);
  CHECK(detail::parse_json(R"("\")" + nested_lists(513) + '"') == '"' + nested_lists(513));
  CHECK(detail::json_or_null(R"(["\\", "]]",)" + nested_lists(512) + ']').is_null());
}

TEST_CASE_METHOD(Rhymes, "JSON that is nested 100,000 deep is refused, wherever it is") {
  const std::string deep = nested_lists(100'000);
  const std::string object = R"({"model":)" + deep + R"(,"model_type":)" + deep + R"(,"text":"a"})";
  millrace_.train(tiny_gpt2 + " --max-steps 1", "run");
  REQUIRE(millrace_("export --from run --to own.safetensors").status == 0);
  WeightFile own = read_safetensors(millrace_ / "own.safetensors");
  for (auto& [key, note] : own.metadata) {
    if (note.starts_with('{')) note = object;
  }
  write_safetensors(millrace_ / "own.safetensors", own);
  millrace_.check_refused("generate --from own.safetensors", "more than 512 deep");

  for (const char* name :
       {"a.jsonl", "words/tokenizer.json", "m.safetensors.index.json", "hf/config.json"}) {
    write_text(millrace_ / name, object);
  }
  write_safetensors(millrace_ / "hf/model.safetensors", {.weights = own.weights});
  millrace_.check_refused("inspect gpt2 -d a.jsonl", "line 1: it is nested more than 512 deep");
  millrace_.check_refused("tokenize -d rhyme.txt --to t --tokenizer words", "more than 512 deep");
  millrace_.check_refused("generate --from m.safetensors.index.json", "m.safetensors.index.json");
  millrace_.check_refused("generate --from hf", "config.json");

  std::string table = "[a";
  for (int depth = 0; depth < 100'000; ++depth) table += ".a";
  write_text(millrace_ / "deep.toml", table + "]\nlr = 1\n");
  millrace_.check_refused("train mnist --config deep.toml", "more than 512 dots");
}

}  // namespace
}  // namespace millrace::testing
