#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/detail/encoding.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/chat.hpp>
#include <millrace/datasets/text/token_file.hpp>
#include <millrace/datasets/text/token_writer.hpp>
#include <millrace/datasets/text/tokenizer_state.hpp>

namespace millrace::detail {
namespace {

/// Appends the index of each conversation's first id to `starts`.
void append_dialogue_ids(const TextPiece& piece, const Tokenizer& tokenizer,
                         std::vector<std::int32_t>& ids, std::string& starts) {
  const SpecialTokens special = tokenizer.special();
  const std::string_view text = piece.joined.text;
  bool in_conversation = piece.carries_on;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find('\n', at), text.size());
    const std::string_view line = text.substr(at, end - at);
    const bool carries_on = std::exchange(in_conversation, !trimmed(line).empty());
    if (!in_conversation) continue;
    if (!carries_on) {
      starts += stored_bytes_of(std::uint64_t{ids.size()});
      ids.push_back(special.start);
    }
    tokenizer.state().append(line, ids);
    ids.push_back(special.separator);
  }
}

/// The same in the form of the chat template. The piece holds whole conversations.
void append_chat_ids(const TextPiece& piece, const Tokenizer& tokenizer,
                     std::vector<std::int32_t>& ids, std::string& starts) {
  for (const std::string& conversation : chats_in_lines(tokenizer, piece.joined.text)) {
    starts += stored_bytes_of(std::uint64_t{ids.size()});
    tokenizer.state().append(conversation, ids);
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

PieceResult encode_piece(const TextPiece& piece, const Tokenizer& tokenizer,
                         const TokenHeader& header) {
  const std::string_view text = piece.joined.text;
  PieceResult result;
  std::vector<std::int32_t> ids;
  ids.reserve(text.size());
  if (header.dialogues != 0) {
    (tokenizer.has_chat_template() ? append_chat_ids : append_dialogue_ids)(piece, tokenizer, ids,
                                                                            result.extra);
  } else {
    std::size_t done = 0;
    bool carries_on = piece.carries_on;
    for (const auto& [offset, id] : piece.joined.marks) {
      tokenizer.state().append(text.substr(done, offset - done), ids,
                               std::exchange(carries_on, false));
      ids.push_back(id);
      done = offset;
    }
    tokenizer.state().append(text.substr(done), ids, carries_on);
  }
  if (tokenizer.kind() == TokenizerKind::characters) {
    result.facts.unknown_tokens = std::ranges::count(ids, tokenizer.special().unknown);
  }
  result.data =
      header.id_bytes == 2 ? narrow_ids<std::uint16_t>(ids) : narrow_ids<std::uint32_t>(ids);
  return result;
}

TokenHeader token_header(const Tokenizer& tokenizer, const std::string& stored,
                         const TokenWriterOptions& options) {
  TokenHeader header{.tokenizer_bytes = stored.size()};
  header.id_bytes = tokenizer.size() <= 0x10000 ? 2 : 4;
  token_file_magic.copy(header.magic.data(), header.magic.size());
  tokenizer.fingerprint().copy(header.fingerprint.data(), header.fingerprint.size());
  if (options.is_for_cache) options.stamp.copy(header.stamp.data(), header.stamp.size());
  return header;
}

/// With the header, which has the tokenizer's fingerprint, it is all that the result depends on.
std::string recipe_of_tokens(const TextSource& source, const TokenWriterOptions& options) {
  return fmt::format("{}\n{}\n{}\n{}\n{}", options.stamp, encoding_name(source.encoding),
                     static_cast<int>(source.rules), source.field(), source.dialogues);
}

/// Appends what follows the ids.
TokenizeCounts append_token_tail(UnfinishedFile& output, std::int64_t id_bytes) {
  TokenTrailer trailer;
  std::int64_t empty_records = 0;
  output.for_each_piece([&](const PieceFacts& piece, std::string_view own_starts) {
    std::string starts;
    for (std::size_t at = 0; at < own_starts.size(); at += sizeof(std::uint64_t)) {
      std::uint64_t start = 0;
      std::memcpy(&start, &own_starts[at], sizeof start);
      starts += stored_bytes_of(trailer.tokens + start);
      ++trailer.conversations;
    }
    output.append_tail(starts);
    trailer.tokens += piece.data_bytes / id_bytes;
    if (piece.is_val == 0) trailer.train_tokens = trailer.tokens;
    trailer.unknown_tokens += piece.unknown_tokens;
    empty_records += piece.empty_records;
  });
  output.append_tail(stored_bytes_of(trailer));
  return {static_cast<std::int64_t>(trailer.tokens), empty_records};
}

/// The characters of `text` that are not `seen` yet, and then are.
std::string new_characters(std::string_view text, std::vector<bool>& seen) {
  std::string found;
  for_each_character(text, [&](char32_t code) {
    if (seen[code]) return;
    seen[code] = true;
    found += utf8_of(code);
  });
  return found;
}

}  // namespace

TokenizeCounts tokenize_files(const TextFiles& files, const TextSource& source,
                              const Tokenizer& tokenizer, const TokenWriterOptions& options,
                              const std::filesystem::path& target) {
  const std::string stored = options.is_for_cache ? "" : tokenizer.to_text();
  TokenHeader header = token_header(tokenizer, stored, options);
  header.dialogues = source.dialogues ? 1 : 0;
  UnfinishedFile output(target, std::string(stored_bytes_of(header)) + stored,
                        recipe_of_tokens(source, options));
  const TextPass pass{
      .doing = "Tokenizing",
      .rule = {.tokenizer = &tokenizer, .dialogues = source.dialogues},
      .process = [&](const TextPiece& piece) { return encode_piece(piece, tokenizer, header); }};
  run_text_pass(files, source, pass, options.tuning, output);
  const TokenizeCounts counts = append_token_tail(output, header.id_bytes);
  try {
    if (options.before_commit) options.before_commit(counts);
    output.commit();
  } catch (const InputError&) {
    output.discard();
    throw;
  }
  return counts;
}

void write_characters(const TextFiles& files, const TextSource& source,
                      const TokenWriterOptions& options, const std::filesystem::path& target) {
  UnfinishedFile output(target, "", recipe_of_tokens(source, options));
  const Tokenizer no_characters = Tokenizer::of_characters("");
  const auto find = [](const TextPiece& piece) {
    std::vector<bool> seen(code_point_count);
    return PieceResult{.extra = new_characters(piece.joined.text, seen)};
  };
  const auto keep_new = [seen = std::vector<bool>(code_point_count)](PieceResult& piece) mutable {
    piece.extra = new_characters(piece.extra, seen);
    piece.facts.extra_bytes = std::ssize(piece.extra);
  };
  run_text_pass(files, source,
                {"Finding the characters of", {.tokenizer = &no_characters}, find, keep_new},
                options.tuning, output);

  std::string characters = files.train.size() > 1 || files.val.size() > 1 ? "\n" : "";
  output.for_each_piece([&](const PieceFacts&, std::string_view some) { characters += some; });
  const Tokenizer tokenizer = Tokenizer::of_characters(characters);
  const std::string stored = tokenizer.to_text();
  output.append_tail(stored_bytes_of(token_header(tokenizer, stored, options)));
  output.append_tail(stored);
  output.append_tail(stored_bytes_of(TokenTrailer{}));
  output.commit();
}

void leave_out_empty_records(std::int64_t count, std::vector<LeftOut>& left_out) {
  if (count > 0) left_out.push_back({"records", count, "their text is empty or null"});
}

}  // namespace millrace::detail
