#include <format>
#include <span>
#include <utility>

#include <nlohmann/json.hpp>

#include <millrace/datasets/io/text.hpp>
#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/documents.hpp>

namespace millrace::detail {
namespace {

/// The parser's reason, without its code, its place in the record and the bytes that it read.
std::string json_fault(const std::string& message) {
  const std::size_t dash = message.find(" - ");
  const std::size_t first = dash != std::string::npos ? dash + 3 : message.find("] ") + 2;
  return message.substr(first, message.find("; last read") - first);
}

std::string fields_of_record(const nlohmann::json& record) {
  std::string names;
  std::size_t count = 0;
  for (auto field = record.begin(); field != record.end() && ++count <= 50; ++field) {
    names += (names.empty() ? "only " : ", ") + excerpt(field.key());
  }
  return names.empty() ? "nor any other" : count > 50 ? names + " and more" : names;
}

}  // namespace

DocumentReader::DocumentReader(const std::filesystem::path& file, const TextSource& source,
                               std::size_t block_bytes)
    : reader_(file, {source.encoding, source.rules}, block_bytes),
      field_(source.text_field.empty() ? "text" : source.text_field) {
  if (source.reads_all_as_plain_text()) return;
  if (is_named_as_table(file)) {
    refuse(file, std::format("is a table; save its column of text as JSON Lines, {}",
                             or_read_it_as_text));
  }
  reader_.read(held_);
  if (is_named_as_json(file) || starts_as_json(held_)) records_.emplace(reader_, std::move(held_));
}

bool DocumentReader::read(std::string& text) {
  if (records_) {
    if (!records_->next(held_)) return false;
    append_field(text);
    return true;
  }
  if (held_.empty()) return reader_.read(text);
  text += std::exchange(held_, {});
  return true;
}

void DocumentReader::append_field(std::string& text) const {
  nlohmann::json record;
  try {
    // For a string, the linker would keep the parser that unoptimised sources instantiate.
    const std::span<const char> bytes(held_);
    record = nlohmann::json::parse(bytes.begin(), bytes.end());
  } catch (const nlohmann::json::exception& error) {
    records_->refuse_record(std::format("is not valid JSON ({}); repair it, {}",
                                        json_fault(error.what()), or_read_it_as_text));
  }
  const nlohmann::json* value = &record;
  if (record.is_object()) {
    const auto found = record.find(field_);
    if (found == record.end()) {
      records_->refuse_record(std::format(
          "the record has no field {}, {}; name the one with the text with --text-field",
          excerpt(field_), fields_of_record(record)));
    }
    value = &*found;
  }
  if (value->is_string()) {
    text += value->get_ref<const std::string&>();
  } else if (!value->is_null()) {
    records_->refuse_record(std::format(
        "{} is a JSON {}; save each document as a string in a field, and name that with "
        "--text-field",
        record.is_object() ? "the field " + excerpt(field_) : "the record", value->type_name()));
  }
}

}  // namespace millrace::detail
