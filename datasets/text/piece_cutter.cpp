#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/text/json_document.hpp>
#include <millrace/datasets/text/piece_cutter.hpp>
#include <millrace/datasets/text/tokenizer_state.hpp>

namespace millrace::detail {
namespace {

constexpr std::size_t max_uncut_bytes = std::size_t{64} << 20U;

/// The place after the last blank line, or 0. A chat template needs a conversation whole.
std::size_t end_of_conversations(std::string_view text) {
  constexpr std::size_t none = std::string_view::npos;
  for (std::size_t end = text.rfind('\n'); end != none && end > 0;) {
    const std::size_t before = text.rfind('\n', end - 1);
    if (trimmed(text.substr(before + 1, end - before - 1)).empty()) return end + 1;
    end = before;
  }
  return 0;
}

}  // namespace

void TextPiece::parse_records(const std::filesystem::path& file, const TextSource& source) {
  for (const JsonRecord& record : std::exchange(records, {})) {
    const std::size_t start = joined.text.size();
    joined.text += document_in(record, file, source, joined.tokenizer);
    if (joined.text.size() == start) {
      ++empty_records;
      continue;
    }
    joined.grew_from(start);
    joined.end_document(true);
  }
}

PieceCutter::PieceCutter(const FilePaths& files, const Shard& shard, const TextSource& source,
                         JoinedText rule, std::size_t block_bytes)
    : files_(files),
      shard_(shard),
      source_(source),
      block_bytes_(block_bytes),
      next_(shard.start),
      pending_(std::move(rule)),
      carries_on_(next_.carries_on != 0) {
  pending_.in_document = next_.in_document != 0;
  pending_.in_line = next_.in_line != 0;
}

TextPiece PieceCutter::next() {
  // In a shard of one file, the ids of each record are its own.
  const bool is_one_file = shard_.start.file + 1 == shard_.end;
  for (std::size_t searched = 0; !is_done();) {
    if (!reader_) {
      reader_.emplace(files_[next_.file], source_, block_bytes_, next_, pending_.tokenizer);
      next_ = {.file = next_.file + 1};
    }
    if (is_one_file && pending_.empty()) {
      if (auto records = reader_->read_short_records(); !records.empty()) {
        TextPiece piece = take(0);
        piece.records = std::move(records);
        return piece;
      }
    }
    read(*reader_);
    const std::size_t size = pending_.text.size();
    if (is_one_file && reader_ && reader_->is_between_records() &&
        (size >= block_bytes_ || reader_->is_json())) {
      return take(size);
    }
    if (size < block_bytes_ || is_done()) continue;
    if (const std::size_t cut = last_cut(std::exchange(searched, size)); cut > 0) return take(cut);
    if (size > max_uncut_bytes) {
      const bool needs_blank = pending_.dialogues && pending_.tokenizer->has_chat_template();
      refuse(files_[next_.file - 1],
             needs_blank ? "has a conversation of over 64 MiB; put blank lines between them"
                         : "has over 64 MiB without a line break; break that line up");
    }
  }
  TextPiece last = take(pending_.text.size());
  last.end = next_;
  return last;
}

void PieceCutter::read(DocumentReader& reader) {
  const std::size_t start = pending_.text.size();
  const bool has_more = reader.read(pending_.text);
  if (pending_.text.size() > start) {
    pending_.grew_from(start);
  } else if (has_more && reader.is_between_records() && !pending_.in_document) {
    ++empty_records_;
  }
  if (pending_.in_document && (!has_more || reader.is_between_records())) {
    pending_.end_document(reader.has_records());
  }
  if (has_more) return;
  reader_.reset();
  if (!is_done() || shard_.is_followed) pending_.end_line();
}

std::size_t PieceCutter::last_cut(std::size_t searched) const {
  const auto& marks = pending_.marks;
  if (!marks.empty() && marks.back().offset > 0) return marks.back().offset;
  if (!pending_.dialogues) return pending_.tokenizer->state().last_cut(pending_.text, searched);
  if (pending_.tokenizer->has_chat_template()) return end_of_conversations(pending_.text);
  const std::size_t end = std::string_view(pending_.text).substr(searched).rfind('\n');
  return end == std::string_view::npos ? 0 : searched + end + 1;
}

// No mark lies beyond `count`.
TextPiece PieceCutter::take(std::size_t count) {
  TextPiece piece{.joined = {.tokenizer = pending_.tokenizer,
                             .dialogues = pending_.dialogues,
                             .text = pending_.text.substr(0, count),
                             .marks = std::exchange(pending_.marks, {})},
                  .carries_on = carries_on_,
                  .empty_records = std::exchange(empty_records_, 0)};
  pending_.text.erase(0, count);
  if (pending_.dialogues && count > 0) {
    const std::string_view lines(piece.joined.text.data(), count - 1);
    carries_on_ = !trimmed(lines.substr(lines.rfind('\n') + 1)).empty();
  } else if (count > 0) {
    const auto& marks = piece.joined.marks;
    carries_on_ = !pending_.text.empty() && (marks.empty() || marks.back().offset < count);
  }
  if (reader_) piece.end = reader_->place(pending_.text.size());
  if (piece.end) {
    piece.end->file = next_.file - 1;
    piece.end->in_document = pending_.in_document ? 1 : 0;
    piece.end->in_line = pending_.in_line ? 1 : 0;
    piece.end->carries_on = carries_on_ ? 1 : 0;
  }
  return piece;
}

}  // namespace millrace::detail
