#pragma once

#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/text_data.hpp>

#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"
#include "support/files.hpp"

namespace millrace::testing {

using Ids = std::vector<std::int32_t>;

/// A scratch folder, a cache of its own, and the notices given.
struct TextRig {
  ScratchFolder folder;
  ScratchFolder cache;
  ScopedVariable variable{"MILLRACE_CACHE", cache.path().string()};
  Notices notices;

  /// Writes a file in the folder.
  TextSource write(const std::string& name, std::string_view bytes) const;
};

/// Writes `vocab.json` and `merges.txt`: each byte is its own id, then come the results of
/// `small_merges`, then `<|endoftext|>`.
void write_small_bpe(const std::filesystem::path& folder);
Tokenizer small_bpe();
Tokenizer bpe_with_marks(DocumentMarks marks);
extern const std::vector<std::pair<std::string, std::string>> small_merges;

/// `filter` is libarchive's name, such as "zstd".
std::string compressed_by(const char* filter, const std::string& bytes);
std::string json_lines(const std::vector<std::string>& documents);

/// Words, spaces, contractions, Chinese, emoji and special tokens, with no carriage return.
std::string random_text(std::mt19937& random, int parts);
/// With a few bytes changed, added or removed.
std::string mutated(std::string bytes, std::mt19937& random);

/// The first id and all targets.
Ids ids_of(const DatasetPtr& windows);
std::string decoded_by(const Tokenizer& tokenizer, const TextSource& source);
/// The text that training reads from `source` with its own characters.
std::string text_of(const TextSource& source);

}  // namespace millrace::testing
