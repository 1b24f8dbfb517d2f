#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <millrace/datasets/text/json_records.hpp>
#include <millrace/datasets/text/text_reader.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

/// Reads the text of one file. Plain text is one document, and JSON has one in each record. Throws
/// InputError.
class DocumentReader {
 public:
  DocumentReader(const std::filesystem::path& file, const TextSource& source,
                 std::size_t block_bytes = text_block_bytes);
  DocumentReader(const DocumentReader&) = delete;
  DocumentReader& operator=(const DocumentReader&) = delete;

  bool is_json() const { return records_.has_value(); }
  /// Appends a block of plain text, or a whole document of JSON; either may be empty. False once
  /// all is read.
  bool read(std::string& text);

 private:
  void append_field(std::string& text) const;

  TextReader reader_;
  std::string field_;
  bool dialogues_;
  /// The first block of plain text until it is read, or the last record.
  std::string held_;
  std::optional<JsonRecords> records_;
};

}  // namespace millrace::detail
