#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/text/data_file.hpp>
#include <millrace/datasets/text/json_records.hpp>
#include <millrace/datasets/text/parquet_rows.hpp>
#include <millrace/datasets/text/text_reader.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

/// Reads the text of one file. Plain text is one document; JSON has one in each record, and Parquet
/// in each row. Throws InputError.
class DocumentReader {
 public:
  /// `tokenizer` is as for `document_in`.
  DocumentReader(const DataFile& file, TextSource source,
                 std::size_t block_bytes = text_block_bytes, const TextPlace& from = {},
                 const Tokenizer* tokenizer = nullptr);
  DocumentReader(const DocumentReader&) = delete;
  DocumentReader& operator=(const DocumentReader&) = delete;

  bool is_json() const { return records_.has_value(); }
  bool has_records() const { return records_ || rows_; }
  /// Appends about a block of one document at most, perhaps nothing. False once all is read.
  bool read(std::string& text);
  /// Whether `read` has given all of its last record.
  bool is_between_records() const;
  /// About a block of the next JSON records, for another thread to parse. Empty if only `read` can
  /// go on: with other formats, within or before a long record, and at the end.
  std::vector<JsonRecord> read_short_records();

  /// The place before the last `unread` bytes of text, if reading can go on from there.
  std::optional<TextPlace> place(std::size_t unread);

 private:
  /// Moves `rest_` to the next document, or to the next part of a long one.
  bool refill();
  std::string next_json_text(JsonRecords& records);

  std::filesystem::path path_;
  TextSource source_;
  std::size_t block_bytes_;
  const Tokenizer* tokenizer_;
  std::optional<TextReader> reader_;
  std::optional<JsonRecords> records_;
  std::optional<ParquetRows> rows_;
  /// The first block of plain text until it is read, or the last text from JSON.
  std::string held_;
  /// What is left of the last record's document.
  std::string_view rest_;
  JsonRecord record_;
  /// Whether `record_` is yet to be read.
  bool has_long_record_ = false;
  /// It waits until the records before it are given, as one of those may be its cause.
  std::exception_ptr fault_;
};

}  // namespace millrace::detail
