#include <algorithm>
#include <charconv>
#include <set>
#include <system_error>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/formats/pickle.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/text/tokenizer_clues.hpp>
#include <millrace/datasets/tokenizer.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

/// A longer file is data, not settings.
constexpr std::uintmax_t max_settings_bytes = 1U << 20U;

void collect_neighbours(const fs::path& folder, int levels_below, std::set<fs::path>& files) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename().native().starts_with('.')) continue;
    if (entry->is_regular_file(error)) files.insert(entry->path());
    if (levels_below > 0 && entry->is_directory(error)) {
      collect_neighbours(entry->path(), levels_below - 1, files);
    }
  }
}

/// By the names that Hugging Face, SentencePiece, tiktoken and OpenAI give them.
bool is_named_as_tokenizer(const fs::path& file) {
  const std::string extension = file.extension();
  if (is_one_of(extension, {".model", ".spm", ".vocab", ".tiktoken", ".bpe"})) return true;
  if (is_one_of(file.filename().native(), {"encoder.json", "added_tokens.json", "tokenizer.bin",
                                           "special_tokens_map.json", "tekken.json"})) {
    return true;
  }
  return is_one_of(extension, {".json", ".txt", ".pkl"}) &&
         name_has_word(file.stem(), {"tokenizer", "vocab", "vocabulary", "merges"});
}

bool is_of_hugging_face(const fs::path& file) {
  return is_one_of(file.filename().native(),
                   {"tokenizer.json", "vocab.json", "merges.txt", "tokenizer_config.json",
                    "special_tokens_map.json", "added_tokens.json"});
}

bool folder_holds(const fs::path& folder, const AssumedTokenizer& assumed) try {
  return Tokenizer::load(folder).fingerprint() == assumed.fingerprint;
} catch (const InputError&) {
  return false;
}

/// The numbers that follow `vocab_size` and a colon or an equals sign, as in JSON, YAML and TOML.
std::vector<std::int64_t> vocab_sizes_in_text(std::string_view text) {
  constexpr std::string_view key = "vocab_size";
  std::vector<std::int64_t> sizes;
  for (std::size_t at = text.find(key); at != std::string_view::npos; at = text.find(key)) {
    text.remove_prefix(at + key.size());
    const std::size_t digits = std::min(text.find_first_not_of("\"':= \t\r\n"), text.size());
    std::int64_t size = 0;
    std::from_chars(text.data() + digits, text.data() + text.size(), size);
    if (size > 0 && text.find_first_of(":=") < digits) sizes.push_back(size);
  }
  return sizes;
}

std::vector<std::int64_t> vocab_sizes_in(const fs::path& file) {
  if (file.filename() == "meta.pkl") {
    const Bytes bytes = InputFile(file).read_all(64);
    const Pickle pickle(as_text(bytes), file);
    const PickleValue* size = pickle.root().find("vocab_size");
    if (size == nullptr || size->kind != PickleValue::Kind::integer) return {};
    return {size->number};
  }
  std::error_code error;
  if (!is_one_of(file.extension().native(), {".json", ".yaml", ".yml", ".toml"}) ||
      fs::file_size(file, error) > max_settings_bytes) {
    return {};
  }
  return vocab_sizes_in_text(peek_start(file, max_settings_bytes));
}

}  // namespace

bool AssumedTokenizer::fits(std::int64_t rows) const {
  for (std::int64_t multiple = 8; multiple <= 1024; multiple *= 2) {
    if (rows == (size + multiple - 1) / multiple * multiple) return true;
  }
  return rows == size;
}

std::optional<std::string> clue_against(const AssumedTokenizer& assumed, const fs::path& folder) {
  std::set<fs::path> files;
  collect_neighbours(folder.empty() ? "." : folder, 1, files);
  std::set<fs::path> loaded_folders;
  for (const fs::path& file : files) {
    if (is_named_as_tokenizer(file)) {
      const fs::path parent = file.parent_path();
      if (is_of_hugging_face(file) &&
          (!loaded_folders.insert(parent).second || folder_holds(parent, assumed)))
        continue;
      return file.string() + " may be of another tokenizer";
    }
    for (const std::int64_t size : vocab_sizes_in(file)) {
      if (!assumed.fits(size)) return fmt::format("{} has a vocab_size of {}", file.string(), size);
    }
  }
  return std::nullopt;
}

}  // namespace millrace::detail
