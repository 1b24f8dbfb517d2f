// The same documents give the same tokens, however they are stored.

#include <algorithm>

#include "datasets/text/corpus.hpp"

namespace millrace::testing {
namespace {

TEST_CASE_METHOD(TextRig, "JSON Lines and Parquet give each document and its separator") {
  const Documents documents = made_documents(120);
  const Tokenizer bpe = small_bpe();
  Ids expected;
  std::string text;
  for (const std::string& document : documents) {
    if (document.empty()) continue;
    std::ranges::copy(bpe.encode(document), std::back_inserter(expected));
    expected.push_back(270);
    text += document + (document.ends_with('\n') ? "" : "\n");
  }
  for (const std::string ending : {".jsonl", ".jsonl.gz", ".jsonl.zst", ".parquet"}) {
    const std::filesystem::path shards = folder / ("shards" + ending);
    write_documents(folder / ("one" + ending), documents);
    write_shards(shards, ending, documents);
    for (const auto& path : {folder / ("one" + ending), shards, shards / ("{0..4}" + ending)}) {
      CAPTURE(path);
      const TextData data = open_undivided_text({path}, bpe, 99);
      CHECK((ids_of(data.train) == expected));
      CHECK(data.left_out == std::vector<LeftOut>{{"records", 12, "their text is empty or null"}});
      CHECK((text_of({path}) == text));
    }
  }
}

TEST_CASE_METHOD(TextRig, "no format, shard, block size or thread count changes a token file") {
  const Documents documents = made_documents(90);
  write_documents(folder / "one/train.jsonl", documents);
  write_documents(folder / "one/val.parquet", made_documents(20));
  write_shards(folder / "json/train", ".jsonl.zst", documents);
  write_shards(folder / "json/val", ".jsonl", made_documents(20));
  write_shards(folder / "rows/train", ".parquet", documents);
  write_documents(folder / "rows/val/0.jsonl", made_documents(20));
  const Tokenizer letters = Tokenizer::of_characters("the\n学");
  for (const auto& [tokenizer, dialogues] :
       {std::pair(small_bpe(), false), std::pair(small_bpe(), true), std::pair(letters, false),
        std::pair(bpe_with_marks({{'^'}, {'$'}}), false),
        std::pair(bpe_with_marks({{270}, {}}), false)}) {
    const std::string expected = tokenized({.path = folder / "one", .dialogues = dialogues},
                                           tokenizer, cache / "out", {.threads = 1});
    for (const char* name : {"one", "json", "rows"}) {
      for (const auto& [block, threads] : {std::pair(24U, 7), std::pair(300U, 2)}) {
        CAPTURE(name, dialogues, block, tokenizer.fingerprint());
        CHECK((tokenized({.path = folder / name, .dialogues = dialogues}, tokenizer, cache / "out",
                         {.block_bytes = block, .threads = threads}) == expected));
      }
    }
  }
}

TEST_CASE_METHOD(TextRig, "a long JSON string is read in parts, whatever they cut through") {
  std::string escaped;
  std::string text;
  for (int i = 0; i < 200; ++i) {
    escaped += R"(\ud83d\uDE00\\ud83d\"\n学\u00e9\uD83D\ude00\\)" + std::string(i % 5, ' ');
    text += "😀\\ud83d\"\n学é😀\\" + std::string(i % 5, ' ');
  }
  const std::string quoted = '"' + escaped + '"';
  const TextSource source =
      write("a.jsonl", R"({"html": )" + quoted + R"(, "text": )" + quoted + ", \"n\": [1]}\n" +
                           R"({"text": "a", "more": {"text": )" + quoted + "}, \"b\": " + quoted +
                           "}\n" + quoted);
  const std::string expected =
      tokenized(write("b.jsonl", json_lines({text, "a", text})), small_bpe(), cache / "out");
  for (const std::size_t block : {1, 5, 64}) {
    CHECK((tokenized(source, small_bpe(), cache / "out", {.block_bytes = block}) == expected));
  }

  const auto check = [&](const std::string& rest, const std::string& part) {
    const TextSource bad = write("c.jsonl", "\n{\"text\": \"" + escaped + rest);
    check_refused([&] { tokenized(bad, small_bpe(), cache / "out", {.block_bytes = 64}); },
                  {"line 2", part});
  };
  check("", "ends within a JSON string");
  check(R"(\x"})", "not valid JSON");
  check(R"(", "n": })", "not valid JSON");
  check(R"(", "text": "b"})", "twice");

  // It gives text long before it has seen the record's end.
  const TextSource cut = write("d.jsonl", R"({"text": ")" + escaped);
  detail::DocumentReader reader(cut.path, cut, 64);
  std::string start;
  while (start.size() < text.size() / 2) REQUIRE(reader.read(start));
  CHECK(text.starts_with(start));
}

TEST_CASE_METHOD(TextRig, "plain files are one text for BPE, also next to records") {
  write("a/0.txt", "the");
  write("a/1.txt", "\nthe ");
  write("a/2.jsonl", "");
  write("a/3.jsonl", R"({"text": "\nhe"})");
  const Tokenizer bpe = small_bpe();
  CHECK(ids_of(open_undivided_text({folder / "a"}, bpe, 9).train) ==
        bpe.encode("the\n\nthe \n\nhe<|endoftext|>"));
}

TEST_CASE_METHOD(TextRig, "a list keeps its order, and names give the splits") {
  for (const std::string name : {"train-0", "train-1", "validation-0", "test-0"}) {
    write_documents(folder / "data" / (name + ".parquet"), Documents{name});
  }
  write("README.md", "About this set");
  const Tokenizer bpe = small_bpe();
  const TextData data = open_text({folder.path()}, bpe, {.context = 1});
  CHECK(bpe.decode(ids_of(data.train)) == "train-0<|endoftext|>train-1<|endoftext|>");
  CHECK(bpe.decode(ids_of(data.held_out)) == "validation-0<|endoftext|>");
  CHECK(data.left_out.at(0).what == "data/test-0.parquet");
  CHECK(data.left_out.at(1).what == "README.md");

  const TextSource list{folder / "data/{validation-0,train-1,train-0}.parquet"};
  const TextData listed = open_text(list, bpe, {.context = 1});
  CHECK(bpe.decode(ids_of(listed.train)) == "train-1<|endoftext|>train-0<|endoftext|>");
  CHECK(bpe.decode(ids_of(listed.held_out)) == "validation-0<|endoftext|>");
  check_refused([&] { text_of({folder / "data/train-{0..2}.parquet"}); }, {"train-2.parquet"});

  write("ids/a0.bin", std::string("\1\0\2\0", 4));
  write("ids/a1.bin", std::string("\3\0\4\0", 4));
  CHECK(holds_tokens(folder / "ids/a{1,0}.bin"));
  CHECK(ids_of(open_undivided_text({folder / "ids/a{1,0}.bin"}, bpe, 2).train) == Ids{3, 4, 1, 2});
}

TEST_CASE_METHOD(TextRig, "Parquet's column is the text field, and must hold UTF-8") {
  using Type = ColumnToWrite::Type;
  TextSource source{folder / "rows"};
  write_parquet(source.path,
                {{"body", {"a", "b", "c"}},
                 {"meta.title", {"d", std::nullopt, "e"}},
                 {"bytes", {"f", "g", "h\xe9!"}, Type::binary},
                 {"count", {"1", "2", "3"}, Type::int64},
                 {"messages", {"1", "2", "3"}, Type::list}},
                {.group_rows = {2}});
  const auto read = [&](const char* field) {
    source.text_field = field;
    check_text_field_is_used(source);
    return text_of(source);
  };
  CHECK(read("body") == "a\nb\nc\n");
  CHECK(read("meta.title") == "d\ne\n");
  check_refused([&] { read(""); }, {"no column 'text'", "--text-field 'body' or 'meta.title'"});
  check_refused([&] { read("count"); }, {"'count' does not hold a string"});
  check_refused([&] { read("messages"); }, {"'messages' does not hold a string"});
  check_refused([&] { read("bytes"); }, {"rows: row 2", "UTF-8 at byte 1 (0xe9)"});
  check_refused([&] { read("none"); }, {"is a Parquet file"});
  const std::string whole = read_text(source.path);
  check_refused([&] { text_of(write("cut.parquet", whole.substr(0, whole.size() - 9))); },
                {"cut.parquet"});
}

TEST_CASE_METHOD(TextRig, "Parquet that is a copy of the text, or about it, is left out") {
  write_documents(folder / "both/a.jsonl.gz", Documents{"one"});
  write_documents(folder / "both/a.parquet", Documents{"one"});
  write_documents(folder / "both/b.parquet", Documents{"two"});
  CHECK(text_of({folder / "both"}) == "one\ntwo\n");
  CHECK(open_undivided_text({folder / "both"}, small_bpe(), 2).left_out.at(0).what == "a.parquet");

  const std::string book(1000, 'a');
  write("books/a.txt", book);
  write_parquet(folder / "books/index.parquet", {{"title", {"A"}}});
  CHECK(text_of({folder / "books"}) == book);
  write("books/a.txt", "a");
  check_refused([&] { text_of({folder / "books"}); }, {"index.parquet", "--text-field 'title'"});
}

TEST_CASE_METHOD(TextRig, "the first bad record is the one that is named, on any thread count") {
  const std::string good = json_lines(Documents(200, "a"));
  write("0.jsonl", good);
  write("1.jsonl", good + "{\"text\": 1}\n{\"text\": \"open\n");
  write("2.jsonl", "{}");
  for (const int threads : {1, 6}) {
    const detail::PassTuning tuning{.block_bytes = 4096, .threads = threads};
    check_refused([&] { tokenized({folder.path()}, small_bpe(), cache / "out", tuning); },
                  {"1.jsonl: line 201"});
    CHECK(std::filesystem::is_empty(cache.path()));
  }
}

TEST_CASE_METHOD(TextRig, "tokenizing tells its progress") {
  write_shards(folder.path(), ".jsonl", made_documents(50));
  tokenized({folder.path()}, small_bpe(), cache / "out", {.progress_period = {}});
  CHECK(notices.mention("100% of"));
  CHECK(std::ranges::count(notices.text(), '%') >= 5);
}

TEST_CASE_METHOD(TextRig, "gzip members are joined, and padding after them is no text") {
  const std::string joined = gzipped("one ") + gzipped("") + gzipped("two");
  CHECK(text_of(write("a.gz", joined + std::string(100'000, '\0'))) == "one two");
  check_refused([&] { text_of(write("b.gz", joined + "\x1f\x8b")); }, {"ends early"});
}

}  // namespace
}  // namespace millrace::testing
