// JSON Lines, compressed files, and the tokens around a document.

#include <millrace/datasets/io/text_file.hpp>
#include <millrace/datasets/text/token_writer.hpp>

#include "datasets/text/texts.hpp"

namespace millrace::testing {
namespace {

TEST_CASE_METHOD(TextRig, "JSON gives the text of its records, in any of its forms") {
  const std::string first = R"({"id": 1, "text": "\u5b66 \"}]\\", "meta": {"text": [NaN, "{"]}})";
  const std::string second = R"({"score": -Infinity, "text": "a NaN\nb \ud83d\ude00\n"})";
  const std::string lines = first + '\n' + second + '\n';
  const std::vector<std::pair<std::string, std::string>> forms{
      {"a.jsonl", lines},
      {"a.ndjson", "\uFEFF" + first + "\r\n\r\n\uFEFF" + second},
      {"a.json.gz", gzipped(lines)},
      {"a.jsonl.zst", compressed_by("zstd", lines)},
      {"a.txt", lines},
      {"wiki_00", "[" + first + "," + second + "]"},
      {"a.json", "[\n  {\n" + first.substr(1) + ",\n  " + second + "\n]\n"},
      {"strings.json", R"(["学 \"}]\\", "a NaN\nb 😀\n"])"}};
  for (const auto& [name, bytes] : forms) {
    CAPTURE(name);
    CHECK(text_of(write(name, bytes)) == "学 \"}]\\\na NaN\nb 😀\n");
  }
  write("shards/0.jsonl", first);
  write("shards/1.json", second);
  CHECK(text_of({folder / "shards"}) == "学 \"}]\\\na NaN\nb 😀\n");
  CHECK(text_of(write("b.txt", "[1] {\"a\": note}")) == "[1] {\"a\": note}");
}

TEST_CASE_METHOD(TextRig, "the field and the rules choose the text, whatever the cache holds") {
  const std::string line = R"({"text": "one", "body": "two"})";
  TextSource source = write("a.jsonl", line);
  const Tokenizer bpe = small_bpe();
  CHECK(decoded_by(bpe, source) == "one<|endoftext|>");
  CHECK(text_of(source) == "one\n");
  source.rules = ReadingRules::version_1;
  CHECK(decoded_by(bpe, source) == line);
  CHECK(text_of(source) == line);
  source = {.path = source.path, .text_field = "body"};
  CHECK(decoded_by(bpe, source) == "two<|endoftext|>");
  CHECK(text_of(source) == "two\n");
  source.text_field = "none";
  CHECK(text_of(source) == line);
}

TEST_CASE_METHOD(TextRig, "records with no text are counted, also from the cache") {
  const TextSource source = write("a.jsonl", R"({"text": ""} {"text": "ab"} {"text": null})");
  const std::vector<LeftOut> expected{{"records", 2, "their text is empty or null"}};
  for (int i = 0; i < 2; ++i)
    CHECK(open_undivided_text(source, small_bpe(), 4).left_out == expected);
  std::vector<LeftOut> left_out;
  CHECK(write_token_file(source, small_bpe(), cache / "out", &left_out) == 3);
  CHECK(left_out == expected);
}

TEST_CASE_METHOD(TextRig, "JSON that gives no text is refused with its line") {
  const auto check = [&](const std::string& bytes, const std::vector<std::string>& parts) {
    check_refused([&] { text_of(write("a.jsonl", bytes)); }, parts);
  };
  const std::string good = "{\"text\": \"a\"}\n";
  check(good + R"({"id": 2, "content": "b"})",
        {"a.jsonl: line 2", "'content', 'id'", "--text-field"});
  check(good + "\n" + R"({"text": ["b"]})", {"line 3", "'text' is a JSON array"});
  check(good + R"({"text": "b)", {"line 2", "not valid JSON"});
  check("{\"text\": \"a\n" + good, {"line 1", "not closed"});
  check("{'text': 'a'}", {"not valid JSON", "--text-field none"});
  check("[" + good, {"has no end"});
  check("[\"a\", \"b\"]\n[\"c\", \"d\"]", {"line 2", "more follows"});
  check_refused([&] { text_of(write("a.csv", "id,text\n1,a\n")); },
                {"a table", "--text-field none"});
  check_refused(
      [&] { check_text_field_is_used({.path = write("a.txt", "ab").path, .text_field = "body"}); },
      {"not JSON Lines"});
}

TEST_CASE_METHOD(TextRig, "the field that a refusal offers is read, also if it has messages") {
  TextSource chat = write("a.jsonl", R"(
      {"id": 1, "messages": [{"role": "user", "content": "a\n\nb"}, {"role": "tool", "content": null},
                             {"role": "user", "content": " "}, {"role": "assistant", "content": "c"}]}
      {"messages": []} {"messages": [{"from": "human", "value": "d"}]})");
  check_refused([&] { text_of(chat); }, {"--text-field 'messages'"});
  chat.text_field = "messages";
  CHECK(text_of(chat) == "a\n\nb\nc\nd\n");
  chat.dialogues = true;
  CHECK(text_of(chat) == "<|start|>a  b<|sep|>c<|sep|>d<|sep|>");
  CHECK(open_undivided_text(chat, small_bpe(), 64).train->size() == 2);

  TextSource parts = write("b.jsonl", R"({"m": [{"role": "user", "content": [{"text": "a"}]}]})");
  check_refused([&] { text_of(parts); }, {"only 'm'; save each document as"});
  parts.text_field = "m";
  check_refused([&] { text_of(parts); }, {"a string as content; save each document as"});
}

TEST_CASE_METHOD(TextRig, "each document has its tokenizer's marks, or else the separator") {
  TextSource records = write("a.jsonl", R"({"text": "t"} {"text": "he\nb"})");
  write("files/1.txt", "t");
  write("files/2.txt", "he");
  const TextSource files{folder / "files"};
  CHECK(decoded_by(small_bpe(), records) == "t<|endoftext|>he\nb<|endoftext|>");
  CHECK(decoded_by(small_bpe(), files) == "t\nhe");
  CHECK(decoded_by(bpe_with_marks({{'^'}, {'$'}}), records) == "^t$^he\nb$");
  CHECK(decoded_by(bpe_with_marks({{'^'}, {'$'}}), files) == "^t$^he$");
  CHECK(decoded_by(bpe_with_marks({{'^'}, {}}), records) == "^t<|endoftext|>^he\nb<|endoftext|>");
  CHECK(decoded_by(bpe_with_marks({{270}, {}}), records) == "<|endoftext|>t<|endoftext|>he\nb");
  records.dialogues = true;
  CHECK(text_of(records) == "<|start|>t<|sep|>he<|sep|>b<|sep|>");
  CHECK(open_undivided_text(records, small_bpe(), 64).train->size() == 2);
}

TEST_CASE_METHOD(TextRig, "documents get the ids that each has alone, in blocks of any size") {
  const Tokenizer tokenizer = bpe_with_marks({{'^'}, {270}});
  std::mt19937 random(11);
  std::string lines;
  Ids expected;
  for (int i = 0; i < 60; ++i) {
    const std::string document = "x" + random_text(random, i);
    lines += json_lines({document});
    const Ids ids = tokenizer.encode(document);
    expected.push_back('^');
    expected.insert(expected.end(), ids.begin(), ids.end());
    expected.push_back(270);
  }
  const TextSource source = write("a.jsonl", lines);
  for (const std::size_t block : {1, 7, 300, 1'000'000}) {
    detail::tokenize_files({.train = {source.path}}, source, tokenizer,
                           {.tuning = {.block_bytes = block}}, cache / "tokens");
    CHECK((ids_of(open_undivided_text({cache / "tokens"}, tokenizer, 99).train) == expected));
  }
}

TEST_CASE_METHOD(TextRig, "mutated JSON is refused, or read as text") {
  std::mt19937 random(12);
  const std::string record = R"({"id": [1, NaN], "text": "a\u00e9\\"})";
  int read = 0;
  for (int i = 0; i < 300; ++i) {
    const std::string bytes =
        i % 2 == 0 ? record + '\n' + record : '[' + record + ',' + record + ']';
    const TextSource source = write("a.json", mutated(bytes, random));
    try {
      const Tokenizer characters = tokenizer_of(source).value();
      REQUIRE(characters.size() < 20);
      ++read;
    } catch (const InputError&) {
      continue;
    }
  }
  CHECK(read > 0);
}

TEST_CASE_METHOD(TextRig, "bzip2, xz and zstd are unpacked, and refused if they are cut off") {
  std::mt19937 random(10);
  const std::string text = random_text(random, 3000);
  for (const char* filter : {"bzip2", "xz", "zstd"}) {
    CAPTURE(filter);
    const std::string packed = compressed_by(filter, text);
    CHECK((text_of(write("a", packed)) == text));
    CHECK((detail::read_text_file(write("b", packed + packed).path, 1) == text + text));
    check_refused([&] { text_of(write("cut", packed.substr(0, packed.size() - 9))); },
                  {"cut", filter, "cut off"});
  }
  const TextSource large = write("large", compressed_by("zstd", std::string(3 << 20, 'a')));
  check_refused([&] { detail::read_text_file(large.path, 1); }, {"limit of 1 MiB"});
}

}  // namespace
}  // namespace millrace::testing
