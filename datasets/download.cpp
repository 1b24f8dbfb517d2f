#include <algorithm>
#include <format>
#include <iterator>
#include <optional>

#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/environment.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/net/checksum.hpp>
#include <millrace/datasets/net/transfer.hpp>
#include <millrace/devices/backend/cache_folder.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;
using detail::environment;
using detail::join_url;

std::optional<detail::TransferFailure> try_url(const std::string& url, const Download& download,
                                               const RemoteFile& file, const fs::path& folder) {
  detail::PartialFile partial(folder / file.name);
  const detail::Request request{.url = url,
                                .name = file.name,
                                .max_bytes = file.max_bytes,
                                .connect_timeout = download.connect_timeout,
                                .stall_timeout = download.stall_timeout};
  if (auto failure = detail::transfer(request, partial).failure) return failure;
  if (!detail::has_checksum(partial.path(), file.checksum)) {
    return detail::TransferFailure{.cause = "wrong checksum"};
  }
  partial.publish();
  return std::nullopt;
}

[[noreturn]] void fail_download(const std::string& message, bool for_want_of_network) {
  if (for_want_of_network) throw detail::NoNetworkError(message);
  throw DownloadError(message);
}

/// Moves the server that worked to the front, so a dead one costs its time-out only once.
/// `may_lack_network` is whether nothing so far shows another cause of failure.
void fetch_file(const Download& download, const RemoteFile& file, const fs::path& folder,
                std::vector<std::string>& servers, bool mirrored, bool may_lack_network) {
  std::string causes;
  for (auto server = servers.begin(); server != servers.end(); ++server) {
    const std::string url = join_url(*server, file.name);
    const auto failure = try_url(url, download, file, folder);
    if (!failure) {
      std::rotate(servers.begin(), server, std::next(server));
      return;
    }
    causes += std::format("{}{}: {}", causes.empty() ? "" : "; ", detail::without_credentials(url),
                          failure->cause);
    may_lack_network = may_lack_network && failure->unreachable;
    if (mirrored && failure->silent) break;
  }
  fail_download(
      std::format("cannot download {} ({}); {}, or put the file in {}", file.name,
                  causes.empty() ? "no server is known" : causes,
                  mirrored ? "check MILLRACE_MIRROR" : "check the network, set MILLRACE_MIRROR",
                  folder.string()),
      may_lack_network);
}

}  // namespace

fs::path cache_folder() {
  if (fs::path folder = backend::find_cache_folder(); !folder.empty()) return folder;
  fail_download("there is no cache folder, because HOME is not set; set MILLRACE_CACHE",
                detail::is_switched_on("MILLRACE_OFFLINE"));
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
  bool may_lack_network = damaged == needed.end();
  if (detail::is_switched_on("MILLRACE_OFFLINE")) {
    const RemoteFile& file = may_lack_network ? needed.front() : *damaged;
    fail_download(
        std::format(
            "{} {} and MILLRACE_OFFLINE forbids a download; unset it, or put the file there",
            (folder / file.name).string(), state(file)),
        may_lack_network);
  }

  const std::string mirror = environment("MILLRACE_MIRROR");
  auto servers =
      mirror.empty() ? download.servers : std::vector{join_url(mirror, download.name), mirror};
  const detail::CacheLock lock(folder, download.connect_timeout + download.stall_timeout);
  for (const auto& file : needed) {
    if (cached(file)) continue;
    notice(std::format("{} {}; downloading it", (folder / file.name).string(), state(file)));
    fetch_file(download, file, folder, servers, !mirror.empty(), may_lack_network);
    may_lack_network = false;
  }
  return folder;
}

}  // namespace millrace
