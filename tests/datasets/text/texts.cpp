#include "datasets/text/texts.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <millrace/datasets/text/tokenizer_state.hpp>

#include "datasets/archive_writer.hpp"

namespace millrace::testing {
namespace {

/// As GPT-2 spells a byte, for JSON.
std::string escaped_byte(int byte) {
  int code = byte;
  if (byte <= 32) code = 256 + byte;
  if (byte >= 127 && byte <= 160) code = 162 + byte;
  if (byte == 173) code = 323;
  return fmt::format("\\u{:04x}", code);
}

}  // namespace

const std::vector<std::pair<std::string, std::string>> small_merges{
    {"h", "e"}, {"Ġ", "t"},  {"Ġt", "he"}, {"a", "a"}, {"aa", "aa"}, {"Ġ", "Ġ"}, {"'", "s"},
    {"l", "l"}, {"'", "ll"}, {"Ċ", "Ċ"},   {"#", "#"}, {"e", "Ġ"},   {"Ġ", "Ċ"}, {"t", "h"}};

TextSource TextRig::write(const std::string& name, std::string_view bytes) const {
  write_text(folder / name, bytes);
  return {.path = folder / name};
}

void write_small_bpe(const std::filesystem::path& folder) {
  std::string names = "{";
  std::string merges = "#version: 0.2\n";
  int id = 0;
  for (; id < 256; ++id) names += fmt::format(R"("{}": {}, )", escaped_byte(id), id);
  for (const auto& [left, right] : small_merges) {
    names += fmt::format(R"("{}{}": {}, )", left, right, id++);
    merges += left + ' ' + right + '\n';
  }
  write_text(folder / "vocab.json", names + fmt::format(R"("<|endoftext|>": {}}})", id));
  write_text(folder / "merges.txt", merges);
}

Tokenizer small_bpe() {
  const ScratchFolder folder;
  write_small_bpe(folder.path());
  return Tokenizer::load(folder.path());
}

Tokenizer bpe_with_marks(DocumentMarks marks) {
  detail::Vocabulary vocabulary = small_bpe().state().vocabulary;
  vocabulary.marks = std::move(marks);
  return detail::make_tokenizer(std::move(vocabulary));
}

std::string compressed_by(const char* filter, const std::string& bytes) {
  return archive_of({{"data", bytes}}, "raw", filter);
}

std::string json_lines(const std::vector<std::string>& documents) {
  std::string lines;
  for (const std::string& document : documents) {
    lines += R"({"n": NaN, "text": ")";
    for (const char byte : document) {
      const bool is_plain = static_cast<unsigned char>(byte) >= ' ' && byte != '"' && byte != '\\';
      lines += is_plain ? std::string(1, byte) : fmt::format("\\u{:04x}", int{byte});
    }
    lines += "\"}\n";
  }
  return lines;
}

std::string random_text(std::mt19937& random, int parts) {
  static const std::vector<std::string> all{
      "the", " ",  " ",  "  ", "\n",      "\n",           "\n\n", "\t",     "aaa", "'s",
      "'ll", "'",  "l",  "42", ",",       "##",           "é",    "\u3000", "学",  "。",
      "😀",  "<|", "|>", "\"", "<|sep|>", "<|endoftext|>"};
  std::string text;
  for (int i = 0; i < parts; ++i) text += all[random() % all.size()];
  return text;
}

std::string mutated(std::string bytes, std::mt19937& random) {
  for (auto count = 1 + random() % 3; count > 0 && !bytes.empty(); --count) {
    const std::size_t at = random() % bytes.size();
    const auto byte =
        static_cast<char>(random() % 2 == 0 ? random() : bytes[random() % bytes.size()]);
    const auto kind = random() % 8;
    if (kind == 0) bytes.resize(at);
    if (kind == 1) bytes.erase(at, 1 + random() % 8);
    if (kind == 2) bytes.insert(at, 1, byte);
    if (kind > 2) bytes[at] = byte;
  }
  return bytes;
}

Ids ids_of(const DatasetPtr& windows) {
  Ids ids{token_sample(windows->get(0)).ids[0]};
  for (std::int64_t i = 0; i < windows->size(); ++i) {
    const Ids targets = token_sample(windows->get(i)).targets;
    ids.insert(ids.end(), targets.begin(), std::ranges::find(targets, -1));
  }
  return ids;
}

std::string decoded_by(const Tokenizer& tokenizer, const TextSource& source) {
  return tokenizer.decode(ids_of(open_undivided_text(source, tokenizer, 64).train));
}

std::string text_of(const TextSource& source) {
  const Tokenizer tokenizer = tokenizer_of(source).value();
  return tokenizer.decode(ids_of(open_undivided_text(source, tokenizer, 64).train));
}

}  // namespace millrace::testing
