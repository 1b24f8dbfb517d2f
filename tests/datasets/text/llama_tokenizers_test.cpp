// The tokenizers of SmolLM, Llama 2 and Llama 3, and chat templates. llama_tokenizers_peer_test.py
// holds them to Hugging Face's.

#include <catch2/generators/catch_generators.hpp>
#include <fmt/format.h>

#include <millrace/datasets/text/jinja.hpp>
#include <millrace/datasets/text/token_writer.hpp>
#include <millrace/datasets/text/tokenizer_state.hpp>

#include "datasets/text/texts.hpp"

namespace millrace::testing {
namespace {
using detail::SpacePrefix;
using detail::WordSplit;

const std::string small_chat =
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m['content'] | trim }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}";

Tokenizer bpe_with_rules(detail::WordRules rules, const std::string& chat = "") {
  detail::Vocabulary vocabulary = small_bpe().state().vocabulary;
  vocabulary.words = rules;
  vocabulary.chat_template = chat;
  if (!chat.empty()) vocabulary.marks.start = {vocabulary.special.start};
  return detail::make_tokenizer(std::move(vocabulary));
}

/// It has bytes, five characters, and merges up to "▁the" and "▁▁".
Tokenizer small_sentencepiece(SpacePrefix prefix) {
  detail::Vocabulary vocabulary{
      .kind = TokenizerKind::bpe,
      .names = {"<|endoftext|>", "▁", "t", "h", "e", "学", "he", "▁t", "▁the", "▁▁"},
      .merges = {{3, 4, 6}, {1, 2, 7}, {7, 6, 8}, {1, 1, 9}},
      .added = {{0}},
      .special = {0, 0, 0, 0},
      .words = {WordSplit::sentencepiece, prefix}};
  for (int byte = 0; byte < 256; ++byte)
    vocabulary.names.push_back(fmt::format("<0x{:02X}>", byte));
  return detail::make_tokenizer(std::move(vocabulary));
}

std::string tokens_of(const Tokenizer& tokenizer, std::string_view text) {
  std::string tokens;
  for (const std::int32_t id : tokenizer.encode(text))
    tokens += std::string(tokenizer.bytes(id)) + '/';
  return tokens;
}

TEST_CASE("digits and Llama 3's pattern split words their own way") {
  CHECK(tokens_of(small_bpe(), "e  1") == "e/ / /1/");
  CHECK(tokens_of(bpe_with_rules({WordSplit::digits}), "e  1") == "e/  /1/");
  CHECK(tokens_of(bpe_with_rules({WordSplit::llama3}), "#\n\nhe\n\nthe") == "#/\n\n/he/\n\n/t/he/");
  const Tokenizer whole = bpe_with_rules({.split = WordSplit::llama3, .ignores_merges = true});
  CHECK(tokens_of(whole, "'ll the") == "'ll/ the/");
}

TEST_CASE("SentencePiece puts its space where the file says, and falls back on bytes") {
  const auto tokens = [](SpacePrefix prefix) {
    return tokens_of(small_sentencepiece(prefix), "the<|endoftext|>the<|endoftext|> 学x");
  };
  CHECK(tokens(SpacePrefix::never) == "t/he/<|endoftext|>/t/he/<|endoftext|>/ /学/x/");
  CHECK(tokens(SpacePrefix::first) == " the/<|endoftext|>/t/he/<|endoftext|>/ /学/x/");
  CHECK(tokens(SpacePrefix::always) == " the/<|endoftext|>/ the/<|endoftext|>/ /学/x/");
  CHECK(tokens(SpacePrefix::regardless) == " the/<|endoftext|>/ the/<|endoftext|>/  /学/x/");
  CHECK(small_sentencepiece(SpacePrefix::never).encode("é") == Ids{10 + 0xc3, 10 + 0xa9});
}

TEST_CASE_METHOD(TextRig, "each kind survives being stored, and being cut for the threads") {
  const Tokenizer tokenizer =
      GENERATE(bpe_with_rules({.split = WordSplit::digits, .drops_controls = true}),
               bpe_with_rules({.split = WordSplit::llama3, .ignores_merges = true}, small_chat),
               small_sentencepiece(SpacePrefix::first), small_sentencepiece(SpacePrefix::always),
               small_sentencepiece(SpacePrefix::regardless));
  CHECK(tokenizer.fingerprint() != small_bpe().fingerprint());
  tokenizer.save(folder / "saved");
  for (const Tokenizer& again :
       {Tokenizer::from_text(tokenizer.to_text(), "x"), Tokenizer::load(folder / "saved")}) {
    CHECK((again.to_text() == tokenizer.to_text()));
    CHECK(again.state().vocabulary.words == tokenizer.state().vocabulary.words);
  }

  std::mt19937 random(7);
  const std::string text = random_text(random, 3000);
  for (TextSource source :
       {write("a.txt", text), write("a.jsonl", json_lines({text, "the", text}))}) {
    const auto tokenize = [&](std::size_t block) {
      detail::tokenize_files({.train = {source.path}}, source, tokenizer,
                             {.tuning = {.block_bytes = block}}, cache / "tokens");
      return read_text(cache / "tokens");
    };
    for (const bool dialogues : {false, true}) {
      source.dialogues = dialogues;
      for (const std::size_t block : {3, 40}) CHECK((tokenize(block) == tokenize(1 << 20)));
    }
  }
}

TEST_CASE("other ways to split or to normalize are refused by name") {
  const auto check = [](const Tokenizer& of, const std::string& from, const std::string& to,
                        const std::string& cause) {
    std::string text = of.to_text();
    text.replace(text.find(from), from.size(), to);
    check_refused([&] { Tokenizer::from_text(text, "here"); }, {"here", cause});
  };
  check(bpe_with_rules({WordSplit::llama3}), "{1,3}", "", "not Llama 3's");
  check(bpe_with_rules({WordSplit::digits}), R"(digits":true)", R"(digits":false)",
        "individual_digits");
  check(bpe_with_rules({WordSplit::digits}), "Digits", "Punctuation", "Punctuation");
  const Tokenizer legacy = small_sentencepiece(SpacePrefix::regardless);
  check(legacy, "Prepend", "NFKC", "NFKC");
  check(legacy, R"(fallback":true)", R"(fallback":false)", "byte_fallback");
  check(legacy, "<0x41>", "<0xZZ>", "no token for some byte");
  check(legacy, R"("normalized":false)", R"("normalized":true)", "<|endoftext|>");
  check(small_sentencepiece(SpacePrefix::first), R"("split":false)", R"("split":true)",
        "Metaspace with split");
}

TEST_CASE_METHOD(TextRig, "conversations take the form of the chat template") {
  const Tokenizer tokenizer = bpe_with_rules({}, small_chat);
  CHECK(tokenizer.chat_prompt({{"user", " hi\n"}}) == "<|endoftext|>[user]hi[assistant]");
  TextSource records = write("a.jsonl", R"({"text": [{"role": "system", "content": "a\n\nb"}]}
{"text": [{"from": "human", "value": "c"}, {"from": "gpt", "value": "d"}]})");
  const std::string both = "<|endoftext|>[system]a\n\nb<|endoftext|>[user]c[assistant]d";
  CHECK(decoded_by(tokenizer, records) == both);
  CHECK(decoded_by(bpe_with_rules({}, "x" + small_chat), records) != both);

  TextSource lines = write("a.txt", "a\n\nc\nd\n");
  for (TextSource* source : {&records, &lines}) {
    source->dialogues = true;
    const DatasetPtr samples = open_undivided_text(*source, tokenizer, 64).train;
    REQUIRE(samples->size() == 2);
    CHECK(tokenizer.decode(token_sample(samples->get(1)).ids)
              .starts_with("<|endoftext|>[user]c[assistant]"));
  }
  const Tokenizer strict = bpe_with_rules({}, "{{ raise_exception('no system role') }}");
  check_refused([&] { decoded_by(strict, records); }, {"a.jsonl", "line 1", "no system role"});

  tokenizer.save(folder / "saved");
  write("saved/chat_template.jinja", "newer\n");
  CHECK(Tokenizer::load(folder / "saved").chat_prompt({}) == "newer");
}

TEST_CASE_METHOD(TextRig, "a template gets a record's tools, and only the tokens that are named") {
  small_bpe().save(folder / "first");
  write("first/tokenizer_config.json",
        R"({"tokenizer_class": "TokenizersBackend", "eos_token": "<|endoftext|>"})");
  remove(folder / "first/special_tokens_map.json");
  write("first/chat_template.jinja",
        "{{ pad_token ~ bos_token ~ mood }}{{ documents[0].title if documents }}.");
  create_directories(folder / "first/additional_chat_templates");
  write("first/additional_chat_templates/tool_use.jinja", "{{ tools[0].name }},");
  const std::string start = R"({"text": [{"role": "user", "content": "x"}], )";
  const TextSource records =
      write("a.jsonl", start + R"("tools": [{"name": "a"}]})" + '\n' +            //
                           start + R"("tools": "[{\"name\": \"b\"}]"})" + '\n' +  //
                           start + R"("tools": null, "documents": [{"title": "d"}],)" +
                           R"("chat_template_kwargs": {"mood": "c"}})");
  const Tokenizer first = Tokenizer::load(folder / "first");
  first.save(folder / "again");
  for (const Tokenizer& tokenizer :
       {first, Tokenizer::from_text(first.to_text(), "x"), Tokenizer::load(folder / "again")}) {
    CHECK(tokenizer.chat_prompt({}) == ".");
    CHECK(decoded_by(tokenizer, records) == "a,<|endoftext|>b,<|endoftext|>cd.<|endoftext|>");
  }
  check_refused([&] { decoded_by(first, write("b.jsonl", start + R"("tools": 1})")); },
                {"line 1", "'tools'"});
}

TEST_CASE("a template's values are bounded") {
  const auto check = [](const std::string& seed, const std::string& turn, const std::string& end) {
    const std::string source = "{% set s = namespace(a=" + seed +
                               ") %}{% for i in turns %}{% set s.a = " + turn + " %}{% endfor %}" +
                               end;
    check_refused([&] { detail::render_jinja(source, {{"turns", std::vector<int>(20)}}); },
                  {"over 16 MiB"});
  };
  const std::string text = "'" + std::string(1000, 'x') + "'";
  check(text, "s.a + s.a", "");
  check("[" + text + "]", "s.a + s.a", "");
  check(text, "{'l': s.a, 'r': s.a}", "");
  check("'abcd'", "s.a ~ s.a", "{{ [s.a, s.a, s.a, s.a, s.a] | length }}");
  check("'abcd'", "s.a ~ s.a",
        "{% set b = s.a %}{% set c = s.a %}{% set d = s.a %}{% set e = s.a %}");
}

TEST_CASE("a template is followed as Jinja does, or refused") {
  const auto render = [](const std::string& source) {
    return detail::render_jinja(source, {{"list", {1, 2, 3}}});
  };
  CHECK(render("a\n  {% if list[-1] == 3 and nothing is not defined %}\n b {{- ' }}' }}\n{% endif "
               "%}\n") == "a\n b }}\n");
  CHECK(
      render(
          "{% set n = 0 %}{% set s = namespace(n=0) %}{% for x in list[1:] %}{% set n = x %}"
          "{% set s.n = s.n + x %}{{ ',' if not loop.last else '.' }}{% endfor %}{{ n ~ s.n }}") ==
      ",.05");
  CHECK(render("{% if false %}{{ x | unknown }}{% elif 2 in list %}b{% else %}c{% endif %}") ==
        "b");
  for (const auto& [source, cause] : std::vector<std::pair<std::string, std::string>>{
           {"{% macro a() %}{% endmacro %}", "macro"},
           {"{{ list | tojson }}", "tojson"},
           {"{{ strftime_now('%d') }}", "strftime_now"},
           {"{{ 1 / 2 }}", "1 / 2"},
           {"{% if true %}", "no end"},
           {"{{ " + std::string(100'000, '(') + " }}", "500 parts"}}) {
    check_refused([&] { render(source); }, {cause});
  }
  std::mt19937 random(8);
  int rendered = 0;
  for (int i = 0; i < 3000; ++i) {
    try {
      detail::render_jinja(mutated(small_chat, random), {{"messages", {{{"content", "a"}}}}});
      ++rendered;
    } catch (const InputError&) {
      continue;
    }
  }
  CHECK(rendered > 0);
}

}  // namespace
}  // namespace millrace::testing
