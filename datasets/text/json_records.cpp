#include <algorithm>
#include <cstring>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/text/json_records.hpp>

namespace millrace::detail {

bool starts_as_json(std::string_view text) {
  const auto take = [&](char mark) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
    if (!text.starts_with(mark)) return false;
    text.remove_prefix(1);
    return true;
  };
  take('[');
  if (!take('{') || !take('"')) return false;
  text.remove_prefix(std::min(text.find_first_of("\"\n"), text.size()));
  return take('"') && take(':');
}

JsonRecords::JsonRecords(TextReader& reader, std::string start, const TextPlace& from)
    : reader_(reader),
      text_(std::move(start)),
      line_(from.json_line),
      place_(static_cast<Place>(from.json_state)) {}

TextPlace JsonRecords::place() {
  TextPlace place = reader_.place(text_.size() - at_);
  place.json_line = line_;
  place.json_state = static_cast<std::uint8_t>(place_);
  return place;
}

void JsonRecords::refuse_record(const std::string& problem) const {
  refuse(reader_.path(), "line {}: {}", record_line_, problem);
}

bool JsonRecords::has(std::size_t count) {
  while (text_.size() - at_ < count) {
    text_.erase(0, std::exchange(at_, 0));
    if (!reader_.read(text_)) return false;
  }
  return true;
}

bool JsonRecords::skip(std::string_view word) {
  if (text_[at_] != word[0] || !has(word.size()) || text_.compare(at_, word.size(), word) != 0) {
    return false;
  }
  at_ += word.size();
  return true;
}

void JsonRecords::check_size(const std::string& record) const {
  if (record.size() <= std::size_t{64} << 20U) return;
  refuse_record("the record is over the limit of 64 MiB; save each document on a line of its own");
}

bool JsonRecords::find_record() {
  while (has()) {
    record_line_ = line_;
    if (static_cast<unsigned char>(text_[at_]) <= ' ') {
      line_ += text_[at_++] == '\n' ? 1 : 0;
    } else if (place_ == Place::start && skip("[")) {
      place_ = Place::array;
    } else if (place_ == Place::array && skip("]")) {
      place_ = Place::after_array;
    } else if (place_ == Place::after_array) {
      refuse_record(fmt::format("more follows the JSON array; save each document as an object, {}",
                                or_read_it_as_text));
    } else if (!skip(",") && !skip(byte_order_mark)) {  // Joined files keep their byte order marks.
      if (place_ == Place::start) place_ = Place::lines;
      return true;
    }
  }
  if (place_ == Place::array) refuse_record("the JSON array has no end; copy the file again");
  return false;
}

/// Takes what follows an opening quote, up to the closing one.
void JsonRecords::take_string(std::string& record) {
  for (bool escaped = false; has(); check_size(record)) {
    const std::size_t first = at_;
    bool closed = false;
    while (at_ < text_.size() && !closed) {
      if (!escaped) at_ += std::strcspn(&text_[at_], "\"\\\n");
      if (at_ == text_.size()) break;
      const char byte = text_[at_++];
      if (byte == '\n') {
        refuse_record(fmt::format("a JSON string is not closed on its line; repair it, {}",
                                  or_read_it_as_text));
      }
      closed = !escaped && byte == '"';
      escaped = !escaped && byte == '\\';
    }
    record.append(text_, first, at_ - first);
    if (closed) return;
  }
}

bool JsonRecords::next(JsonRecord& into) {
  std::string& record = into.text;
  record.clear();
  if (!find_record()) return false;
  into.line = record_line_;
  for (std::int64_t depth = 0; has(); check_size(record)) {
    if (skip("NaN") || skip("Infinity") || skip("-Infinity")) {
      record += "null";
      continue;
    }
    const char byte = text_[at_];
    if (depth == 0 && !record.empty() && (byte == '\n' || byte == ',' || byte == ']')) break;
    ++at_;
    record += byte;
    if (byte == '\n') ++line_;
    if (byte == '"') take_string(record);
    if (byte == '{' || byte == '[') ++depth;
    if ((byte == '}' || byte == ']') && --depth <= 0) break;
  }
  return true;
}

}  // namespace millrace::detail
