#pragma once

#include <filesystem>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <millrace/datasets/text/token_cache.hpp>
#include <millrace/datasets/text/token_writer.hpp>

#include "datasets/parquet/parquet_writer.hpp"
#include "datasets/text/texts.hpp"

namespace millrace::testing {

using Documents = std::vector<std::string>;

/// Every tenth is empty, and a few are long.
inline Documents made_documents(int count) {
  std::mt19937 random(count);
  Documents documents;
  for (int i = 0; i < count; ++i) {
    const int parts = i % 37 == 5 ? 900 : static_cast<int>(random() % 40);
    documents.push_back(i % 10 == 3 ? "" : "x\r\n" + random_text(random, parts));
  }
  return documents;
}

/// In the format that the name tells. Parquet has a null for every other empty document.
inline void write_documents(const std::filesystem::path& file,
                            std::span<const std::string> documents) {
  if (file.extension() == ".parquet") {
    ColumnToWrite ids{.name = "id"};
    ColumnToWrite text{.name = "text"};
    bool is_null = false;
    for (const std::string& document : documents) {
      ids.values.emplace_back("<urn>");
      is_null = is_null != document.empty();
      text.values.push_back(document.empty() && is_null ? std::nullopt : std::optional(document));
    }
    return write_parquet(file, {ids, text}, {.group_rows = {7, 0, 50}});
  }
  const std::string lines = json_lines({documents.begin(), documents.end()});
  write_text(file, file.extension() == ".gz"    ? gzipped(lines)
                   : file.extension() == ".zst" ? compressed_by("zstd", lines)
                                                : lines);
}

/// Uneven ones, of which the second is empty: `0ENDING` to `4ENDING`.
inline void write_shards(const std::filesystem::path& folder, const std::string& ending,
                         const Documents& documents) {
  const std::size_t all = documents.size();
  const std::vector<std::size_t> starts{0, all / 2, all / 2, (all / 2) + 1, all - 9, all};
  for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
    write_documents(folder / (std::to_string(i) + ending),
                    std::span(documents).subspan(starts[i], starts[i + 1] - starts[i]));
  }
}

/// As `write_token_file`. Returns the bytes of the file, and its count of empty records.
inline std::string tokenized(const detail::TextFiles& files, const TextSource& source,
                             const Tokenizer& tokenizer, const std::filesystem::path& target,
                             const detail::PassTuning& tuning = {}) {
  const auto counts = detail::tokenize_files(
      files, source, tokenizer, {.stamp = detail::stamp_of_text(files), .tuning = tuning}, target);
  return read_text(target) + std::to_string(counts.empty_records);
}

inline std::string tokenized(const TextSource& source, const Tokenizer& tokenizer,
                             const std::filesystem::path& target,
                             const detail::PassTuning& tuning = {}) {
  return tokenized(detail::find_text_files(source), source, tokenizer, target, tuning);
}

}  // namespace millrace::testing
