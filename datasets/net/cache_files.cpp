#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <fstream>
#include <mutex>
#include <optional>
#include <random>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/net/cache_files.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr std::string_view partial_prefix = ".partial-";
constexpr const char* claim_name = ".claim";
/// The claim of the last holder, if that one failed.
constexpr const char* failed_claim_name = ".failed";

std::string prefix_of_this_host() {
  return fmt::format("{}{}@", partial_prefix, host_name());
}

// A file system's locks may hold only within each host.
bool may_be_written_elsewhere(const fs::path& file) {
  std::error_code ignored;
  const std::string name = file.filename();
  return name.find('@') != std::string::npos && !name.starts_with(prefix_of_this_host()) &&
         fs::file_time_type::clock::now() - last_write_time(file, ignored) < std::chrono::hours(1);
}

/// What a killed process left. A live one that works without our lock holds its file's own.
void remove_dead_partial_files(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& file : files_with_prefix(folder, partial_prefix)) {
    if (may_be_written_elsewhere(file)) continue;
    const FileHandle left = open_in_cache(file, "r+e");
    if (left && flock(fileno(left.get()), LOCK_EX | LOCK_NB) == 0) fs::remove(file, ignored);
  }
}

struct Claim {
  bool is_dead = false;
  /// Empty if there is no such file.
  std::optional<fs::file_time_type> touched;
};

Claim read_claim(const fs::path& file) {
  std::string host;
  pid_t process = 0;
  // Opening it also makes NFS refresh the file's time.
  std::ifstream(file) >> process >> host;
  std::error_code error;
  const auto touched = last_write_time(file, error);
  if (error) return {};
  return {process > 0 && host == host_name() && kill(process, 0) != 0 && errno == ESRCH, touched};
}

/// Null if work goes on without the claim.
FileHandle wait_for_claim(const fs::path& folder, std::chrono::seconds patience,
                          const std::function<bool()>& is_done) {
  using std::chrono::steady_clock;
  constexpr std::chrono::minutes clock_skew(1);
  const auto earlier_failure = read_claim(folder / failed_claim_name).touched;
  std::optional<fs::file_time_type> seen;
  auto deadline = steady_clock::now() + patience;
  std::chrono::milliseconds pause(0);
  while (!is_done || !is_done()) {
    FileHandle file = open_in_cache(folder / claim_name, "wxe");
    if (file || errno != EEXIST) return file;
    const auto failure = read_claim(folder / failed_claim_name).touched;
    if (failure && failure != earlier_failure) break;
    const Claim claim = read_claim(folder / claim_name);
    if (std::exchange(seen, claim.touched) != claim.touched) {
      deadline = steady_clock::now() + patience;
    }
    if (claim.is_dead || steady_clock::now() >= deadline ||
        (seen && *seen + patience + clock_skew < fs::file_time_type::clock::now())) {
      std::error_code error;
      fs::remove(folder / claim_name, error);
      if (error) break;
      continue;
    }
    if (pause.count() == 0)
      notice("Waiting for another process that writes into " + folder.string());
    pause = std::min(pause + std::chrono::milliseconds(10), std::chrono::milliseconds(500));
    std::this_thread::sleep_for(pause);
  }
  return {nullptr, nullptr};
}

void touch_every_second(const std::stop_token& stop, int descriptor) {
  std::mutex mutex;
  std::condition_variable_any never;
  for (std::unique_lock lock(mutex); !stop.stop_requested();) {
    futimens(descriptor, nullptr);
    never.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
  }
}

}  // namespace

FileHandle open_in_cache(const fs::path& path, const char* mode) {
  return {std::fopen(path.c_str(), mode), [](std::FILE* file) { return std::fclose(file); }};
}

void cannot_write_cache(const fs::path& path, int error_number) {
  throw DownloadError(
      fmt::format("cannot write {} ({}); set MILLRACE_CACHE to a writable folder with room",
                  path.string(), std::generic_category().message(error_number)));
}

std::vector<fs::path> files_with_prefix(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) files.push_back(*entry);
  }
  return files;
}

CacheLock::CacheLock(fs::path folder, std::chrono::seconds patience,
                     const std::function<bool()>& is_done)
    : folder_(std::move(folder)), file_(nullptr, nullptr) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) cannot_write_cache(folder_, error.value());
  file_ = wait_for_claim(folder_, patience, is_done);
  if (!file_) return;
  dprintf(fileno(file_.get()), "%d %s\n", getpid(), host_name().c_str());
  heartbeat_ = std::jthread(touch_every_second, fileno(file_.get()));
  remove_dead_partial_files(folder_);
}

CacheLock::~CacheLock() {
  const fs::path claim = folder_ / claim_name;
  struct stat ours{};
  struct stat current{};
  // It may have passed on while this process was stopped.
  if (!file_ || fstat(fileno(file_.get()), &ours) != 0 || stat(claim.c_str(), &current) != 0 ||
      ours.st_ino != current.st_ino) {
    return;
  }
  std::error_code ignored;
  if (std::uncaught_exceptions() > exceptions_) {
    fs::rename(claim, folder_ / failed_claim_name, ignored);
  } else {
    fs::remove(folder_ / failed_claim_name, ignored);
    fs::remove(claim, ignored);
  }
}

PartialFile::PartialFile(fs::path target)
    : target_(std::move(target)),
      path_(target_.parent_path() /
            fmt::format("{}{}-{:08x}", prefix_of_this_host(), getpid(), std::random_device{}())),
      file_(open_in_cache(path_, "wbxe")) {
  if (!file_) cannot_write_cache(target_, errno);
  flock(fileno(file_.get()), LOCK_EX | LOCK_NB);
}

PartialFile::~PartialFile() {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

void PartialFile::append(std::span<const char> bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
      std::fflush(file_.get()) != 0) {
    cannot_write_cache(target_, errno);
  }
}

void PartialFile::publish() {
  if (fsync(fileno(file_.get())) != 0 || std::rename(path_.c_str(), target_.c_str()) != 0) {
    cannot_write_cache(target_, errno);
  }
}

}  // namespace millrace::detail
