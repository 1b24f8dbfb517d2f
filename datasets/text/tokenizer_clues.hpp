#pragma once

// Weights and token files need not say which tokenizer they are for. What lies beside them can
// show that it is not the one that would be assumed.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace millrace::detail {

struct AssumedTokenizer {
  std::int64_t size = 0;
  std::string_view fingerprint;

  /// Whether an embedding with so many rows has its tokens, and at most padding to a multiple of a
  /// power of two from 8 to 1,024.
  bool fits(std::int64_t rows) const;
};

inline constexpr AssumedTokenizer openai_gpt2{50257, "0eeb06e4cee5ee13"};

/// What speaks against `assumed` in `folder` or one level below: a file of another tokenizer, or
/// another `vocab_size`. It is a clause for a message, such as "x/meta.pkl has a vocab_size of 65".
std::optional<std::string> clue_against(const AssumedTokenizer& assumed,
                                        const std::filesystem::path& folder);

}  // namespace millrace::detail
