#include <fmt/format.h>

#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/io/text_file.hpp>
#include <millrace/datasets/text/text_reader.hpp>
#include <millrace/datasets/text/token_file.hpp>
#include <millrace/datasets/text/token_writer.hpp>

#include "datasets/text/texts.hpp"

namespace millrace::testing {
namespace {

const std::string chinese = "学而时习之。\n";
const std::string chinese_in_gbk = "\xd1\xa7\xb6\xf8\xca\xb1\xcf\xb0\xd6\xae\xa1\xa3\n";

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

std::string utf16(std::string_view text, bool big_endian = false) {
  std::string bytes;
  const auto add = [&](unsigned unit) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
  };
  detail::for_each_character(text, [&](char32_t code) {
    if (code > 0xffff) add(0xd7c0 + (code >> 10U));
    add(code > 0xffff ? 0xdc00 + (code & 0x3ffU) : code);
  });
  return bytes;
}

std::string with_line_ends(std::string_view text, const std::string& end) {
  std::string changed;
  for (const char byte : text) changed += byte == '\n' ? end : std::string(1, byte);
  return changed;
}

std::string read_in_blocks(const TextSource& source, std::size_t block_bytes) {
  std::string text;
  detail::TextReader reader(detail::InputFile(source.path), {source.encoding}, block_bytes);
  while (reader.read(text)) {
  }
  return text;
}

TEST_CASE_METHOD(TextRig, "one text reads the same however it is saved, in blocks of any size") {
  std::mt19937 random(4);
  for (const std::size_t block : {1, 2, 3, 7, 64, 100'000}) {
    const std::string text = random_text(random, 600);
    const std::string windows = with_line_ends(text, "\r\n");
    for (const std::string& bytes :
         {text, "\uFEFF" + text, windows, with_line_ends(text, "\r"), utf16("\uFEFF" + windows),
          utf16("\uFEFF" + text, true), gzipped(windows)}) {
      REQUIRE(read_in_blocks(write("a.txt", bytes), block) == text);
    }
    const TextSource gbk{write("b.txt", repeated(chinese_in_gbk, 99)).path, "GBK"};
    REQUIRE(read_in_blocks(gbk, block) == repeated(chinese, 99));
  }
}

TEST_CASE_METHOD(TextRig, "only a byte order mark comes before the named encoding") {
  write("1.txt", chinese_in_gbk);
  write("2.txt", utf16("\uFEFF" + chinese));
  CHECK(text_of({folder.path(), "gbk"}) == repeated(chinese, 2));
  TextSource utf8{write("3", repeated("é", 20)).path, "latin1"};
  CHECK(text_of(utf8) == repeated("Ã©", 20));
  utf8.rules = ReadingRules::version_1;
  CHECK(text_of(utf8) == repeated("é", 20));
  CHECK(text_of({write("4", "caf\xe9").path, "latin_1"}) == "café");
  CHECK(text_of({write("5", utf16("plain")).path, "utf-16"}) == "plain");
  CHECK(text_of({write("6", "\uFEFFplain").path, "utf-8-sig"}) == "plain");
  check_refused([&] { text_of({folder.path(), "klingon"}); }, {"'klingon' is unknown"});
  check_refused([&] { text_of({folder.path(), "gbk//IGNORE"}); }, {"is unknown"});
}

TEST_CASE_METHOD(TextRig, "bad bytes are reported with file, offset and the option, and no guess") {
  const auto check = [&](const std::string& bytes, std::vector<std::string> parts) {
    parts.emplace_back("bad.txt");
    check_refused([&] { text_of(write("bad.txt", bytes)); }, parts);
  };
  check("ab\n" + repeated(chinese_in_gbk, 9), {"byte 5 (0xb6, line 2)", "with --encoding, or"});
  check(repeated("a\n", 300'000) + chinese_in_gbk, {"byte 600002", "line 300001"});
  check("caf\xe9 au lait", {"byte 3", "with --encoding, or"});
  check(utf16("plain words"), {"zero bytes", "--encoding"});
  check(utf16("Привет, мир"), {"zero bytes", "--encoding"});
  check(chinese + "\xff" + chinese, {"byte 19", "repair"});
  check(chinese + "\xe5\xad", {"byte 19", "ends within a character"});
  check(utf16("\uFEFFab") + "c", {"UTF-16LE at byte 6", "ends within a character"});
  check("%PDF-1.7 and so on", {"a PDF document"});
  check(std::string(100, '\0'), {"is not text"});
  const std::string mustard = std::string(256, ' ') + "mustard";
  CHECK(text_of(write("good.txt", mustard)) == mustard);
}

TEST_CASE("tables and label files follow the rule of text, and version 1 its own") {
  using detail::to_utf8;
  CHECK(to_utf8("caf\xe9 \x80", "a.csv", {"windows-1252"}) == "café €");
  CHECK(to_utf8(utf16("\uFEFFcafé"), "a.csv", {"gbk"}) == "café");
  CHECK(to_utf8(utf16("a,b", true), "a.csv", {"utf-16be"}) == "a,b");
  check_refused([] { to_utf8("a\ncaf\xe9,", "a.csv"); },
                {"a.csv", "byte 5", "line 2", "--encoding"});
  check_refused([] { to_utf8(utf16("a,b"), "a.csv"); }, {"a.csv", "zero bytes", "--encoding"});

  const TextDecoding old{.rules = ReadingRules::version_1};
  CHECK(to_utf8("café\ncaf\xe9\x81\r\nthé", "a.csv", old) == "café\ncafé\uFFFD\r\nthé");
  for (const bool big_endian : {false, true}) {
    CHECK(to_utf8(utf16("größe,y", big_endian), "a.csv", old) == "größe,y");
    CHECK(to_utf8(utf16("\uFEFF" + chinese, big_endian), "a.csv", old) == chinese);
  }
}

TEST_CASE_METHOD(TextRig, "mutated text is refused, or read as UTF-8 whatever the block size") {
  std::mt19937 random(5);
  for (int i = 0; i < 400; ++i) {
    const std::string text = "\uFEFF" + with_line_ends(random_text(random, 400), "\r\n");
    const TextSource source = write("a", mutated(i % 2 == 0 ? text : utf16(text), random));
    const auto outcome = [&](std::size_t block) {
      try {
        return read_in_blocks(source, block);
      } catch (const InputError& error) {
        const std::string message = error.what();
        return message.substr(0, message.find(';'));
      }
    };
    const std::string whole = outcome(100'000);
    REQUIRE(detail::valid_utf8_length(whole) == whole.size());
    REQUIRE(outcome(1 + random() % 9) == whole);
  }
}

TEST_CASE_METHOD(TextRig, "where the text is cut for the threads changes no id") {
  const auto tokenize = [&](const TextSource& source, const Tokenizer& tokenizer,
                            std::size_t block) {
    detail::tokenize_files({.train = {source.path}}, source, tokenizer,
                           {.tuning = {.block_bytes = block}}, cache / "tokens");
    return read_text(cache / "tokens");
  };
  write_small_bpe(folder.path());
  write("added_tokens.json", R"({"l the": 271, "the the": 272})");
  std::mt19937 random(6);
  const std::string text = random_text(random, 8000);
  TextSource source = write("a.txt", text);
  for (const Tokenizer& tokenizer :
       {Tokenizer::load(folder.path()), Tokenizer::of_characters(text)}) {
    for (const std::size_t block : {1, 5, 33}) {
      source.dialogues = true;
      REQUIRE((tokenize(source, tokenizer, block) == tokenize(source, tokenizer, 1'000'000)));
      source.dialogues = false;
      tokenize(source, tokenizer, block);
      REQUIRE((ids_of(open_undivided_text({cache / "tokens"}, tokenizer, 99).train) ==
               tokenizer.encode(text)));
    }
  }
}

}  // namespace
}  // namespace millrace::testing
