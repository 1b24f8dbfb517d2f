#pragma once

#include <cstdint>
#include <optional>

#include <millrace/datasets/text/token_stream.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

struct OpenTokens {
  TokenStream stream;
  /// The tokens from here on are the data's own val part.
  std::int64_t train_size = 0;
  bool dialogues = false;
  std::vector<LeftOut> left_out;
};

/// The tokens of text or of token files. Throws InputError.
OpenTokens open_tokens(const TextSource& source, const Tokenizer& tokenizer);

/// The tokenizer that is stored in `file` or beside it.
std::optional<Tokenizer> stored_tokenizer(const TokenFile& file);

}  // namespace millrace::detail
