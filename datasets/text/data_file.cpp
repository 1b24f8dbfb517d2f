#include <algorithm>
#include <system_error>

#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/store/file_object.hpp>
#include <millrace/datasets/text/data_file.hpp>
#include <millrace/datasets/text/token_file.hpp>

namespace millrace::detail {

std::string DataFile::head_if_unknown() const {
  if (is_named_as_text(*this) || is_named_as_records(*this) || stored_bytes() == 0) return "";
  if (!remote_) return peek_start(*this, 512);
  if (remote_head_.empty()) remote_head_ = start_of(*remote_, 512);
  return remote_head_;
}

ObjectPtr DataFile::object() const {
  return remote_ ? remote_ : list_files(string(), [](std::string_view) { return true; }).at(0);
}

std::int64_t DataFile::stored_bytes() const {
  if (remote_) return remote_->size();
  std::error_code error;
  const std::uintmax_t size = file_size(*this, error);
  return error ? 0 : static_cast<std::int64_t>(size);
}

InputFile DataFile::open(std::size_t fetch_bytes) const {
  return remote_ ? InputFile(remote_, fetch_bytes) : InputFile(*this);
}

bool DataFile::is_parquet() const {
  return is_parquet_name(native()) || kind_of_file(head_if_unknown()) == "a Parquet file";
}

bool DataFile::holds_tokens() const {
  return remote_ ? starts_as_token_file(head_if_unknown(), *this) : is_token_file(*this);
}

bool is_named_as_text(const std::filesystem::path& file) {
  return has_ending(file, {".txt", ".text", ".md", ".rst", ".jsonl", ".ndjson"});
}

bool is_named_as_records(const std::filesystem::path& file) {
  return is_named_as_json(file) || is_parquet_name(file.native());
}

}  // namespace millrace::detail
