#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <mutex>
#include <optional>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/in_parallel.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/shards/index_file.hpp>
#include <millrace/datasets/shards/tar_index.hpp>
#include <millrace/devices/device.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

/// Raise it whenever a scan would find something else, or a field changes.
constexpr int tar_index_version = 3;

IndexFile index_file_of(const Object& tar, const std::string& label_column) {
  return {fmt::format("tar index {}", tar_index_version), tar, label_column};
}

/// Says nothing about scans that are over within moments.
class ScanProgress {
 public:
  ScanProgress(std::string folder, std::size_t tars) : folder_(std::move(folder)), tars_(tars) {}

  void add(std::int64_t bytes, std::size_t tars) {
    const std::scoped_lock lock(mutex_);
    bytes_ += bytes;
    done_ += tars;
    const auto now = std::chrono::steady_clock::now();
    if (now < due_) return;
    due_ = now + std::chrono::seconds(10);
    notice(fmt::format("Indexing the tars in {}, which is done once: {} of {} so far, {}",
                       folder_.empty() ? "." : folder_, done_, tars_, readable_size(bytes_)));
  }

 private:
  std::string folder_;
  std::size_t tars_, done_ = 0;
  std::int64_t bytes_ = 0;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point due_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(2);
};

}  // namespace

void code_fields(IndexCodec& code, LeftOut& one) {
  code(one.what, one.count, one.why);
}

void code_fields(IndexCodec& code, Member& one) {
  code(one.name, one.place);
}

void code_fields(IndexCodec& code, TarIndex& one) {
  ShardSamples& samples = one.samples;
  code(one.is_compressed, one.content_bytes, one.digest, one.is_webdataset, one.members,
       samples.offsets, samples.sizes, samples.labels, samples.label_names, samples.names,
       samples.label_source, samples.unlabelled, samples.imageless, samples.unused, samples.fields,
       samples.has_flat_groups, samples.is_label_guessed, samples.splits);
}

std::vector<TarIndex> index_tars(const std::vector<ObjectPtr>& tars,
                                 const std::string& label_column) {
  // Beyond one for each core, threads hide the latency of a network or its file system.
  const std::size_t threads = std::clamp(2 * usable_cores(), 8, 32);
  std::vector<std::optional<TarIndex>> found(tars.size());
  in_parallel(tars.size(), threads, [&](std::size_t i) {
    found[i] = index_file_of(*tars[i], label_column).load<TarIndex>();
  });
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < tars.size(); ++i) {
    if (!found[i]) missing.push_back(i);
  }
  if (!missing.empty()) {
    // Ranks that start together find different indexes missing, but all have the same last tar.
    const fs::path folder = index_file_of(*tars.back(), label_column).folder();
    std::optional<CacheLock> lock;
    std::atomic<bool> is_unwritable = false;
    const auto try_writing = [&](const auto& write) {
      try {
        if (!is_unwritable) write();
      } catch (const DownloadError& error) {
        if (is_unwritable.exchange(true)) return;
        notice(fmt::format("Each start will scan the tars again: {}", error.what()));
      }
    };
    if (!folder.empty()) try_writing([&] { lock.emplace(folder, std::chrono::seconds(30)); });
    ScanProgress progress(std::string(folder_part(tars[missing[0]]->name())), missing.size());
    in_parallel(missing.size(), threads, [&](std::size_t turn) {
      const ObjectPtr& tar = tars[missing[turn]];
      const IndexFile file = index_file_of(*tar, label_column);
      std::optional<TarIndex>& index = found[missing[turn]];
      index = file.load<TarIndex>();
      if (index) return;
      std::int64_t told = 0;
      index = scan_tar(tar, label_column, [&](std::int64_t bytes) {
        throw_if_cancelled();
        told += bytes;
        progress.add(bytes, 0);
      });
      try_writing([&] { file.save(*index); });
      progress.add(index->content_bytes - told, 1);
    });
  }
  std::vector<TarIndex> indexes;
  indexes.reserve(found.size());
  for (auto& index : found) indexes.push_back(std::move(index).value_or(TarIndex()));
  return indexes;
}

}  // namespace millrace::detail
