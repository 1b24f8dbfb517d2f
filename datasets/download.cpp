#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/net/resumable_file.hpp>
#include <millrace/datasets/net/retry.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;
using detail::join_url;

[[noreturn]] void fail_download(const std::string& message, bool for_want_of_network) {
  if (for_want_of_network) throw NoNetworkError(message);
  throw DownloadError(message);
}

/// The servers of one `fetch`, with the one that worked last in front, so that a dead one costs its
/// time-out only once.
struct ServerList {
  std::vector<std::string> folders;
  bool is_mirror = false;
  bool first_has_worked = false;
};

/// `may_lack_network` is whether nothing so far shows another cause of failure.
void fetch_file(const Download& download, const RemoteFile& file, detail::ResumableFile& part,
                ServerList& servers, bool may_lack_network) {
  std::vector<detail::Request> requests;
  requests.reserve(servers.folders.size());
  for (const std::string& folder : servers.folders) {
    requests.push_back({.url = join_url(folder, file.name),
                        .name = file.name,
                        .max_bytes = file.max_bytes,
                        .connect_timeout = download.connect_timeout,
                        .stall_timeout = download.stall_timeout,
                        .checksum = [&](const detail::Response&) { return file.checksum; },
                        .was_reached = servers.first_has_worked && requests.empty()});
  }
  const detail::RetryOutcome outcome =
      detail::transfer_with_retries(std::move(requests), part, servers.is_mirror);
  if (outcome.response.failure) {
    fail_download(
        fmt::format(
            "cannot download {} ({}); {}, or put the file in {}", file.name, outcome.causes,
            servers.is_mirror ? "check MILLRACE_MIRROR" : "check the network, set MILLRACE_MIRROR",
            part.target().parent_path().string()),
        may_lack_network && outcome.lacks_network);
  }
  part.publish();
  std::swap(servers.folders.front(), servers.folders[outcome.source]);
  servers.first_has_worked = true;
}

}  // namespace

fs::path cache_folder() {
  if (fs::path folder = find_cache_folder(); !folder.empty()) return folder;
  fail_download("there is no cache folder, because HOME is not set; set MILLRACE_CACHE",
                is_switched_on("MILLRACE_OFFLINE"));
}

fs::path fetch(const Download& download) {
  fs::path folder = cache_folder() / download.name;
  const auto cached = [&](const RemoteFile& file) {
    return detail::has_checksum(folder / file.name, file.checksum);
  };
  const auto is_there = [&](const RemoteFile& file) {
    std::error_code ignored;
    return fs::exists(folder / file.name, ignored);
  };
  const auto state = [&](const RemoteFile& file) {
    return is_there(file) ? "fails its checksum" : "is missing";
  };
  // A complete cache is only read, so it may be read-only.
  std::vector<RemoteFile> needed = download.files;
  std::erase_if(needed, cached);
  if (needed.empty()) return folder;
  const auto damaged = std::ranges::find_if(needed, is_there);
  const bool may_lack_network = damaged == needed.end();
  if (is_switched_on("MILLRACE_OFFLINE")) {
    const RemoteFile& file = may_lack_network ? needed.front() : *damaged;
    fail_download(
        fmt::format(
            "{} {} and MILLRACE_OFFLINE forbids a download; unset it, or put the file there",
            (folder / file.name).string(), state(file)),
        may_lack_network);
  }

  const std::string mirror = environment("MILLRACE_MIRROR");
  ServerList servers{
      mirror.empty() ? download.servers : std::vector{join_url(mirror, download.name), mirror},
      !mirror.empty()};
  // Of many processes that wait, each checks what has come by itself, and not in its turn.
  const detail::CacheLock lock(folder, download.connect_timeout + download.stall_timeout, [&] {
    return damaged == needed.end() && std::ranges::all_of(needed, is_there);
  });
  for (const auto& file : needed) {
    if (cached(file)) continue;
    notice(fmt::format("{} {}; downloading it", (folder / file.name).string(), state(file)));
    detail::ResumableFile part(folder / file.name, lock.is_held());
    fetch_file(download, file, part, servers, may_lack_network);
  }
  return folder;
}

}  // namespace millrace
