#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/reading.hpp>
#include <millrace/datasets/tokenizer.hpp>

namespace millrace {

/// A window of text or a part of a conversation. Both vectors are as long as the context.
struct TokenSample {
  std::vector<std::int32_t> ids;
  /// The token after each id, or -1 for padding, which comes only at the end.
  std::vector<std::int32_t> targets;
};

/// Text and how to read it.
struct TextSource {
  /// A file of plain text, JSON Lines or Parquet, a token file of Millrace, nanoGPT, llm.c or
  /// NumPy, or a folder or a list such as `part-{00..15}.parquet` of either kind. Text may also be
  /// at an `https://` or `s3://` address. Files named `train` and `val` are the data's own two
  /// parts.
  std::filesystem::path path;
  /// Any name that iconv knows, such as `gbk`. Empty means UTF-8. A byte order mark comes first.
  std::string encoding;
  /// Blank lines separate conversations. Each begins with the start token, and each of its lines
  /// ends in the separator.
  bool dialogues = false;
  /// The field of a JSON record, or the column of Parquet, that holds a document. Empty means
  /// `text`, and `none` reads JSON and tables as plain text.
  std::string text_field;
  ReadingRules rules = ReadingRules::version_2;

  std::string field() const { return text_field.empty() ? "text" : text_field; }
  bool reads_all_as_plain_text() const {
    return text_field == "none" || rules == ReadingRules::version_1;
  }
};

struct TextOptions {
  /// The length of every sample.
  int context = 0;
  /// The share of the tokens, at the end, that is held out if the data has no `val` part. With 0
  /// nothing is. The cut moves back to the start of a conversation, unless that is far.
  double held_out_fraction = 0.1;
  /// If positive, a count of tokens that replaces the fraction.
  std::int64_t held_out_tokens = 0;
};

/// Records for `token_sample`.
struct TextData {
  /// Full windows, or conversations; a long one is split.
  DatasetPtr train;
  /// Has each held-out target once: its last window is padded. Null if nothing is held out.
  DatasetPtr held_out;
  std::int64_t train_tokens = 0;
  std::int64_t held_out_tokens = 0;
  /// Whether the samples are conversations. A token file of Millrace's says so itself.
  bool dialogues = false;
  std::vector<LeftOut> left_out;
};

/// Whether `path` names token files and not text. Throws InputError if it names neither.
bool holds_tokens(const std::filesystem::path& path, ReadingRules rules = ReadingRules::version_2);

/// Throws InputError if `source` names a text field, and is text with no JSON or Parquet in it.
void check_text_field_is_used(const TextSource& source);

/// The tokenizer that the data brings: for text, its characters; for token files, the one stored in
/// them or in nanoGPT's `meta.pkl`. Empty for token files with none, which are GPT-2's by custom.
std::optional<Tokenizer> tokenizer_of(const TextSource& source);

/// Opens data for training. Text is tokenized into the cache unless it is there already. Throws
/// InputError, also for token files of another tokenizer and for less than one window of text.
TextData open_text(const TextSource& source, const Tokenizer& tokenizer,
                   const TextOptions& options);

/// Opens data for evaluation: each target of all its parts once, however short the text is.
/// The windows are in `train`.
TextData open_undivided_text(const TextSource& source, const Tokenizer& tokenizer, int context);

/// Tokenizes text into `file`, which stores the tokenizer too. Returns the number of tokens.
/// After an interruption, the same call goes on near where that one stopped.
std::int64_t write_token_file(const TextSource& source, const Tokenizer& tokenizer,
                              const std::filesystem::path& file,
                              std::vector<LeftOut>* left_out = nullptr);

/// Decodes a record of the data sets above.
TokenSample token_sample(const Record& record);

}  // namespace millrace
