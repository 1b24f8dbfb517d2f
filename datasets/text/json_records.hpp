#pragma once

#include <cstdint>
#include <functional>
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

/// Which strings are given in parts, so that they have no limit.
struct LongStrings {
  std::size_t least_bytes = 0;
  /// Gets a record up to the opening quote of a string at its top level.
  std::function<bool(const std::string& start)> is_wanted;
};

/// Cuts JSON Lines, or one JSON array, into its records, and holds only one at a time. It finds
/// where each ends, and leaves checking it to a parser.
class JsonRecords {
 public:
  /// `start` is what `reader` has given since `from`.
  JsonRecords(TextReader& reader, std::string start, const TextPlace& from,
              LongStrings long_strings);

  /// False after the last. Python's `NaN` and `Infinity` become `null`. Throws InputError.
  bool next(JsonRecord& into);
  /// Whether that record stops at the opening quote of a long string.
  bool is_in_long_string() const { return is_in_long_string_; }
  /// Its next part, as a JSON string. With the last, `record` is completed as if it were empty.
  JsonRecord next_part(JsonRecord& record);
  /// After the last record.
  TextPlace place();

 private:
  enum class Place : std::uint8_t { start, lines, array, after_array };

  [[noreturn]] void refuse_record(const std::string& problem) const;
  /// Whether `count` more bytes are there to look at.
  bool has(std::size_t count = 1);
  bool skip(std::string_view word);
  bool find_record();
  bool take_some_of_string(std::string& into);
  void take_string(std::string& record, bool may_stop);
  void take_rest(std::string& record, bool may_stop);
  void check_size(const std::string& record) const;

  TextReader& reader_;
  std::string text_;
  std::size_t at_ = 0;
  std::int64_t line_;
  std::int64_t record_line_ = 1;
  Place place_;
  std::int64_t depth_ = 0;
  bool is_escaped_ = false;
  LongStrings long_strings_;
  bool is_in_long_string_ = false;
  /// What has been read of it, and not given.
  std::string long_string_;
};

/// What to add to a message about a file that was wrongly taken for JSON.
inline constexpr const char* or_read_it_as_text =
    "or pass --text-field none to read the file as plain text";

}  // namespace millrace::detail
