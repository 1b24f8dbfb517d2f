#pragma once

// The folders in the cache's text/, one for each token file, and which of them must go.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace millrace::detail {

constexpr const char* cached_tokens_name = "tokens";
/// A token file has no place for the count of records with no text, so it lies beside it.
constexpr const char* empty_records_name = "empty-records";

/// Where an entry's tokens came from. Entries of earlier versions have none.
struct EntryOrigin {
  /// Digests of which text it is, and of that text's state.
  std::string source, stamp;
  /// When the token file was last written to.
  std::int64_t modified = 0;

  static std::optional<EntryOrigin> of(const std::filesystem::path& entry);
  void save(const std::filesystem::path& entry) const;
};

/// In bytes, from MILLRACE_TOKEN_CACHE_GIB. Throws InputError.
std::uintmax_t token_cache_limit();

/// Removes from `folder` what killed processes left, and the entries for other states of the text
/// that `current` names. Then evicts the least recently used until the rest fit in `limit` bytes.
/// Unfinished tokens count as finished ones do, for a week.
/// Entries that hold a lease stay, and so does every file that Millrace did not write.
void trim_token_cache(const std::filesystem::path& folder, const EntryOrigin& current,
                      std::uintmax_t limit);

}  // namespace millrace::detail
