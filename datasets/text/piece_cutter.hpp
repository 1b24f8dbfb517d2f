#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <millrace/datasets/text/documents.hpp>
#include <millrace/datasets/text/joined_text.hpp>

namespace millrace::detail {

/// Text that one thread tokenizes.
struct TextPiece {
  JoinedText joined;
  /// Instead of text, until `parse_records`.
  std::vector<JsonRecord> records;
  /// Whether it starts within a conversation, or without dialogues within a document.
  bool carries_on = false;
  std::int64_t empty_records = 0;
  /// Empty if reading cannot go on from its end.
  std::optional<TextPlace> end;

  /// Throws InputError.
  void parse_records(const std::filesystem::path& file, const TextSource& source);
};

/// Files of one part, whose tokens do not depend on any others.
struct Shard {
  TextPlace start;
  /// The index after its last file.
  std::int64_t end = 0;
  /// Whether the part has more files.
  bool is_followed = false;
};

/// Reads a shard as one text, and cuts that only where no id changes. Throws InputError.
class PieceCutter {
 public:
  /// `rule` is empty, and says how documents are joined.
  PieceCutter(const FilePaths& files, const Shard& shard, const TextSource& source, JoinedText rule,
              std::size_t block_bytes);

  bool is_done() const { return next_.file == shard_.end && !reader_; }
  TextPiece next();

 private:
  void read(DocumentReader& reader);
  std::size_t last_cut(std::size_t searched) const;
  TextPiece take(std::size_t count);

  const FilePaths& files_;
  Shard shard_;
  const TextSource& source_;
  std::size_t block_bytes_;
  /// Where the next reader starts.
  TextPlace next_;
  std::optional<DocumentReader> reader_;
  JoinedText pending_;
  std::int64_t empty_records_ = 0;
  bool carries_on_;
};

}  // namespace millrace::detail
