#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/text_pass.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

struct TokenizeCounts {
  std::int64_t tokens = 0;
  /// Records whose text is empty or null.
  std::int64_t empty_records = 0;
};

struct TokenWriterOptions {
  /// From `stamp_of_text`. Work that was interrupted goes on only if it had the same.
  std::string stamp;
  /// A file of the cache stores the stamp, and any other its tokenizer.
  bool is_for_cache = false;
  /// Called before the file appears. If it throws, none does.
  std::function<void(const TokenizeCounts&)> before_commit;
  PassTuning tuning;
};

// Both replace `target` in one step, and go on from where an earlier call for it stopped. They
// throw InputError, WriteError, and what a remote store does.

TokenizeCounts tokenize_files(const TextFiles& files, const TextSource& source,
                              const Tokenizer& tokenizer, const TokenWriterOptions& options,
                              const std::filesystem::path& target);

/// Writes a token file that has no tokens, and the tokenizer of the characters in `files`.
void write_characters(const TextFiles& files, const TextSource& source,
                      const TokenWriterOptions& options, const std::filesystem::path& target);

/// Adds the `count` of such records to `left_out`, unless it is 0.
void leave_out_empty_records(std::int64_t count, std::vector<LeftOut>& left_out);

}  // namespace millrace::detail
