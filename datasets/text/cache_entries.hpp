#pragma once

// The folders in the cache's text/, one for each token file: who uses them, and which must go.
// None of this needs file locks, which cluster file systems may lack.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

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

/// Keeps every process from evicting these entries, and makes them the most recently used. It does
/// nothing in a cache that cannot be written.
class EntryLease {
 public:
  explicit EntryLease(const std::vector<std::filesystem::path>& entries);
  EntryLease(const EntryLease&) = delete;
  EntryLease& operator=(const EntryLease&) = delete;
  ~EntryLease();

 private:
  std::vector<std::filesystem::path> files_;
  std::jthread renewal_;
};

/// In bytes, from MILLRACE_TOKEN_CACHE_GIB. Throws InputError.
std::uintmax_t token_cache_limit();

/// Removes from `folder` what killed processes left, and the entries for other states of the text
/// that `current` names. Then evicts the least recently used until the rest fit in `limit` bytes.
/// Entries that are in use stay, and so does every file that Millrace did not write.
void trim_token_cache(const std::filesystem::path& folder, const EntryOrigin& current,
                      std::uintmax_t limit);

/// Removes the partial files and leases in `folder` whose process has ended. Returns whether any
/// others are there.
bool remove_leftovers(const std::filesystem::path& folder);

}  // namespace millrace::detail
