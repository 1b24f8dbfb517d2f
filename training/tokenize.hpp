#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/training/command_line.hpp>

namespace millrace {

/// The options of `millrace tokenize`, each named after its flag.
struct TokenizeOptions {
  std::string data;
  std::string to;
  /// As `LanguageOptions::tokenizer`.
  std::string tokenizer = "char";
  TextSourceOptions text;
};

struct TokenizeSummary {
  std::string file;
  std::int64_t tokens = 0;
  /// "char" or "bpe".
  std::string tokenizer;
  std::int64_t vocabulary = 0;
  std::vector<LeftOut> left_out;
};

/// `millrace tokenize`: writes a text's ids and its tokenizer into one file, which `--data` takes.
/// It replaces only another token file.
TokenizeSummary tokenize(const TokenizeOptions& options);

std::string to_json(const TokenizeSummary& summary);
std::string to_text(const TokenizeSummary& summary);

/// For `main`.
Command tokenize_command();

}  // namespace millrace
