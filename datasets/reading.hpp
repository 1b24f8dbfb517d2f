#pragma once

#include <cstdint>
#include <string>

namespace millrace {

/// The rules by which files become samples. A run keeps those that it began with, so that it
/// resumes and evaluates on the samples that it was trained on.
enum class ReadingRules : std::uint8_t { version_1 = 1, version_2 };

/// How the bytes of a text file become text.
struct TextDecoding {
  /// For a file with no byte order mark; UTF-8 if empty.
  std::string encoding;
  ReadingRules rules = ReadingRules::version_2;
};

/// Files, columns or rows that are in the data and not in the samples.
struct LeftOut {
  /// Such as "column 'Id'" or "test/".
  std::string what;
  std::int64_t count = 1;
  /// Such as "it counts the rows".
  std::string why;

  bool operator==(const LeftOut&) const = default;
};

}  // namespace millrace
