#pragma once

#include <cstdint>
#include <string>

#include <millrace/base/atomic_file.hpp>
#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/text_reader.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

struct TokenWriterOptions {
  std::string stamp;
  bool store_tokenizer = false;
  std::size_t block_bytes = text_block_bytes;
};

struct TokenizeCounts {
  std::int64_t tokens = 0;
  /// Records of JSON whose text is empty or null.
  std::int64_t empty_records = 0;
};

/// The tokenizer of the characters in `files`.
Tokenizer characters_in(const TextFiles& files, const TextSource& source);

/// Appends a whole token file to `output`, using all threads.
TokenizeCounts tokenize_files(const TextFiles& files, const TextSource& source,
                              const Tokenizer& tokenizer, const TokenWriterOptions& options,
                              AtomicFile& output);

/// Adds the `count` of such records to `left_out`, unless it is 0.
void leave_out_empty_records(std::int64_t count, std::vector<LeftOut>& left_out);

}  // namespace millrace::detail
