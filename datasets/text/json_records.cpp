#include <algorithm>
#include <cstring>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/text/json_records.hpp>

namespace millrace::detail {
namespace {

/// How much of the start of a JSON string has only whole escapes, and whole pairs of surrogates.
std::size_t length_of_whole_escapes(std::string_view text) {
  constexpr std::size_t pair_bytes = 12;
  for (std::size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\', at)) {
    if (at + pair_bytes > text.size()) return at;
    const bool starts_pair = is_one_of(text.substr(at + 1, 3), {"ud8", "ud9", "uda", "udb"});
    at += starts_pair ? pair_bytes : 2;
  }
  return text.size();
}

}  // namespace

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

JsonRecords::JsonRecords(TextReader& reader, std::string start, const TextPlace& from,
                         LongStrings long_strings)
    : reader_(reader),
      text_(std::move(start)),
      line_(from.json_line),
      place_(static_cast<Place>(from.json_state)),
      long_strings_(std::move(long_strings)) {}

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
  refuse_record(
      "the record is over the limit of 64 MiB, apart from its text; save each document as one "
      "string on a line of its own");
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

/// Takes a string's bytes up to the end of the block, or up to its closing quote and returns true.
bool JsonRecords::take_some_of_string(std::string& into) {
  const std::size_t first = at_;
  bool closed = false;
  while (at_ < text_.size() && !closed) {
    if (!is_escaped_) at_ += std::strcspn(&text_[at_], "\"\\\n");
    if (at_ == text_.size()) break;
    const char byte = text_[at_++];
    if (byte == '\n') {
      refuse_record(fmt::format("a JSON string is not closed on its line; repair it, {}",
                                or_read_it_as_text));
    }
    closed = !is_escaped_ && byte == '"';
    is_escaped_ = !is_escaped_ && byte == '\\';
  }
  into.append(text_, first, at_ - first);
  return closed;
}

/// Takes what follows an opening quote.
void JsonRecords::take_string(std::string& record, bool may_stop) {
  const std::size_t start = record.size();
  for (; has() && !take_some_of_string(record); check_size(record)) {
    if (record.size() - start <= long_strings_.least_bytes || !std::exchange(may_stop, false) ||
        !long_strings_.is_wanted(record.substr(0, start))) {
      continue;
    }
    is_in_long_string_ = true;
    long_string_ = record.substr(start);
    record.resize(start);
    return;
  }
}

void JsonRecords::take_rest(std::string& record, bool may_stop) {
  for (; !is_in_long_string_ && has(); check_size(record)) {
    if (skip("NaN") || skip("Infinity") || skip("-Infinity")) {
      record += "null";
      continue;
    }
    const char byte = text_[at_];
    if (depth_ == 0 && !record.empty() && (byte == '\n' || byte == ',' || byte == ']')) break;
    ++at_;
    record += byte;
    if (byte == '\n') ++line_;
    if (byte == '"') take_string(record, may_stop && depth_ <= 1);
    if (byte == '{' || byte == '[') ++depth_;
    if ((byte == '}' || byte == ']') && --depth_ <= 0) break;
  }
}

bool JsonRecords::next(JsonRecord& into) {
  into.text.clear();
  if (!find_record()) return false;
  into.line = record_line_;
  depth_ = 0;
  take_rest(into.text, true);
  return true;
}

JsonRecord JsonRecords::next_part(JsonRecord& record) {
  if (!has()) refuse_record("the file ends within a JSON string; copy it again");
  is_in_long_string_ = !take_some_of_string(long_string_);
  const std::size_t count =
      is_in_long_string_ ? length_of_whole_escapes(long_string_) : long_string_.size() - 1;
  JsonRecord part{'"' + long_string_.substr(0, count) + '"', record_line_};
  long_string_.erase(0, count);
  if (!is_in_long_string_) take_rest(record.text += '"', false);
  return part;
}

}  // namespace millrace::detail
