#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <fstream>
#include <mutex>
#include <random>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/io/text.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/text/cache_entries.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr const char* origin_name = "origin";
/// The hidden ones are those of `CacheLock`, now and in version 0.1.0.
constexpr std::array entry_file_names{cached_tokens_name, empty_records_name, origin_name,
                                      ".claim",           ".failed",          ".lock"};

constexpr const char* limit_variable = "MILLRACE_TOKEN_CACHE_GIB";
constexpr double default_limit_gibibytes = 10;

constexpr std::chrono::minutes lease_renewal(10);
/// After this long with no write, the process of a file counts as ended.
constexpr std::chrono::hours silence_elsewhere(1);
/// On this host the process's id tells, unless it has been given out again.
constexpr std::chrono::hours silence_here(24);

bool is_hexadecimal(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

struct FileOwner {
  std::string host;
  pid_t process = 0;
};

/// Leases and partial files are named .KIND-HOST@PROCESS-RANDOM.
std::optional<FileOwner> owner_in_name(std::string_view name) {
  const std::size_t at = name.rfind('@');
  const std::size_t last = name.rfind('-');
  if ((!name.starts_with(".lease-") && !name.starts_with(".partial-")) || at > last ||
      !is_hexadecimal(name.substr(last + 1), 8)) {
    return std::nullopt;
  }
  const std::size_t first = name.find('-') + 1;
  FileOwner owner{std::string(name.substr(first, at - first))};
  std::from_chars(&name[at + 1], &name[last], owner.process);
  return owner.process > 0 ? std::optional(owner) : std::nullopt;
}

/// A writer in another container has an id that means nothing here, but it may hold a lock.
bool is_locked(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return false;
  const bool locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return locked;
}

bool has_ended(const FileOwner& owner, const fs::path& file) {
  std::error_code gone;
  const auto written = last_write_time(file, gone);
  if (gone) return true;
  const auto silence = fs::file_time_type::clock::now() - written;
  if (owner.host != host_name()) return silence > silence_elsewhere;
  const bool runs = kill(owner.process, 0) == 0 || errno != ESRCH;
  return (!runs || silence > silence_here) && !is_locked(file);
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
  PartialFile file(entry / origin_name);
  file.append(fmt::format("{} {} {}\n", source, stamp, modified));
  file.publish();
}

// Making and removing a lease also move the time of its folder, which is that of the last use.
EntryLease::EntryLease(const std::vector<fs::path>& entries) {
  for (const fs::path& entry : entries) {
    std::error_code ignored;
    create_directories(entry, ignored);
    files_.push_back(absolute(entry) / fmt::format(".lease-{}@{}-{:08x}", host_name(), getpid(),
                                                   std::random_device{}()));
    std::ofstream{files_.back()};
  }
  renewal_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleep;
    while (!sleep.wait_for(lock, stop, lease_renewal, [&] { return stop.stop_requested(); })) {
      for (const fs::path& file : files_) utimensat(AT_FDCWD, file.c_str(), nullptr, 0);
    }
  });
}

EntryLease::~EntryLease() {
  for (const fs::path& file : files_) unlink(file.c_str());
}

std::uintmax_t token_cache_limit() {
  const std::string text = environment(limit_variable);
  double gibibytes = default_limit_gibibytes;
  const char* end = text.data() + text.size();
  const auto [reached, error] = std::from_chars(text.data(), end, gibibytes);
  if (!text.empty() && (reached != end || error != std::errc{} || !(gibibytes >= 0))) {
    throw InputError(fmt::format("{} is {}; set it to a number of GiB, such as 50 or 0.5",
                                 limit_variable, excerpt(text)));
  }
  return static_cast<std::uintmax_t>(std::min(gibibytes * 0x1p30, 0x1p62));
}

bool remove_leftovers(const fs::path& folder) {
  bool in_use = false;
  for (const fs::path& file : files_with_prefix(folder, ".")) {
    const auto owner = owner_in_name(file.filename().native());
    if (!owner) continue;
    if (has_ended(*owner, file)) {
      unlink(file.c_str());
    } else {
      in_use = true;
    }
  }
  return in_use;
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
    const CachedText text{entry, last_write_time(entry, ignored), bytes_of_entry(entry)};
    if (!remove_leftovers(entry)) {
      const auto origin = EntryOrigin::of(entry);
      const bool is_stale =
          origin && origin->source == current.source && origin->stamp != current.stamp;
      if ((is_stale || !exists(entry / cached_tokens_name, ignored)) && evict_entry(entry))
        continue;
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
  notice(fmt::format("Evicted {} MiB of other texts' tokens from {}; {} sets its limit",
                     ((before - total - 1) >> 20U) + 1, folder.string(), limit_variable));
}

}  // namespace millrace::detail
