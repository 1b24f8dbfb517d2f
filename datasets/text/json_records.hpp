#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <millrace/datasets/text/text_reader.hpp>

namespace millrace::detail {

/// Whether `text` starts as a JSON object does, or an array of them.
bool starts_as_json(std::string_view text);

struct JsonRecord {
  std::string text;
  /// The line that it starts on.
  std::int64_t line = 0;
};

/// Cuts JSON Lines, or one JSON array, into its records, and holds only one at a time. It finds
/// where each ends, and leaves checking it to a parser.
class JsonRecords {
 public:
  /// `start` is what `reader` has given since `from`.
  JsonRecords(TextReader& reader, std::string start, const TextPlace& from);

  /// False after the last. Python's `NaN` and `Infinity` become `null`. Throws InputError.
  bool next(JsonRecord& into);
  /// After the last record.
  TextPlace place();

 private:
  enum class Place : std::uint8_t { start, lines, array, after_array };

  [[noreturn]] void refuse_record(const std::string& problem) const;
  /// Whether `count` more bytes are there to look at.
  bool has(std::size_t count = 1);
  bool skip(std::string_view word);
  bool find_record();
  void take_string(std::string& record);
  void check_size(const std::string& record) const;

  TextReader& reader_;
  std::string text_;
  std::size_t at_ = 0;
  std::int64_t line_;
  std::int64_t record_line_ = 1;
  Place place_;
};

/// What to add to a message about a file that was wrongly taken for JSON.
inline constexpr const char* or_read_it_as_text =
    "or pass --text-field none to read the file as plain text";

}  // namespace millrace::detail
