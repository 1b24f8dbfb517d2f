#include <algorithm>

#include <millrace/base/detail/utf8.hpp>

#include "datasets/text/texts.hpp"

namespace millrace::testing {
namespace {

std::string pieces_of(const Tokenizer& tokenizer, std::string_view text) {
  std::string pieces;
  for (const std::int32_t id : tokenizer.encode(text))
    pieces += std::string(tokenizer.bytes(id)) + '/';
  return pieces;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST_CASE("characters follow four special tokens, in the order of their code points") {
  const Tokenizer tokenizer = Tokenizer::of_characters("学ba\nab");
  CHECK(tokenizer.kind() == TokenizerKind::characters);
  CHECK(tokenizer.size() == 8);
  CHECK(tokenizer.special() == SpecialTokens{0, 1, 2, 3});
  CHECK(tokenizer.encode("a学\nz😀<|sep|>b") == Ids{5, 7, 4, 1, 1, 3, 6});
  CHECK(tokenizer.fingerprint() == Tokenizer::of_characters("ab\n学").fingerprint());
  CHECK(tokenizer.fingerprint() != Tokenizer::of_characters("ac\n学").fingerprint());
  check_refused([&] { tokenizer.bytes(8); }, {"id 8", "8 tokens"});
  check_refused([&] { tokenizer.bytes(-1); }, {"id -1"});
  check_refused([&] { tokenizer.encode("ab\xff"); }, {"UTF-8 at byte 2"});
}

TEST_CASE("any character survives the stored vocabulary") {
  std::string text = "\uFEFF\uFFFD\uFFFF\u2028\U0010FFFF";
  for (char32_t code = 0; code < detail::code_point_count; code += code < 0x300 ? 1 : 997) {
    if (code < 0xd800 || code > 0xdfff) text += detail::utf8_of(code);
  }
  const Tokenizer made = Tokenizer::of_characters(text);
  const std::string stored = made.to_text();
  CHECK(std::ranges::all_of(stored, [](char byte) { return byte >= ' ' && byte <= '~'; }));
  const ScratchFolder folder;
  made.save(folder / "new");
  for (const Tokenizer& again :
       {Tokenizer::from_text(stored, "x"), Tokenizer::load(folder / "new")}) {
    CHECK(again.to_text() == stored);
    CHECK(again.decode(made.encode(text)) == text);
  }
}

TEST_CASE("BPE merges by rank, from the left, within GPT-2's words") {
  const Tokenizer tokenizer = small_bpe();
  CHECK(tokenizer.size() == 271);
  CHECK(tokenizer.special() == SpecialTokens{270, 270, 270, 270});
  CHECK(pieces_of(tokenizer, "the the ") == "t/he/ the/ /");
  CHECK(pieces_of(tokenizer, "aaaaaaa") == "aaaa/aa/a/");
  CHECK(pieces_of(tokenizer, "he's he'll 'S 's") == "he/'s/ /he/'ll/ /'/S/ /'/s/");
  CHECK(pieces_of(tokenizer, "e   t  ") == "e/  / t/  /");
  CHECK(pieces_of(tokenizer, "a\n\nb\n\n") == "a/\n/\n/b/\n\n/");
  CHECK(pieces_of(tokenizer, "##  <|endoftext|>t") == "##/  /<|endoftext|>/t/");
  CHECK(tokenizer.encode("é") == Ids{0xc3, 0xa9});
  CHECK(tokenizer.encode("").empty());
}

TEST_CASE("a word of a million bytes is tokenized") {
  const Tokenizer tokenizer = small_bpe();
  CHECK((tokenizer.encode(std::string(1'000'000, 'a')) == Ids(250'000, 260)));
  CHECK((tokenizer.encode(std::string(1'000'000, ' ')) == Ids(500'000, 261)));
}

TEST_CASE("a thread's cache of words never serves another tokenizer") {
  const ScratchFolder folder;
  write_small_bpe(folder.path());
  write_text(folder / "merges.txt", "t h\r\n");
  const Tokenizer other = Tokenizer::load(folder.path());
  CHECK(pieces_of(small_bpe(), "the") == "t/he/");
  CHECK(pieces_of(other, "the") == "th/e/");
  CHECK(other.fingerprint() != small_bpe().fingerprint());
}

TEST_CASE("BPE is the same from each of its stored forms, and loses no text") {
  const Tokenizer made = small_bpe();
  const ScratchFolder folder;
  made.save(folder.path());
  std::mt19937 random(1);
  for (const Tokenizer& again :
       {Tokenizer::from_text(made.to_text(), "x"), Tokenizer::load(folder.path()),
        Tokenizer::load(folder / "tokenizer.json"), Tokenizer::load(folder / "merges.txt")}) {
    const std::string text = random_text(random, 2000);
    CHECK(again.fingerprint() == made.fingerprint());
    CHECK(again.encode(text) == made.encode(text));
    CHECK(again.decode(again.encode(text)) == text);
  }
}

TEST_CASE("a folder's added tokens and their roles are read") {
  const ScratchFolder folder;
  write_small_bpe(folder.path());
  write_text(folder / "added_tokens.json", R"({"<a b>": 271, "<a b>>": 272})");
  write_text(folder / "special_tokens_map.json", R"({"pad_token": {"content": "[PAD]"}})");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  CHECK(tokenizer.special() == SpecialTokens{273, 270, 270, 270});
  CHECK(tokenizer.encode("<a b>><a b>[PAD]") == Ids{272, 271, 273});
  CHECK(Tokenizer::from_text(tokenizer.to_text(), "x").special() == tokenizer.special());
}

TEST_CASE("a tokenizer that would give other ids, or is damaged, is refused") {
  const std::string text = small_bpe().to_text();
  const auto check = [&](std::string_view from, std::string_view to, const std::string& cause) {
    check_refused([&] { Tokenizer::from_text(replaced(text, from, to), "here"); }, {"here", cause});
  };
  check(R"("add_prefix_space":false)", R"("add_prefix_space":true)", "add_prefix_space");
  check(R"("normalizer":null)", R"("normalizer":{})", "a normalizer");
  check(R"("lstrip":false)", R"("lstrip":true)", "lstrip");
  check(R"("BPE")", R"("WordPiece")", "WordPiece");
  check("ByteLevel", "Metaspace", "split words");
  check(R"("h e")", R"("h x")", "'hx'");
  check(R"("x":120)", R"("x":121)", "is taken");
  check(R"("x":120)", R"("x":400)", "no token with the id 120");
  check(R"("x":120)", R"("x":99999999999)", "no id from 0");
  check("{", "[", "not valid JSON at byte");
  const ScratchFolder folder;
  check_refused([&] { Tokenizer::load(folder.path()); }, {"tokenizer.json", "merges.txt"});
  check_refused([&] { Tokenizer::load(folder / "none"); }, {"does not exist"});
}

TEST_CASE("a mutated tokenizer is refused, or survives being stored") {
  std::mt19937 random(2);
  for (const Tokenizer& sound : {small_bpe(), Tokenizer::of_characters("ab学")}) {
    const std::string text = sound.to_text();
    for (int i = 0; i < 1000; ++i) {
      std::optional<Tokenizer> read;
      try {
        read = Tokenizer::from_text(mutated(text, random), "x");
        read->decode(read->encode("the aa学"));
      } catch (const InputError&) {
        continue;
      }
      REQUIRE(Tokenizer::from_text(read->to_text(), "x").fingerprint() == read->fingerprint());
    }
  }
}

TEST_CASE("the decoder never gives half a character") {
  const Tokenizer tokenizer = small_bpe();
  TextDecoder decoder(tokenizer);
  std::vector<std::string> parts;
  for (const std::int32_t id : {0xe5, 0xad, 0xa6, 0xe5, 0xad, 0x41, 0x80, 0xed, 0xa0, 0xf0, 0x9f}) {
    parts.push_back(decoder.next(id));
  }
  CHECK(parts == std::vector<std::string>{"", "", "学", "", "", "\uFFFDA", "\uFFFD", "",
                                          "\uFFFD\uFFFD", "", ""});
  CHECK(decoder.finish() == "\uFFFD");
  CHECK(decoder.finish().empty());
  std::mt19937 random(3);
  for (int i = 0; i < 20'000; ++i) {
    const std::string part = decoder.next(static_cast<std::int32_t>(random() % tokenizer.size()));
    REQUIRE(detail::valid_utf8_length(part) == part.size());
  }
}

}  // namespace
}  // namespace millrace::testing
