#include <algorithm>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/text/text_reader.hpp>

namespace millrace::detail {

std::string_view kind_other_than_text(std::string_view head) {
  const std::string_view kind = kind_of_file(head);
  // Ordinary words can look like a signature, as "mustard" does like tar's.
  const bool is_binary = head.find('\0') != std::string_view::npos || !starts_as_utf8(head);
  const bool is_other = is_binary ? !kind.starts_with("a web page")
                                  : is_one_of(kind, {"a Git LFS pointer", "a PDF document"});
  return is_other ? kind : "";
}

TextReader::TextReader(InputFile input, const TextDecoding& decoding, std::size_t block_bytes)
    : input_(std::move(input)),
      block_bytes_(block_bytes),
      raw_(input_.head()),
      decoder_(start(decoding)) {}

FileDecoder TextReader::start(const TextDecoding& decoding) {
  const std::string_view head = input_.head();
  if (const std::string_view kind = kind_other_than_text(head); !kind.empty()) {
    refuse(input_.path(), "is {}; name a file of plain text, JSON Lines or Parquet", kind);
  }
  fill();
  std::string encoding = decoding.encoding;
  if (decoding.rules == ReadingRules::version_1) {
    // Such runs took a file that starts as UTF-8 beyond ASCII for UTF-8, whatever the option said.
    if (raw_.find('\0') == std::string::npos && !encoding_name(encoding).starts_with("UTF") &&
        std::ranges::count_if(raw_, continues_character) >= 16 && starts_as_utf8(raw_)) {
      encoding.clear();
    }
  } else if (encoding.empty() && marked_encoding(head) == nullptr &&
             head.find('\0') != std::string_view::npos) {
    refuse_zero_bytes(input_.path());
  }
  return {input_.path(), head, encoding};
}

void TextReader::fill() {
  if (at_end_) return;
  const std::size_t before = raw_.size();
  std::size_t count = block_bytes_;
  // A small file needs no large buffer; one byte more than it has shows its end.
  if (input_.known_size() > 0) count = std::min<std::size_t>(count, input_.known_size() + 1);
  raw_.resize(before + count);
  raw_.resize(before + input_.read(&raw_[before], count));
  at_end_ = raw_.size() < before + count;
}

bool TextReader::read(std::string& text) {
  if (finished_) return false;
  if (can_seek()) {
    starts_.push_back({decoder_.offset(), decoder_.line(), given_, after_return_ ? 1 : 0});
  }
  const std::size_t before = text.size();
  std::string decoded;
  raw_.erase(0, decoder_.append(raw_, at_end_, decoded));
  append_lines(decoded, text);
  given_ += static_cast<std::int64_t>(text.size() - before);
  finished_ = at_end_;
  fill();
  return true;
}

TextPlace TextReader::place(std::size_t unread) {
  TextPlace place{.offset = given_ - static_cast<std::int64_t>(unread),
                  .stored_bytes = input_.stored_offset()};
  while (starts_.size() > 1 && starts_[1].given <= place.offset) starts_.pop_front();
  if (!starts_.empty()) place.block = starts_.front();
  return place;
}

void TextReader::skip_to(const TextPlace& place, std::string& text) {
  if (const BlockStart& block = place.block; can_seek() && block.given > given_) {
    input_.seek(block.byte);
    decoder_.skip_to(block.byte, block.line);
    given_ = block.given;
    after_return_ = block.after_return != 0;
    starts_ = {block};
    at_end_ = false;
    raw_.clear();
    fill();
  }
  while (given_ < place.offset) {
    text.clear();
    if (!read(text)) refuse(path(), "has become shorter; run the same command again");
  }
  text.erase(0, text.size() - (given_ - place.offset));
}

void TextReader::append_lines(std::string_view decoded, std::string& text) {
  while (!decoded.empty()) {
    if (std::exchange(after_return_, false) && decoded[0] == '\n') decoded.remove_prefix(1);
    const std::size_t end = decoded.find('\r');
    text += decoded.substr(0, end);
    if (end == std::string_view::npos) break;
    text += '\n';
    after_return_ = true;
    decoded.remove_prefix(end + 1);
  }
}

}  // namespace millrace::detail
