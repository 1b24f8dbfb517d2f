#pragma once

// Where reading can go on after an interruption. These are stored as they lie in memory, so they
// have no padding.

#include <cstdint>

namespace millrace::detail {

/// The state of a `TextReader` between two blocks of a file that it can seek in.
struct BlockStart {
  std::int64_t byte = 0;
  std::int64_t line = 1;
  /// The bytes of text before it.
  std::int64_t given = 0;
  std::int64_t after_return = 0;
};

struct TextPlace {
  /// In `TextFiles::all`.
  std::int64_t file = 0;
  /// The bytes of text before it in that file, or in Parquet the rows.
  std::int64_t offset = 0;
  /// About how much of the stored file that is.
  std::int64_t stored_bytes = 0;
  /// At or before `offset`.
  BlockStart block;
  std::int64_t json_line = 1;
  std::uint16_t json_state = 0;
  std::uint16_t in_document = 0;
  std::uint16_t in_line = 0;
  std::uint16_t carries_on = 0;
};

}  // namespace millrace::detail
