// Which files of a folder are read, and as which part.

#include <array>

#include <millrace/datasets/text/data_files.hpp>

#include "datasets/text/texts.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using namespace std::string_literals;

/// As `training files | validation files | files left out`.
std::string parts_found(const TextSource& source) {
  const detail::TextFiles files = detail::find_text_files(source);
  std::string text;
  for (const auto* part : {&files.train, &files.val}) {
    for (const fs::path& file : *part) text += file.lexically_relative(source.path).string() + ' ';
    text += "| ";
  }
  for (const LeftOut& some : files.left_out) text += some.what + ' ';
  return text.substr(0, text.size() - 1);
}

std::string parts_named(const std::vector<std::string>& names,
                        ReadingRules rules = ReadingRules::version_2) {
  const ScratchFolder folder;
  for (const std::string& name : names) {
    write_text(folder / name, name.ends_with(".bin")   ? "\1\0\2\0\3\0"s
                              : name.ends_with(".npy") ? "\x93NUMPY"
                                                       : "words");
  }
  return parts_found({.path = folder.path(), .rules = rules});
}

TEST_CASE_METHOD(TextRig, "a folder is all its text files in order, each on lines of its own") {
  write("B.TXT", "one");
  CHECK(text_of({folder.path()}) == "one");
  write("LICENSE", "two");
  write("a.md", "three");
  write("empty.txt", "");
  write("more/c.txt.gz", gzipped("four"));
  write("more/d.org",
        "\xff\xfe"
        "5\0"s);
  fs::create_directory_symlink(folder.path(), folder / "more/loop");
  CHECK(text_of({folder.path()}) == "one\ntwo\nthree\nfour\n5");
  CHECK(text_of({folder / "more", "", true}) == "<|start|>four<|sep|>5<|sep|>");
  CHECK(open_undivided_text({folder.path(), "", true}, small_bpe(), 64).train->size() == 5);
  CHECK_FALSE(holds_tokens(folder.path()));
}

TEST_CASE_METHOD(TextRig, "no text of a folder is read twice, and missing shards are named") {
  for (const std::vector<std::string>& pair : std::vector<std::vector<std::string>>{
           {"a.jsonl", "a.jsonl.zst"}, {"a.txt", "a (1).txt"}, {"a-0-of-1.txt", "a-0-of-2.txt"}}) {
    check_refused([&] { parts_named(pair); }, {pair[0], pair[1], "remove"});
  }
  CHECK(parts_named({"a.txt", "a.txt.gz"}, ReadingRules::version_1) == "a.txt a.txt.gz | |");
  CHECK(parts_named({"a.md", "a.txt", "b/a.txt"}) == "a.md a.txt b/a.txt | |");
  CHECK(parts_named({"0.jsonl", "1.jsonl.part", "b.part"}) == "0.jsonl b.part | | 1.jsonl.part");

  write("notes/day-1.txt", "one");
  write("notes/day-1 (1).txt", "two");
  write("notes/day-3.txt", "six");
  CHECK(text_of({folder / "notes"}) == "two\none\nsix");
  CHECK(detail::find_text_files({folder / "notes"}).missing_shards.empty());
  write("set/train-0-of-2.jsonl", R"({"text": "one"})");
  const Notices told;
  open_undivided_text({folder / "set"}, small_bpe(), 1);
  CHECK(told.mention("only 1 of the 2 shards such as train-0-of-2.jsonl"));
}

TEST_CASE_METHOD(TextRig, "all that a folder has beside its text is listed") {
  write("a\33.txt", "some words");
  for (const char* name : {".hidden.txt", ".git/x.txt", "a.txt~", "cover.png", "index.csv"}) {
    write(name, "no");
  }
  write("book.pdf", "%PDF-1.7");
  write("model.bin", "\1\0"s);
  write("program", "\177ELF\2\1");
  std::vector<std::pair<std::string, std::int64_t>> listed;
  for (const LeftOut& some : open_text({folder.path()}, small_bpe(), {2}).left_out) {
    listed.emplace_back(some.what, some.count);
  }
  CHECK(listed == decltype(listed){{"model.bin", 1},
                                   {"index.csv", 1},
                                   {"book.pdf", 1},
                                   {"program", 1},
                                   {"cover.png", 1},
                                   {".git, .hidden.txt, a.txt~", 3}});
  CHECK(notices.mention("Reading a\\x1B.txt in"));
  CHECK(text_of({folder.path()}) == "some words");
  CHECK(text_of({.path = folder.path(), .text_field = "none"}) == "some words\nno");
}

TEST_CASE_METHOD(TextRig, "a note does not pass for the data that lies beside it") {
  write("hub/README.md", "About this set");
  write("hub/data/train.parquet", "PAR1\x15\0"s);
  check_refused([&] { text_of({folder / "hub"}); }, {"data/train.parquet", "ends early"});
  write("shards/notes.txt", "hm");
  write("shards/0.bin", std::string(100, '\1'));
  check_refused([&] { text_of({folder / "shards"}); }, {"0.bin", "--data"});
  CHECK(parts_named({"README.md", "0.bin", "1.bin", "run.py"}) ==
        "0.bin 1.bin | | README.md, run.py");
  CHECK(parts_named({"README.md", "a.jsonl", "dataset_info.json"}) ==
        "a.jsonl | | dataset_info.json, README.md");
  CHECK(parts_named({"README.md", "train.txt"}) == "train.txt | | README.md");
  CHECK(parts_named({"README.md"}) == "README.md | |");
}

TEST_CASE("a word in a title picks no part") {
  CHECK(parts_named({"night_train.txt", "the_driving_test.txt", "val_di_sole.txt"}) ==
        "night_train.txt the_driving_test.txt val_di_sole.txt | |");
  CHECK(parts_named({"apples.txt", "the-test.txt", "the-train.txt"}) ==
        "apples.txt the-test.txt the-train.txt | |");
  CHECK(parts_named({"The Train.txt", "The Val.txt"}) == "The Train.txt The Val.txt | |");
  CHECK(parts_named({"train.txt", "val_di_sole.txt"}) == "train.txt val_di_sole.txt | |");
  CHECK(parts_named({"apples.txt", "test.txt"}) == "apples.txt test.txt | |");
  CHECK(parts_named({"a.md", "notes/dev/b.md"}) == "a.md notes/dev/b.md | |");
  for (const std::vector<std::string>& titles : std::vector<std::vector<std::string>>{
           {"NightTrain.txt", "TheDrivingTest.txt", "ValDiSole.txt"},
           {"Night Test.txt", "Night Train.txt", "emma.txt"},
           {"apples.txt", "driving_test.txt", "night_train.txt", "val_kilmer.txt"},
           {"a.md", "b.md", "data_validation.md", "model_training.md"},
           {"Mill.java", "MillTest.java", "testament.txt", "trainer.txt"}}) {
    std::string all;
    for (const std::string& title : titles) all += title + ' ';
    CHECK(parts_named(titles) == all + "| |");
  }
}

TEST_CASE("files and folders that are named for parts are those parts") {
  CHECK(parts_named({"train.txt", "dev.txt", "test.txt"}) == "train.txt | dev.txt | test.txt");
  CHECK(parts_named({"corpus.txt", "Valid.txt"}) == "corpus.txt | Valid.txt |");
  CHECK(parts_named({"news.train", "news.dev", "extra.txt"}) ==
        "extra.txt news.train | news.dev |");
  CHECK(parts_named({"a_train.txt", "a_test.txt"}) == "a_train.txt | | a_test.txt");
  CHECK(parts_named({"train/the_test.txt", "val/night_train.txt", "test/c.txt"}) ==
        "train/the_test.txt | val/night_train.txt | test/c.txt");
  CHECK(parts_named({"c4-train.01-of-64.json.gz", "c4-validation.00-of-08.json.gz"}) ==
        "c4-train.01-of-64.json.gz | c4-validation.00-of-08.json.gz |");
  CHECK(parts_named({"data/train-00-a09b7.jsonl", "data/dev-00-869c8f.jsonl"}) ==
        "data/train-00-a09b7.jsonl | data/dev-00-869c8f.jsonl |");
  CHECK(parts_named({"web_train.bin", "pile_dev.bin", "input.txt"}) ==
        "web_train.bin | pile_dev.bin | input.txt");
  CHECK(parts_named({"val.txt"}) == "val.txt | |");
  CHECK(parts_named({"test/train.txt"}) == "test/train.txt | |");
}

TEST_CASE("the word for a part may be joined to another, or qualified") {
  for (const auto& [train, val, test] : std::vector<std::array<std::string, 3>>{
           {"train.txt", "valid_small.txt", "test_clean.txt"},
           {"trainset.txt", "valset.txt", "testset.txt"},
           {"train_big.txt", "val_small.txt", "test.txt"},
           {"WikiTrain.txt", "WikiValid.txt", "WikiTest.txt"},
           {"Training Set.txt", "DevData.txt", "test (1).txt"},
           {"train_data/train.txt", "train_data/val.txt", "train_data/test.txt"}}) {
    CHECK(parts_named({train, val, test}) == train + " | " + val + " | " + test);
  }
}

TEST_CASE("a name that may be a part or a title is refused") {
  for (const std::vector<std::string>& names : std::vector<std::vector<std::string>>{
           {"valid_news.txt", "train.txt", "a.txt", "b.txt"},
           {"test_news/a.txt", "train/a.txt", "val/a.txt"},
           {"test_news.txt", "corpus.txt", "val.txt"},
           {"Tales-valid.txt", "TalesV2-GPT4-train.txt", "prepare.py"},
           {"test_news.txt", "train_web.txt", "prepare.py"},
           {"news_test.txt", "web_train.txt"},
           {"wiki valid.txt", "wiki train.txt"},
           {"input_val.txt", "input.txt"}}) {
    check_refused([&] { parts_named(names); }, {names[0], "--val-data"});
  }
}

TEST_CASE("arrays beside token ids are left out or refused") {
  CHECK(parts_named({"input_ids.npy", "attention_mask.npy", "labels.npy", "tokenTypeIds.npy"}) ==
        "input_ids.npy | | attention_mask.npy, labels.npy, tokenTypeIds.npy");
  CHECK(parts_named({"train.bin", "train_offsets.bin", "val.bin", "val_lens.bin"}) ==
        "train.bin | val.bin | train_offsets.bin, val_lens.bin");
  CHECK(parts_named({"ids/0.npy", "ids/1.npy", "masks/0.npy"}) ==
        "ids/0.npy ids/1.npy | | masks/0.npy");
  CHECK(parts_named({"length_512.bin", "length_512_mask.bin"}) ==
        "length_512.bin | | length_512_mask.bin");
  check_refused([] { parts_named({"ids.npy", "attn.npy"}); }, {"attn.npy, ids.npy", "--data"});
  check_refused([] { parts_named({"labels.npy", "mask.npy"}); }, {"not named as token ids"});
}

TEST_CASE("a run of version 1 keeps its choice of files") {
  constexpr auto old = ReadingRules::version_1;
  CHECK(parts_named({"night_train.txt", "the_driving_test.txt", "val_di_sole.txt"}, old) ==
        "night_train.txt | val_di_sole.txt | the_driving_test.txt");
  CHECK(parts_named({"LICENSE.txt", "one.md"}, old) == "LICENSE.txt | | one.md");
  CHECK(parts_named({"train.txt", "dev.txt", "test.txt"}, old) == "dev.txt train.txt | | test.txt");
  CHECK(parts_named({"a.bin", "notes.md"}, old) == "a.bin | | notes.md");
}

}  // namespace
}  // namespace millrace::testing
