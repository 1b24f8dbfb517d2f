#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/datasets/tokenizer.hpp>

namespace millrace::detail {

/// A token that stands before the byte at `offset`, where a document starts or ends.
struct DocumentMark {
  std::size_t offset = 0;
  std::int32_t id = 0;
};

/// Documents as one text, with the line breaks and tokens that go between them.
struct JoinedText {
  const Tokenizer* tokenizer = nullptr;
  bool dialogues = false;
  std::string text;
  std::vector<DocumentMark> marks;
  bool in_document = false;
  bool in_line = false;

  bool empty() const { return text.empty() && marks.empty(); }
  /// Call it once a document's bytes have been appended to `text`, from `start` on.
  void grew_from(std::size_t start);
  /// A record is one of JSON or Parquet, and any other document is a whole file.
  void end_document(bool is_record);
  /// Also ends a conversation.
  void end_line();
  /// Whether a word may reach from one plain file into the next, so that neither has its ids alone.
  bool runs_files_together() const;

 private:
  void mark(std::size_t offset, const std::vector<std::int32_t>& ids);
};

}  // namespace millrace::detail
