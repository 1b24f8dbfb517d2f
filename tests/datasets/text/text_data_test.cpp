#include <cstdlib>

#include <fmt/format.h>

#include "datasets/text/texts.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using Lines = std::vector<std::string>;

/// Each sample as `ids>targets`, with `^` for the start, `|` for the separator and `_` for padding.
Lines shown(const DatasetPtr& windows, const Tokenizer& tokenizer) {
  const auto show = [&](const Ids& ids, std::int32_t padding) {
    std::string text;
    for (const std::int32_t id : ids) {
      text += id == padding ? "_" : id == 2 ? "^" : id == 3 ? "|" : tokenizer.bytes(id);
    }
    return text;
  };
  Lines lines;
  for (std::int64_t i = 0; windows && i < windows->size(); ++i) {
    const TokenSample sample = token_sample(windows->get(i));
    lines.push_back(show(sample.ids, 0) + '>' + show(sample.targets, -1));
  }
  return lines;
}

std::vector<fs::path> files_under(const fs::path& folder, const std::string& name = "") {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with(name)) files.push_back(entry.path());
  }
  return files;
}

const Tokenizer letters = Tokenizer::of_characters("abcdefghijklmnopqrstuvwxyz \n");

TEST_CASE_METHOD(TextRig, "training has full windows, and the held-out tail has each target once") {
  const TextSource source = write("a.txt", "abcdefghijklmnopqrst");
  for (const TextOptions options : {TextOptions{4, 0.35}, TextOptions{4, 0, 7}}) {
    const TextData data = open_text(source, letters, options);
    CHECK(shown(data.train, letters) == Lines{"abcd>bcde", "efgh>fghi", "ijkl>jklm"});
    CHECK(shown(data.held_out, letters) == Lines{"nopq>opqr", "rs__>st__"});
    CHECK(data.train_tokens == 13);
    CHECK(data.held_out_tokens == 7);
  }
  const TextData all = open_text(source, letters, {.context = 1, .held_out_fraction = 0});
  CHECK(letters.decode(ids_of(all.train)) == "abcdefghijklmnopqrst");
  CHECK(all.held_out == nullptr);
  CHECK(shown(open_text(source, letters, {4, 0.001}).held_out, letters) == Lines{"s___>t___"});
  CHECK(shown(open_undivided_text(write("b", "abc"), letters, 4).train, letters) ==
        Lines{"ab__>bc__"});
}

TEST_CASE_METHOD(TextRig, "too little text is a clear error") {
  const TextSource source = write("a.txt", "abcdefghij");
  CHECK(open_text(source, letters, {9, 0}).train->size() == 1);
  check_refused([&] { open_text(source, letters, {10, 0}); },
                {"a.txt", "shorter than one window", "10 tokens", "needs 11"});
  check_refused([&] { open_text(source, letters, {2, 0, 50}); }, {"0 of them for training"});
  check_refused([&] { open_text(source, letters, {2, 1.0}); }, {"fraction"});
  check_refused([&] { open_text(source, letters, {}); }, {"context"});
  check_refused([&] { text_of(write("empty.txt", "")); }, {"is empty"});
  check_refused([&] { text_of(write("one.txt", "a")); }, {"none to predict"});
  check_refused([&] { text_of({folder / "none"}); }, {"none", "cannot be opened"});
  fs::create_directory(folder / "bare");
  check_refused([&] { text_of({folder / "bare"}); }, {"holds no text"});
}

TEST_CASE_METHOD(TextRig, "conversations are marked, padded, split and held out whole") {
  TextSource source = write("a.txt", "\nab\r\nc\r\n \t\r\n\r\ndefghijklmn\n\nx\n\ny\nz");
  source.dialogues = true;
  const TextData data = open_text(source, letters, {.context = 6, .held_out_tokens = 3});
  CHECK(shown(data.train, letters) ==
        Lines{"^ab|c_>ab|c|_", "^defgh>defghi", "ijklmn>jklmn|", "^x____>x|____"});
  CHECK(shown(data.held_out, letters) == Lines{"^y|z__>y|z|__"});
  CHECK(data.train_tokens == 22);
  CHECK(data.held_out_tokens == 5);
  CHECK(open_text(source, letters, {6, 0}).train->size() == 5);

  write_token_file(source, letters, folder / "a.tokens");
  const TextData again = open_text({folder / "a.tokens"}, letters, {6, 0, 3});
  CHECK(again.dialogues);
  CHECK(shown(again.train, letters) == shown(data.train, letters));

  write("a.txt", "abcdefghij");
  const TextData single = open_text(source, letters, {.context = 4, .held_out_tokens = 3});
  CHECK(shown(single.train, letters) == Lines{"^abc>abcd", "defg>efgh"});
  CHECK(shown(single.held_out, letters) == Lines{"hij_>ij|_"});
}

TEST_CASE_METHOD(TextRig, "every target of every conversation is in one part, once") {
  std::mt19937 random(7);
  for (int i = 0; i < 30; ++i) {
    std::string text;
    std::string expected = "<|start|>";
    for (auto count = 2 + random() % 9; count > 0; --count) {
      const std::string line(1 + random() % 30, static_cast<char>('a' + count));
      text += line + (random() % 2 == 0 ? "\n" : "\n\n");
      expected += line + "<|sep|>";
    }
    const TextData data = open_text({write("a.txt", text).path, "", true}, letters,
                                    {1 + i % 9, static_cast<double>(i % 5) / 10});
    Ids ids = ids_of(data.train);
    const Ids rest = data.held_out ? ids_of(data.held_out) : Ids{0};
    ids.insert(ids.end(), rest.begin() + 1, rest.end());
    REQUIRE(letters.decode(ids) == expected);
  }
}

TEST_CASE_METHOD(TextRig, "the data's own val part is held out, and its test part is left alone") {
  write("wiki.train.txt", "abcdef");
  write("wiki.valid.txt", "xyz");
  write("wiki.test.txt", "qqq");
  const TextData data = open_text({folder.path()}, letters, {.context = 5});
  CHECK(shown(data.train, letters) == Lines{"abcde>bcdef"});
  CHECK(shown(data.held_out, letters) == Lines{"xy___>yz___"});
  CHECK(data.left_out.at(0).what == "wiki.test.txt");
  CHECK(notices.mention("wiki.valid.txt for validation"));
  write_token_file({folder.path()}, letters, cache / "both");
  CHECK(shown(open_text({cache / "both"}, letters, {5}).held_out, letters) == Lines{"xy___>yz___"});
}

TEST_CASE_METHOD(TextRig, "text is tokenized once, and again when anything that counts changes") {
  TextSource source = write("a.txt", "caf\xe9 abc");
  source.encoding = "latin1";
  const auto tokenizes = [&](const Tokenizer& tokenizer) {
    const Notices given;
    open_undivided_text(source, tokenizer, 4);
    return given.mention("Tokenizing");
  };
  CHECK(tokenizes(letters));
  CHECK_FALSE(tokenizes(letters));
  const fs::path cached = files_under(cache.path(), "tokens").at(0);
  fs::resize_file(cached, fs::file_size(cached) - 1);
  CHECK(tokenizes(letters));
  CHECK(tokenizes(small_bpe()));
  CHECK(text_of(source) == "café abc");
  source.encoding = "windows-1251";
  CHECK(text_of(source) == "cafй abc");

  const auto time = fs::last_write_time(source.path);
  const std::size_t count = files_under(cache.path()).size();
  write("a.txt", "caf\xe9 cba");
  fs::last_write_time(source.path, time);
  CHECK(text_of(source) == "cafй cba");
  CHECK(files_under(cache.path()).size() == count);
  CHECK(files_under(folder.path()) == std::vector{source.path});
  open_undivided_text(source, letters, 4);
  CHECK(notices.mention("1 of 8 tokens are unknown"));
}

TEST_CASE_METHOD(TextRig, "processes that start at once share one token file") {
  std::mt19937 random(8);
  const std::string text = random_text(random, 200'000);
  write("a.txt", text);
  const std::string command =
      fmt::format("cd '{}' && for n in 0 1 2 3; do '{}' a.txt >out$n 2>>log & done; wait",
                  folder.path().string(), PRINT_TOKENS);
  REQUIRE(std::system(command.c_str()) == 0);  // NOLINT
  std::string expected;
  for (const std::int32_t id : Tokenizer::of_characters(text).encode(text)) {
    expected += std::to_string(id) + '\n';
  }
  for (const char* name : {"out0", "out1", "out2", "out3"})
    CHECK((read_text(folder / name) == expected));
  const std::string log = read_text(folder / "log");
  CHECK(log.find("Tokenizing") == log.rfind("Tokenizing"));
  CHECK(files_under(cache.path(), ".tokens.partial").empty());
}

}  // namespace
}  // namespace millrace::testing
