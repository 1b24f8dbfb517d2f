#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/net/cancel.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr const char* claim_name = ".claim";
/// The claim of the last holder, if that one failed.
constexpr const char* failed_claim_name = ".failed";

template <class Refusal>
void write_or_refuse(const fs::path& file, const FileWriter& write, const char* cure) try {
  AtomicFile output(file);
  write(output);
  output.commit();
} catch (const WriteError& error) {
  throw Refusal(std::string(error.what()) + cure);
}

bool is_older_than(const fs::path& file, std::chrono::seconds age) {
  std::error_code gone;
  const auto written = last_write_time(file, gone);
  return !gone && written + age < fs::file_time_type::clock::now();
}

}  // namespace

void cannot_write_cache(const fs::path& path, int error_number) {
  throw DownloadError(fmt::format("cannot write {}: {}{}", path.string(),
                                  std::generic_category().message(error_number), cache_cure));
}

void write_cache_file(const fs::path& file, const FileWriter& write) {
  write_or_refuse<DownloadError>(file, write, cache_cure);
}

void write_cache_file(const fs::path& file, std::string_view text) {
  write_cache_file(file, [&](AtomicFile& output) { output.append(text); });
}

void write_user_file(const fs::path& file, const FileWriter& write) {
  std::error_code ignored;
  const auto status = fs::status(file, ignored);
  if (exists(status) && !is_regular_file(status)) {
    refuse(file, "is a folder or a device; name the file to write");
  }
  fs::create_directories(file.parent_path(), ignored);
  write_or_refuse<InputError>(file, write, "; name a writable place with room");
}

CacheLock::CacheLock(fs::path folder, std::chrono::seconds patience,
                     const std::function<bool()>& is_done)
    : folder_(std::move(folder)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) cannot_write_cache(folder_, error.value());
  wait_for_lease(patience, is_done);
  if (lease_ && lease_->error() != 0) lease_.reset();
  if (lease_) remove_leftovers(folder_);
}

void CacheLock::wait_for_lease(std::chrono::seconds patience,
                               const std::function<bool()>& is_done) {
  using namespace std::chrono_literals;
  using std::chrono::steady_clock;
  constexpr auto clock_skew = 1min;
  const fs::path claim = folder_ / claim_name;
  const auto earlier_failure = read_lease(folder_ / failed_claim_name);
  std::optional<std::string> seen;
  auto deadline = steady_clock::now() + patience;
  for (auto pause = 0ms; !is_done || !is_done();) {
    if (lease_.emplace(folder_, 1s, claim_name).error() != EEXIST) return;
    const auto failure = read_lease(folder_ / failed_claim_name);
    if (failure && failure != earlier_failure) return;
    const auto text = read_lease(claim);
    if (std::exchange(seen, text) != text) deadline = steady_clock::now() + patience;
    if (holder_in_text(text.value_or("")) == MarkOwner::ended || steady_clock::now() >= deadline ||
        is_older_than(claim, patience + clock_skew)) {
      std::error_code error;
      fs::remove(claim, error);
      if (error) return;
      continue;
    }
    if (pause == 0ms) notice("Waiting for another process that writes into " + folder_.string());
    pause = std::min(pause + 10ms, 500ms);
    sleep_or_cancel(pause);
  }
}

CacheLock::~CacheLock() {
  // It may have passed on while this process was stopped.
  if (!lease_ || !lease_->is_held()) return;
  std::error_code ignored;
  if (std::uncaught_exceptions() > exceptions_) {
    fs::rename(lease_->file(), folder_ / failed_claim_name, ignored);
  } else {
    fs::remove(folder_ / failed_claim_name, ignored);
  }
}

}  // namespace millrace::detail
