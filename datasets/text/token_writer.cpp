#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include <oneapi/tbb/parallel_pipeline.h>
#include <oneapi/tbb/task_arena.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/text/documents.hpp>
#include <millrace/datasets/text/token_file.hpp>
#include <millrace/datasets/text/token_writer.hpp>
#include <millrace/datasets/text/tokenizer_state.hpp>

namespace millrace::detail {
namespace {

constexpr std::size_t max_uncut_bytes = std::size_t{64} << 20U;

/// A token that stands before the byte at `offset`, where a document starts or ends.
struct DocumentMark {
  std::size_t offset = 0;
  std::int32_t id = 0;
};

/// Text that one thread tokenizes, and then what came of it.
struct TextPiece {
  std::string text;
  std::vector<DocumentMark> marks;
  /// Whether its first line carries on a conversation.
  bool in_conversation = false;
  std::string stored_ids;
  std::vector<std::int64_t> conversation_starts;
  std::int64_t unknown_count = 0;
};

/// Reads files as one text, and cuts that only where no id changes.
class PieceCutter {
 public:
  PieceCutter(const FilePaths& files, const TextSource& source, const Tokenizer& tokenizer,
              std::size_t block_bytes)
      : files_(files), source_(source), tokenizer_(tokenizer), block_bytes_(block_bytes) {}

  std::int64_t empty_records() const { return empty_records_; }

  /// It has neither text nor marks at the end.
  TextPiece next() {
    std::size_t cut = 0;
    for (std::size_t searched = 0; cut == 0;) {
      if (!read()) return take(pending_.size());
      if (pending_.size() < block_bytes_) continue;
      cut = last_cut(std::exchange(searched, pending_.size()));
      if (cut == 0 && pending_.size() > max_uncut_bytes) {
        refuse(files_[opened_ - 1], "has over 64 MiB without a line break; break that line up");
      }
    }
    return take(cut);
  }

 private:
  bool read() {
    if (!reader_) {
      if (opened_ == files_.size()) return false;
      end_line();
      reader_.emplace(files_[opened_++], source_, block_bytes_);
    }
    const std::size_t start = pending_.size();
    const bool has_more = reader_->read(pending_);
    if (pending_.size() > start) {
      if (!std::exchange(in_document_, true)) mark(start, tokenizer_.document_marks().start);
      in_line_ = pending_.back() != '\n';
    } else if (has_more && reader_->is_json()) {
      ++empty_records_;
    }
    if (in_document_ && (!has_more || reader_->is_json())) end_document();
    if (!has_more) reader_.reset();
    return true;
  }

  /// Also ends a conversation.
  void end_line() {
    if (std::exchange(in_line_, false)) pending_ += '\n';
    if (source_.dialogues) pending_ += '\n';
  }

  void end_document() {
    in_document_ = false;
    const DocumentMarks& own = tokenizer_.document_marks();
    mark(pending_.size(), own.end);
    if (!source_.dialogues && !own.empty()) in_line_ = false;
    if (!reader_->is_json() || (!source_.dialogues && !own.end.empty())) return;
    // A model of characters never writes the separator, and starts its texts after a line break.
    if (source_.dialogues || tokenizer_.kind() == TokenizerKind::characters) return end_line();
    in_line_ = false;
    const std::int32_t separator = tokenizer_.special().separator;
    if (own.start.empty() || own.start[0] != separator) mark(pending_.size(), {separator});
  }

  void mark(std::size_t offset, const std::vector<std::int32_t>& ids) {
    if (source_.dialogues) return;
    for (const std::int32_t id : ids) marks_.push_back({offset, id});
  }

  std::size_t last_cut(std::size_t searched) const {
    if (!marks_.empty() && marks_.back().offset > 0) return marks_.back().offset;
    if (!source_.dialogues) return tokenizer_.state().last_cut(pending_, searched);
    const std::size_t end = std::string_view(pending_).substr(searched).rfind('\n');
    return end == std::string_view::npos ? 0 : searched + end + 1;
  }

  /// No mark lies beyond `count`.
  TextPiece take(std::size_t count) {
    TextPiece piece{.text = pending_.substr(0, count),
                    .marks = std::exchange(marks_, {}),
                    .in_conversation = in_conversation_};
    pending_.erase(0, count);
    if (source_.dialogues && count > 0) {
      const std::string_view lines(piece.text.data(), count - 1);
      in_conversation_ = !trimmed(lines.substr(lines.rfind('\n') + 1)).empty();
    }
    return piece;
  }

  const FilePaths& files_;
  const TextSource& source_;
  const Tokenizer& tokenizer_;
  std::size_t block_bytes_;
  std::size_t opened_ = 0;
  std::optional<DocumentReader> reader_;
  std::string pending_;
  std::vector<DocumentMark> marks_;
  std::int64_t empty_records_ = 0;
  bool in_document_ = false;
  bool in_line_ = false;
  bool in_conversation_ = false;
};

void append_dialogue_ids(TextPiece& piece, const Tokenizer& tokenizer,
                         std::vector<std::int32_t>& ids) {
  const SpecialTokens special = tokenizer.special();
  const std::string_view text = piece.text;
  bool in_conversation = piece.in_conversation;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find('\n', at), text.size());
    const std::string_view line = text.substr(at, end - at);
    const bool carries_on = std::exchange(in_conversation, !trimmed(line).empty());
    if (!in_conversation) continue;
    if (!carries_on) {
      piece.conversation_starts.push_back(std::ssize(ids));
      ids.push_back(special.start);
    }
    tokenizer.state().append(line, ids);
    ids.push_back(special.separator);
  }
}

template <class Stored>
std::string narrow_ids(const std::vector<std::int32_t>& ids) {
  std::string bytes(ids.size() * sizeof(Stored), '\0');
  char* out = bytes.data();
  for (const std::int32_t id : ids) {
    const auto stored = static_cast<Stored>(id);
    std::memcpy(std::exchange(out, out + sizeof stored), &stored, sizeof stored);
  }
  return bytes;
}

TextPiece encode_piece(TextPiece piece, const Tokenizer& tokenizer, const TokenHeader& header) {
  std::vector<std::int32_t> ids;
  ids.reserve(piece.text.size());
  if (header.dialogues != 0) {
    append_dialogue_ids(piece, tokenizer, ids);
  } else {
    const std::string_view text = piece.text;
    std::size_t done = 0;
    for (const auto& [offset, id] : piece.marks) {
      tokenizer.state().append(text.substr(done, offset - done), ids);
      ids.push_back(id);
      done = offset;
    }
    tokenizer.state().append(text.substr(done), ids);
  }
  if (tokenizer.kind() == TokenizerKind::characters) {
    piece.unknown_count = std::count(ids.begin(), ids.end(), tokenizer.special().unknown);
  }
  piece.stored_ids =
      header.id_bytes == 2 ? narrow_ids<std::uint16_t>(ids) : narrow_ids<std::uint32_t>(ids);
  return piece;
}

template <class Value>
void append_values(AtomicFile& output, const Value* values, std::size_t count) {
  if (count > 0) output.append({reinterpret_cast<const char*>(values), count * sizeof(Value)});
}

}  // namespace

Tokenizer characters_in(const TextFiles& files, const TextSource& source) {
  CharacterSet characters;
  if (files.train.size() > 1 || files.val.size() > 1) characters.add("\n");
  std::string text;
  for (const auto& file : files.all()) {
    DocumentReader reader(file, source);
    if (reader.is_json()) characters.add("\n");
    for (; reader.read(text); text.clear()) characters.add(text);
  }
  return Tokenizer::of_characters(characters.text());
}

TokenizeCounts tokenize_files(const TextFiles& files, const TextSource& source,
                              const Tokenizer& tokenizer, const TokenWriterOptions& options,
                              AtomicFile& output) {
  const std::string stored = options.store_tokenizer ? tokenizer.to_text() : "";
  TokenHeader header{.tokenizer_bytes = stored.size()};
  header.id_bytes = tokenizer.size() <= 0x10000 ? 2 : 4;
  header.dialogues = source.dialogues ? 1 : 0;
  token_file_magic.copy(header.magic.data(), header.magic.size());
  tokenizer.fingerprint().copy(header.fingerprint.data(), header.fingerprint.size());
  options.stamp.copy(header.stamp.data(), header.stamp.size());
  append_values(output, &header, 1);
  output.append(stored);

  TokenTrailer trailer;
  std::int64_t empty_records = 0;
  std::vector<std::int64_t> starts;
  const auto encode = [&](TextPiece piece) {
    return encode_piece(std::move(piece), tokenizer, header);
  };
  const auto write = [&](const TextPiece& piece) {
    output.append(piece.stored_ids);
    for (const std::int64_t start : piece.conversation_starts) {
      starts.push_back(static_cast<std::int64_t>(trailer.tokens) + start);
    }
    trailer.tokens += piece.stored_ids.size() / header.id_bytes;
    trailer.unknown_tokens += piece.unknown_count;
  };
  for (const FilePaths* part : {&files.train, &files.val}) {
    trailer.train_tokens = trailer.tokens;
    PieceCutter cutter(*part, source, tokenizer, options.block_bytes);
    const auto cut = [&](auto& control) {
      TextPiece piece = cutter.next();
      if (piece.text.empty() && piece.marks.empty()) control.stop();
      return piece;
    };
    tbb::parallel_pipeline(
        2 * tbb::this_task_arena::max_concurrency() + 2,
        tbb::make_filter<void, TextPiece>(tbb::filter_mode::serial_in_order, cut) &
            tbb::make_filter<TextPiece, TextPiece>(tbb::filter_mode::parallel, encode) &
            tbb::make_filter<TextPiece, void>(tbb::filter_mode::serial_in_order, write));
    empty_records += cutter.empty_records();
  }
  trailer.conversations = starts.size();
  append_values(output, starts.data(), starts.size());
  append_values(output, &trailer, 1);
  return {static_cast<std::int64_t>(trailer.tokens), empty_records};
}

void leave_out_empty_records(std::int64_t count, std::vector<LeftOut>& left_out) {
  if (count > 0) left_out.push_back({"records", count, "their text is empty or null"});
}

}  // namespace millrace::detail
