#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <system_error>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/text/documents.hpp>
#include <millrace/datasets/text/token_cache.hpp>
#include <millrace/datasets/text/token_stream.hpp>
#include <millrace/datasets/text/token_writer.hpp>
#include <millrace/datasets/text/vocabulary.hpp>
#include <millrace/datasets/text/windows.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace {
namespace fs = std::filesystem;

namespace detail {
namespace {
namespace fs = std::filesystem;

/// The tokenizer that is stored in `file` or beside it.
std::optional<Tokenizer> stored_tokenizer(const TokenFile& file) {
  if (!file.is_millrace()) return read_nanogpt_meta(file.path().parent_path());
  const std::string text = file.tokenizer_text();
  if (text.empty()) return std::nullopt;
  return Tokenizer::from_text(text, file.path());
}

std::string describe_vocabulary(const Tokenizer& tokenizer) {
  return fmt::format("{}, {} tokens, fingerprint {}",
                     tokenizer.kind() == TokenizerKind::bpe ? "bpe" : "char", tokenizer.size(),
                     tokenizer.fingerprint());
}

void check_same_vocabulary(const TokenFile& file, const Tokenizer& tokenizer) {
  if (file.fingerprint() == tokenizer.fingerprint()) return;
  const std::optional<Tokenizer> stored = stored_tokenizer(file);
  if (stored ? stored->fingerprint() == tokenizer.fingerprint() : !file.is_millrace()) return;
  refuse(file.path(),
         "its vocabulary ({}) differs from the model's ({}); name the text itself, or tokenize it "
         "with the model's tokenizer",
         stored ? describe_vocabulary(*stored) : "not stored", describe_vocabulary(tokenizer));
}

struct OpenTokens {
  TokenStream stream;
  /// The tokens from here on are the data's own val part.
  std::int64_t train_size = 0;
  bool dialogues = false;
  std::vector<LeftOut> left_out;
};

/// The tokens of text or of token files.
OpenTokens open_tokens(const TextSource& source, const Tokenizer& tokenizer) {
  const TextFiles found = find_text_files(source);
  announce_text_files(found);
  OpenTokens tokens{.stream = TokenStream(tokenizer.size()),
                    .dialogues = source.dialogues,
                    .left_out = found.left_out};
  std::vector<std::shared_ptr<const TokenFile>> files;
  if (found.tokens) {
    for (const auto& path : found.all()) files.push_back(std::make_shared<const TokenFile>(path));
  } else {
    files.push_back(cached_tokens(found, source, tokenizer, tokens.left_out));
  }

  std::int64_t unknown = 0;
  for (const auto& file : files) {
    check_same_vocabulary(*file, tokenizer);
    tokens.dialogues = tokens.dialogues || file->dialogues();
    unknown += file->unknown_count();
  }
  const auto train_size = [&](std::size_t index) {
    return index < found.train.size() ? files[index]->train_size() : 0;
  };
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (tokens.dialogues && !files[i]->dialogues()) {
      refuse(files[i]->path(),
             "marks no conversations; name the text itself, or tokenize it with --dialogues");
    }
    tokens.stream.add(files[i], 0, train_size(i));
  }
  tokens.train_size = tokens.stream.size();
  for (std::size_t i = 0; i < files.size(); ++i) {
    tokens.stream.add(files[i], train_size(i), files[i]->size());
  }
  if (tokens.train_size == 0)
    refuse(shown_name(source), "is empty; name a file or a folder with text");
  if (found.tokens) tokens.stream.check_start();
  if (unknown > 0) {
    notice(fmt::format("{}: {} of {} tokens are unknown: the vocabulary lacks their characters",
                       shown_name(source), unknown, tokens.stream.size()));
  }
  return tokens;
}

void check_text_options(const TextOptions& options) {
  if (options.context < 1) {
    throw InputError(fmt::format("the context is {} tokens; make it at least 1", options.context));
  }
  const bool is_share = options.held_out_fraction >= 0 && options.held_out_fraction < 1;
  if (!is_share || options.held_out_tokens < 0) {
    throw InputError("hold out a fraction of the text from 0 to below 1, or a count of tokens");
  }
}

/// Where the held-out tokens should start. One token alone has no target, so there are two or none.
std::int64_t held_out_start(const OpenTokens& tokens, const TextOptions& options) {
  const std::int64_t all = tokens.stream.size();
  if (tokens.train_size < all) return tokens.train_size;
  if (options.held_out_tokens == 0 && options.held_out_fraction == 0) return all;
  const std::int64_t count =
      options.held_out_tokens > 0
          ? options.held_out_tokens
          : std::llround(options.held_out_fraction * static_cast<double>(all));
  return std::max<std::int64_t>(all - std::max<std::int64_t>(count, 2), 0);
}

/// The passages are the conversations, or else the text on each side of `split`.
std::shared_ptr<const TokenWindows> cut_windows(const OpenTokens& tokens, std::int64_t split,
                                                const Tokenizer& tokenizer, int context) {
  return std::make_shared<const TokenWindows>(
      tokens.stream,
      tokens.dialogues ? tokens.stream.conversation_starts() : std::vector<std::int64_t>{0, split},
      context, tokenizer.special().padding);
}

/// The conversation at `split` is held out whole, unless it is the first or that would more than
/// double what is held out. At least one window is left for training.
std::int64_t first_held_out_dialogue(const TokenWindows& windows, std::int64_t split,
                                     std::int64_t all, int context) {
  const std::size_t passage = windows.passage_of_token(split);
  const std::int64_t first = windows.first_window(passage);
  const std::int64_t before = (split - windows.first_token(first)) / context;
  const bool whole = passage > 0 && before * context <= all - split;
  return std::max<std::int64_t>(whole ? first : first + before, 1);
}

/// Makes the folder of a token file that the user named.
void prepare_token_target(const fs::path& file, const TextFiles& files) {
  std::error_code ignored;
  for (const fs::path& text : files.all()) {
    if (fs::equivalent(text, file, ignored)) {
      refuse(file, "is the text itself; name another file for its tokens");
    }
  }
  const fs::file_status status = fs::status(file, ignored);
  if (exists(status) && !is_regular_file(status)) {
    refuse(file, "is a folder or a device; name the file to write");
  }
  if (is_address(file.native())) {
    refuse(data_without_credentials(file.native()),
           "is an address; write the tokens to a file, and copy that there");
  }
  fs::create_directories(file.parent_path(), ignored);
}

}  // namespace
}  // namespace detail

void check_text_field_is_used(const TextSource& source) {
  if (source.text_field.empty() || source.reads_all_as_plain_text()) return;
  const detail::TextFiles files = detail::find_text_files(source);
  const auto has_records = [&](const detail::DataFile& file) {
    return detail::DocumentReader(file, source).has_records();
  };
  const detail::FilePaths all = files.all();
  if (files.tokens || std::ranges::any_of(all, detail::is_named_as_records) ||
      std::ranges::any_of(all, has_records)) {
    return;
  }
  detail::refuse(detail::shown_name(source),
                 "is not JSON Lines or Parquet, and so has no fields; leave out --text-field");
}

std::optional<Tokenizer> tokenizer_of(const TextSource& source) {
  const detail::TextFiles files = detail::find_text_files(source);
  if (files.tokens) return detail::stored_tokenizer(detail::TokenFile(files.train.front()));
  return detail::cached_characters(files, source);
}

TextData open_text(const TextSource& source, const Tokenizer& tokenizer,
                   const TextOptions& options) {
  detail::check_text_options(options);
  const detail::OpenTokens tokens = detail::open_tokens(source, tokenizer);
  const std::int64_t all = tokens.stream.size();
  std::int64_t split = detail::held_out_start(tokens, options);
  const auto windows = detail::cut_windows(tokens, split, tokenizer, options.context);
  std::int64_t train_count = (split - 1) / options.context;
  if (tokens.dialogues) {
    train_count = detail::first_held_out_dialogue(*windows, split, all, options.context);
    train_count = std::min(train_count, windows->size());
  }
  if (train_count < 1 || split == 0) {
    detail::refuse(detail::shown_name(source),
                   "is shorter than one window: it has {} tokens, {} of them for training, and a "
                   "context of {} needs {}; give more text, hold out less or shorten the context",
                   all, split, options.context, std::int64_t{options.context} + 1);
  }
  if (tokens.dialogues) split = windows->first_token(train_count);
  const std::int64_t first_held_out = tokens.dialogues ? train_count : windows->first_window(1);
  return {.train = detail::window_range(windows, 0, train_count),
          .held_out = detail::window_range(windows, first_held_out, windows->size()),
          .train_tokens = split,
          .held_out_tokens = all - split,
          .dialogues = tokens.dialogues,
          .left_out = tokens.left_out};
}

TextData open_undivided_text(const TextSource& source, const Tokenizer& tokenizer, int context) {
  detail::check_text_options({.context = context});
  const detail::OpenTokens tokens = detail::open_tokens(source, tokenizer);
  const auto windows = detail::cut_windows(tokens, tokens.train_size, tokenizer, context);
  if (windows->size() == 0) {
    detail::refuse(detail::shown_name(source),
                   "has one token, and so none to predict; give more text");
  }
  return {.train = detail::window_range(windows, 0, windows->size()),
          .train_tokens = tokens.stream.size(),
          .dialogues = tokens.dialogues,
          .left_out = tokens.left_out};
}

std::int64_t write_token_file(const TextSource& source, const Tokenizer& tokenizer,
                              const fs::path& file, std::vector<LeftOut>* left_out) {
  const detail::TextFiles files = detail::find_text_files(source);
  if (files.tokens)
    detail::refuse(detail::shown_name(source), "holds tokens already; name text to tokenize");
  detail::prepare_token_target(file, files);
  detail::announce_text_files(files);
  const auto check_has_text = [&](const detail::TokenizeCounts& counts) {
    if (counts.tokens > 0) return;
    detail::refuse(detail::shown_name(source), "is empty; name a file or a folder with text");
  };
  detail::TokenizeCounts counts;
  try {
    counts = detail::tokenize_files(
        files, source, tokenizer,
        {.stamp = detail::stamp_of_text(files), .before_commit = check_has_text}, file);
  } catch (const WriteError& error) {
    throw InputError(std::string(error.what()) + "; name a writable place with room");
  }
  if (left_out != nullptr) {
    *left_out = files.left_out;
    detail::leave_out_empty_records(counts.empty_records, *left_out);
  }
  return counts.tokens;
}

TokenSample token_sample(const Record& record) {
  const std::size_t half = record.bytes.size() / 2;
  if (half == 0 || record.bytes.size() % (2 * sizeof(std::int32_t)) != 0) {
    throw InputError(
        fmt::format("a record of {} bytes is not a window of tokens; open the data "
                    "with open_text",
                    record.bytes.size()));
  }
  TokenSample sample;
  sample.ids.resize(half / sizeof(std::int32_t));
  sample.targets.resize(sample.ids.size());
  std::memcpy(sample.ids.data(), record.bytes.data(), half);
  std::memcpy(sample.targets.data(), &record.bytes[half], half);
  return sample;
}

}  // namespace millrace
