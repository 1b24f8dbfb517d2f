#include <algorithm>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/text/documents.hpp>
#include <millrace/datasets/text/json_document.hpp>

namespace millrace::detail {
namespace {

/// With the default block, the 8 MiB that suit object stores.
constexpr std::size_t blocks_in_fetch = 32;
constexpr std::size_t blocks_in_long_record = 4;

}  // namespace

DocumentReader::DocumentReader(const DataFile& file, TextSource source, std::size_t block_bytes,
                               const TextPlace& from, const Tokenizer* tokenizer)
    : path_(file), source_(std::move(source)), block_bytes_(block_bytes), tokenizer_(tokenizer) {
  const bool is_raw = source_.reads_all_as_plain_text();
  if (!is_raw && file.is_parquet()) {
    rows_.emplace(file.object(), source_.field(), from);
    return;
  }
  TextReader& reader = reader_.emplace(file.open(blocks_in_fetch * block_bytes),
                                       TextDecoding{source_.encoding, source_.rules}, block_bytes);
  if (!is_raw && is_named_as_table(file)) {
    refuse(file, "is a table; save its column of text as JSON Lines, {}", or_read_it_as_text);
  }
  reader.read(held_);
  const bool is_json = !is_raw && (is_named_as_json(file) || starts_as_json(held_));
  reader.skip_to(from, held_);
  if (!is_json) return;
  const auto is_document = [this](const std::string& start) {
    return opens_document(start, source_);
  };
  records_.emplace(reader, std::exchange(held_, {}), from,
                   LongStrings{blocks_in_long_record * block_bytes, is_document});
}

bool DocumentReader::is_between_records() const {
  if (records_ && (has_long_record_ || records_->is_in_long_string())) return false;
  return has_records() && rest_.empty();
}

bool DocumentReader::read(std::string& text) {
  if (reader_ && !records_) {
    if (held_.empty()) return reader_->read(text);
    text += std::exchange(held_, {});
    return true;
  }
  if (rest_.empty() && !refill()) return false;
  std::size_t count = std::min(rest_.size(), block_bytes_);
  while (count < rest_.size() && continues_character(rest_[count])) ++count;
  text += rest_.substr(0, count);
  rest_.remove_prefix(count);
  if (rest_.empty()) std::string().swap(held_);
  return true;
}

bool DocumentReader::refill() {
  if (rows_) {
    const std::optional<std::string_view> row = rows_->next();
    rest_ = row.value_or("");
    return row.has_value();
  }
  if (!records_) return false;
  const bool has_record = std::exchange(has_long_record_, false) || records_->is_in_long_string();
  if (!has_record && !records_->next(record_)) return false;
  held_ = next_json_text(*records_);
  rest_ = held_;
  return true;
}

std::string DocumentReader::next_json_text(JsonRecords& records) {
  if (!records.is_in_long_string()) {
    return document_in(std::exchange(record_, {}), path_, source_, tokenizer_);
  }
  std::string text = document_in(records.next_part(record_), path_, source_);
  if (!records.is_in_long_string() && !document_in(record_, path_, source_).empty()) {
    refuse(path_, "line {}: the record has the field {} twice; keep one", record_.line,
           excerpt(source_.field()));
  }
  return text;
}

std::vector<JsonRecord> DocumentReader::read_short_records() {
  if (fault_) std::rethrow_exception(fault_);
  std::vector<JsonRecord> records;
  if (!records_ || !is_between_records()) return records;
  try {
    for (std::size_t bytes = 0; bytes < block_bytes_ && records_->next(record_);) {
      has_long_record_ = records_->is_in_long_string() ||
                         record_.text.size() > blocks_in_long_record * block_bytes_;
      if (has_long_record_) break;
      bytes += record_.text.size() + sizeof record_;
      records.push_back(record_);
    }
  } catch (...) {
    if (records.empty()) throw;
    fault_ = std::current_exception();
  }
  return records;
}

std::optional<TextPlace> DocumentReader::place(std::size_t unread) {
  if (reader_ && !records_) {
    if (!held_.empty() || std::cmp_greater(unread, reader_->given())) return std::nullopt;
    return reader_->place(unread);
  }
  if (unread > 0 || !is_between_records() || fault_) return std::nullopt;
  if (rows_) return rows_->place();
  return records_ ? std::optional(records_->place()) : std::nullopt;
}

}  // namespace millrace::detail
