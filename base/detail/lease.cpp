#include <array>
#include <atomic>
#include <cerrno>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/lease.hpp>
#include <millrace/base/detail/sleep.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

namespace {

constexpr std::string_view lease_prefix = ".lease-";

/// A lease that finds no place here is left to expire.
std::array<std::atomic<const Lease*>, 64> live_leases;

void replace_live_lease(const Lease* before, const Lease* now) {
  for (std::atomic<const Lease*>& place : live_leases) {
    if (const Lease* expected = before; place.compare_exchange_strong(expected, now)) return;
  }
}

}  // namespace

// A lease is opened anew for each use, as only that makes NFS ask the server.

Lease::Lease(const fs::path& folder, std::chrono::seconds period, std::string_view name)
    : file_(absolute(folder) /
            (name.empty() ? std::string(lease_prefix) + mark_ : std::string(name))) {
  if (!FileDescriptor(file_, O_WRONLY | O_CREAT | O_EXCL)) {
    error_ = errno;
    return;
  }
  renew(0);
  try {
    renewal_ = std::jthread([this, period](const std::stop_token& stop) {
      for (std::int64_t count = 1; sleep_unless_stopped(period, stop); ++count) renew(count);
    });
  } catch (...) {
    unlink(file_.c_str());
    throw;
  }
  replace_live_lease(nullptr, this);
}

Lease::~Lease() {
  replace_live_lease(this, nullptr);
  renewal_ = {};  // NFS cannot remove a file that is open
  if (is_held()) unlink(file_.c_str());
}

void Lease::release_all() {
  for (const Lease* lease : live_leases) {
    if (lease == nullptr) continue;
    std::array<char, 256> text{};
    const ssize_t size =
        read(FileDescriptor(lease->file_, O_RDONLY).number(), text.data(), text.size());
    if (size >= 0 && lease->is_own({text.data(), static_cast<std::size_t>(size)}))
      unlink(lease->file_.c_str());
  }
}

// A full disk may have left the text empty.
bool Lease::is_own(std::string_view text) const {
  return mark_.starts_with(text.substr(0, mark_.size()));
}

bool Lease::is_held() const {
  if (error_ != 0) return false;
  const std::optional<std::string> text = read_lease(file_);
  return text ? is_own(*text) : errno != ENOENT;
}

// A renewal that fails can only lose the lease.
void Lease::renew(std::int64_t count) const {
  const FileDescriptor file(file_, O_RDWR);
  if (!file || !is_own(file.read_some()) || lseek(file.number(), 0, SEEK_SET) != 0) return;
  const std::string text = fmt::format("{} {}\n", mark_, count);
  [[maybe_unused]] const ssize_t ignored = write(file.number(), text.data(), text.size());
}

std::optional<std::string> read_lease(const fs::path& file) {
  const FileDescriptor opened(file, O_RDONLY);
  return opened ? std::optional(opened.read_some()) : std::nullopt;
}

MarkOwner holder_in_text(const std::string& text) {
  return owner_of_mark(text.substr(0, text.find(' ')));
}

MarkOwner holder_of(const fs::path& file) {
  const std::string name = file.filename();
  return name.starts_with(lease_prefix) ? owner_of_mark(name.substr(lease_prefix.size()))
                                        : MarkOwner::none;
}

bool remove_leftovers(const fs::path& folder) {
  bool in_use = false;
  for (const fs::path& file : files_with_prefix(folder, ".")) {
    if (holder_of(file) == MarkOwner::none && !target_of_temporary(file)) continue;
    if (is_abandoned(file, std::chrono::hours(1))) {
      unlink(file.c_str());
    } else {
      in_use = true;
    }
  }
  return in_use;
}

}  // namespace millrace::detail
