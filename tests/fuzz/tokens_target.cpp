// Token files of Millrace, nanoGPT, llm.c and NumPy, the tokenizer that ours store, and the JSON
// Lines that tokens are made from.

#include <algorithm>
#include <cstring>
#include <memory>

#include <millrace/datasets/text/documents.hpp>
#include <millrace/datasets/text/windows.hpp>
#include <millrace/datasets/tokenizer.hpp>

#include "fuzz/target.hpp"

namespace millrace::fuzz {
namespace {

void read_windows(std::string_view bytes, int context) {
  constexpr std::int32_t vocabulary = 50257;
  const auto file = std::make_shared<const detail::TokenFile>(as_file("input.bin", bytes));
  if (const std::string text = file->tokenizer_text(); !text.empty()) {
    Tokenizer::from_text(text, file->path());
  }
  detail::TokenStream stream(vocabulary);
  stream.add(file, 0, file->train_size());
  stream.add(file, file->train_size(), file->size());
  if (file->train_size() == 0) return;
  const detail::TokenWindows windows(
      stream, file->dialogues() ? stream.conversation_starts() : std::vector<std::int64_t>{0},
      context, 0);
  std::vector<std::int32_t> ids(std::size_t{2} * context);
  for (std::int64_t i = 0; i < windows.size(); ++i) {
    std::memcpy(ids.data(), windows.get(i).bytes.data(), ids.size() * sizeof ids[0]);
    expect(std::ranges::min(ids) >= -1 && std::ranges::max(ids) < vocabulary, "ids are in range");
  }
}

/// The tokenizer is the first line, and the rest is text for it.
void use_tokenizer(std::string_view bytes) {
  const std::string_view json = bytes.substr(0, bytes.find('\n'));
  const Tokenizer tokenizer = Tokenizer::from_text(json, "input");
  expect(takes([&] {
           expect(Tokenizer::from_text(tokenizer.to_text(), "input").fingerprint() ==
                      tokenizer.fingerprint(),
                  "a tokenizer is the same once it is stored");
         }),
         "a stored tokenizer is read again");
  const auto ids = tokenizer.encode(bytes.substr(json.size()));
  expect(takes([&] { tokenizer.decode(ids); }), "a tokenizer knows the ids that it gives");
}

bool parse_tokens(unsigned mode, std::string_view bytes) {
  if (mode % 4 < 2) read_windows(bytes, 4 + static_cast<int>(mode / 4));
  if (mode % 4 == 2) use_tokenizer(bytes);
  if (mode % 4 == 3) {
    detail::DocumentReader reader(as_file("input.jsonl", bytes), {.dialogues = mode >= 128},
                                  16 + (mode / 4 % 32));
    std::string text;
    while (reader.read(text)) text.clear();
  }
  return true;
}

std::string ids_seed(int width) {
  std::string bytes;
  for (const int id : {1, 2, 3, 4, 5, 200}) bytes += little_endian(id, width);
  return bytes;
}

std::string own_seed(int width, const std::string& tokenizer) {
  return std::string(detail::token_file_magic) + little_endian(detail::token_file_version, 4) +
         little_endian(width, 2) + little_endian(1, 2) + std::string(32, '0') +
         little_endian(tokenizer.size(), 8) + tokenizer + ids_seed(width) + little_endian(0, 8) +
         little_endian(3, 8) + little_endian(6, 8) + little_endian(4, 8) + little_endian(0, 8) +
         little_endian(2, 8);
}

std::string npy_seed(const std::string& type, const std::string& shape) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }\n";
  return "\x93NUMPY" + little_endian(1, 2) + little_endian(header.size(), 2) + header +
         ids_seed(type[2] - '0');
}

/// GPT-2's kind needs a name for each byte.
std::string bpe_seed() {
  std::string names;
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int code = is_printable ? byte : spare++;
    names += code == '"' || code == '\\' ? "\"\\" : "\"";
    if (code >= 0x80) names += static_cast<char>(0xc0 + (code / 64));
    names += static_cast<char>(code >= 0x80 ? 0x80 + (code % 64) : code);
    names += "\":" + std::to_string(byte) + ',';
  }
  return R"({"pre_tokenizer":{"type":"ByteLevel"},"added_tokens":[{"id":258,"content":"<s>"}],)"
         R"("post_processor":{"type":"RobertaProcessing","cls":["<s>",258],"sep":["<s>",258]},)"
         R"("model":{"merges":["t h",["th","e"]],"vocab":{)" +
         names + R"("th":256,"the":257}}})";
}

Inputs token_seeds() {
  const std::string characters = Tokenizer::of_characters("ab\u5b66").to_text();
  std::string llmc = little_endian(20240520, 4) + little_endian(1, 4) + little_endian(6, 4);
  llmc.resize(1024);
  return {
      with_mode(0, own_seed(2, "")),
      with_mode(0, own_seed(4, R"({"model":{"vocab":{"a":0}}})")),
      with_mode(0, ids_seed(2)),
      with_mode(0, llmc + ids_seed(2)),
      with_mode(0, npy_seed("|u1", "(6,)")),
      with_mode(0, npy_seed("<i8", "(2L, 3L)")),
      with_mode(2, characters + "\nab<|sep|>\u5b66?"),
      with_mode(2, bpe_seed() + "\nthe <s>it's  42\u5b66"),
      with_mode(3, R"({"text":"a\n\u00e9","n":NaN})"
                   "\r\n"
                   R"({"text":null})"),
      with_mode(131, R"([{"text":[{"role":"user","content":"a"},{"from":"x","value":"b"}]},"c"])")};
}

}  // namespace

const Target tokens{"tokens", parse_tokens, token_seeds};

}  // namespace millrace::fuzz
