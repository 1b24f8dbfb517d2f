#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <vector>

#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/text/cache_entries.hpp>
#include <millrace/datasets/text/unfinished_file.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr const char* origin_name = "origin";
/// The hidden ones are those of `CacheLock`, now and in version 0.1.0.
constexpr std::array entry_file_names{cached_tokens_name, empty_records_name, origin_name,
                                      ".claim",           ".failed",          ".lock"};

constexpr const char* limit_variable = "MILLRACE_TOKEN_CACHE_GIB";
constexpr const char* default_limit_gibibytes = "10";

bool is_hexadecimal(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

struct CachedText {
  fs::path folder;
  fs::file_time_type used;
  std::uintmax_t bytes = 0;
};

std::uintmax_t bytes_of_entry(const fs::path& entry) {
  std::uintmax_t bytes = 0;
  for (const char* name : entry_file_names) {
    std::error_code missing;
    if (const auto size = file_size(entry / name, missing); !missing) bytes += size;
  }
  return bytes;
}

/// Returns whether its tokens are gone.
bool evict_entry(const fs::path& entry) {
  // In a shared cache they may be another user's.
  if (unlink((entry / cached_tokens_name).c_str()) != 0 && errno != ENOENT) return false;
  for (const char* name : entry_file_names) unlink((entry / name).c_str());
  for (const auto& unfinished : tidy_unfinished_files(entry))
    remove_unfinished_file(unfinished.path);
  rmdir(entry.c_str());
  return true;
}

}  // namespace

std::optional<EntryOrigin> EntryOrigin::of(const fs::path& entry) {
  EntryOrigin origin;
  std::ifstream in(entry / origin_name);
  if (in >> origin.source >> origin.stamp >> origin.modified) return origin;
  return std::nullopt;
}

void EntryOrigin::save(const fs::path& entry) const {
  write_cache_file(entry / origin_name, fmt::format("{} {} {}\n", source, stamp, modified));
}

std::uintmax_t token_cache_limit() {
  const std::string text = environment(limit_variable, default_limit_gibibytes);
  const double gibibytes = parse_exactly<double>(text).value_or(-1);
  if (!(gibibytes >= 0)) {
    throw InputError(fmt::format("{} is {}; set it to a number of GiB, such as 50 or 0.5",
                                 limit_variable, excerpt(text)));
  }
  return static_cast<std::uintmax_t>(std::min(gibibytes * 0x1p30, 0x1p62));
}

void trim_token_cache(const fs::path& folder, const EntryOrigin& current, std::uintmax_t limit) {
  std::vector<CachedText> idle;
  std::uintmax_t total = 0;
  for (const fs::path& entry : files_with_prefix(folder, "")) {
    std::error_code ignored;
    if (!is_hexadecimal(entry.filename().native(), 16) ||
        !is_directory(symlink_status(entry, ignored))) {
      continue;
    }
    CachedText text{entry, last_write_time(entry, ignored), bytes_of_entry(entry)};
    const std::vector<UnfinishedFolder> unfinished = tidy_unfinished_files(entry);
    for (const UnfinishedFolder& each : unfinished) text.bytes += each.bytes;
    if (!remove_leftovers(entry)) {
      const auto origin = EntryOrigin::of(entry);
      const bool is_stale =
          origin && origin->source == current.source && origin->stamp != current.stamp;
      if (is_stale || !exists(entry / cached_tokens_name, ignored)) {
        if (unfinished.empty() && evict_entry(entry)) continue;
      }
      idle.push_back(text);
    }
    total += text.bytes;
  }

  std::ranges::sort(idle, {}, &CachedText::used);
  const std::uintmax_t before = total;
  for (const CachedText& text : idle) {
    if (total > limit && evict_entry(text.folder)) total -= text.bytes;
  }
  if (total == before) return;
  notice(fmt::format("Evicted {} of other texts' tokens from {}; {} sets its limit",
                     readable_size(before - total), folder.string(), limit_variable));
}

}  // namespace millrace::detail
