#include <utility>

#include <millrace/datasets/text/joined_text.hpp>

namespace millrace::detail {

void JoinedText::grew_from(std::size_t start) {
  if (!std::exchange(in_document, true)) mark(start, tokenizer->document_marks().start);
  in_line = text.back() != '\n';
}

void JoinedText::end_document(bool is_record) {
  in_document = false;
  const DocumentMarks& own = tokenizer->document_marks();
  mark(text.size(), own.end);
  if (!dialogues && !own.empty()) in_line = false;
  if (!is_record || (!dialogues && !own.end.empty())) return;
  // A model of characters never writes the separator, and starts its texts after a line break.
  if (dialogues || tokenizer->kind() == TokenizerKind::characters) return end_line();
  in_line = false;
  const std::int32_t separator = tokenizer->special().separator;
  if (own.start.empty() || own.start[0] != separator) mark(text.size(), {separator});
}

void JoinedText::end_line() {
  if (std::exchange(in_line, false)) text += '\n';
  if (dialogues) text += '\n';
}

bool JoinedText::runs_files_together() const {
  return !dialogues && tokenizer->kind() == TokenizerKind::bpe &&
         tokenizer->document_marks().empty();
}

void JoinedText::mark(std::size_t offset, const std::vector<std::int32_t>& ids) {
  if (dialogues) return;
  for (const std::int32_t id : ids) marks.push_back({offset, id});
}

}  // namespace millrace::detail
