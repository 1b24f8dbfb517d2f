#include <memory>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/text/nanogpt_meta.hpp>
#include <millrace/datasets/text/open_tokens.hpp>
#include <millrace/datasets/text/token_cache.hpp>

namespace millrace::detail {
namespace {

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
         fmt::format("its vocabulary ({}) differs from the model's ({}); name the text itself, or "
                     "tokenize it with the model's tokenizer",
                     stored ? describe_vocabulary(*stored) : "not stored",
                     describe_vocabulary(tokenizer)));
}

void report_unknown_tokens(const TextSource& source, std::int64_t unknown, std::int64_t all) {
  if (unknown == 0) return;
  notice(fmt::format("{}: {} of {} tokens are unknown: the vocabulary lacks their characters",
                     source.path.string(), unknown, all));
}

}  // namespace

std::optional<Tokenizer> stored_tokenizer(const TokenFile& file) {
  if (!file.is_millrace()) return read_nanogpt_meta(file.path().parent_path());
  const std::string text = file.tokenizer_text();
  if (text.empty()) return std::nullopt;
  return Tokenizer::from_text(text, file.path());
}

OpenTokens open_tokens(const TextSource& source, const Tokenizer& tokenizer) {
  const TextFiles found = find_text_files(source);
  announce_text_files(found, source.path);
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
  if (tokens.train_size == 0) refuse(source.path, "is empty; name a file or a folder with text");
  if (found.tokens) tokens.stream.check_start();
  report_unknown_tokens(source, unknown, tokens.stream.size());
  return tokens;
}

}  // namespace millrace::detail
