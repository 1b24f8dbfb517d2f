// A tar's index is a file in the cache, named after the tar and the label column. It holds a stamp
// with the tar's size and version, then the fields in this machine's byte order, then a CRC-32.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include <fmt/format.h>
#include <libdeflate.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/shards/in_parallel.hpp>
#include <millrace/datasets/shards/tar_index.hpp>
#include <millrace/devices/device.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

/// Raise it whenever a scan would find something else, or a field changes.
constexpr int tar_index_version = 1;

/// Writes or reads the fields of an index, so that both follow one list.
class IndexCodec {
 public:
  explicit IndexCodec(std::string& output) : output_(&output) {}
  explicit IndexCodec(std::string_view input) : input_(input) {}

  void operator()(auto&... fields) { (code(fields), ...); }

 private:
  void code_bytes(void* data, std::size_t size) {
    if (size == 0) return;
    if (output_ != nullptr) {
      output_->append(static_cast<const char*>(data), size);
      return;
    }
    require(size);
    std::memcpy(data, input_.data(), size);
    input_.remove_prefix(size);
  }

  void require(std::size_t size) const {
    if (output_ == nullptr && size > input_.size()) throw InputError("an index ends early");
  }

  template <class Field>
  void code(Field& field) {
    if constexpr (std::is_trivially_copyable_v<Field>) {
      code_bytes(&field, sizeof field);
    } else {
      std::uint64_t size = field.size();
      code(size);
      require(size);
      field.resize(size);
      if constexpr (std::is_trivially_copyable_v<typename Field::value_type>) {
        code_bytes(field.data(), size * sizeof field[0]);
      } else {
        for (auto& element : field) code(element);
      }
    }
  }
  void code(LeftOut& one) { (*this)(one.what, one.count, one.why); }
  void code(Member& one) { (*this)(one.name, one.place); }
  void code(TarIndex& one) {
    ShardSamples& samples = one.samples;
    (*this)(one.is_compressed, one.content_bytes, one.digest, one.is_webdataset, one.members,
            samples.offsets, samples.sizes, samples.labels, samples.label_names, samples.names,
            samples.label_source, samples.unlabelled, samples.imageless, samples.unused,
            samples.fields, samples.has_flat_groups);
  }

  std::string* output_ = nullptr;
  std::string_view input_;
};

class IndexFile {
 public:
  IndexFile(const Object& tar, const std::string& label_column) {
    std::error_code error;
    const std::string name =
        tar.is_remote() ? tar.name() : fs::weakly_canonical(tar.name(), error).string();
    stamp_ = fmt::format("millrace tar index {}\n{}\n{}\n{} {}\n", tar_index_version, name,
                         label_column, tar.size(), tar.version());
    const fs::path cache = find_cache_folder();
    // With no version, nothing would tell that the tar has changed.
    if (cache.empty() || error || tar.version().empty()) return;
    path_ = cache / "shard-indexes" / short_digest(folder_part(name)) /
            short_digest(name + '\n' + label_column);
  }

  fs::path folder() const { return path_.parent_path(); }

  /// Nothing if it is missing, out of date or damaged.
  std::optional<TarIndex> load() const try {
    const OpenFile file(path_);
    std::string bytes(file.size(), '\0');
    file.read(0, std::as_writable_bytes(std::span(bytes)));
    if (!bytes.starts_with(stamp_) || bytes.size() < stamp_.size() + checksum_digits) return {};
    const auto body = std::string_view(bytes).substr(0, bytes.size() - checksum_digits);
    if (!bytes.ends_with(checksum_text(body))) return {};
    TarIndex index;
    IndexCodec(body.substr(stamp_.size()))(index);
    return index;
  } catch (const Error&) {
    return {};
  }

  /// Throws `DownloadError`.
  void save(TarIndex& index) const {
    if (path_.empty()) return;
    std::string bytes = stamp_;
    IndexCodec{bytes}(index);
    bytes += checksum_text(bytes);
    std::error_code met_again;
    fs::create_directories(folder(), met_again);
    write_cache_file(path_, bytes);
  }

 private:
  static constexpr std::size_t checksum_digits = 8;
  static std::string checksum_text(std::string_view body) {
    return fmt::format("{:08x}", libdeflate_crc32(0, body.data(), body.size()));
  }

  std::string stamp_;
  fs::path path_;
};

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

std::vector<TarIndex> index_tars(const std::vector<ObjectPtr>& tars,
                                 const std::string& label_column) {
  // Beyond one for each core, threads hide the latency of a network or its file system.
  const std::size_t threads = std::clamp(2 * usable_cores(), 8, 32);
  std::vector<std::optional<TarIndex>> found(tars.size());
  in_parallel(tars.size(), threads,
              [&](std::size_t i) { found[i] = IndexFile(*tars[i], label_column).load(); });
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < tars.size(); ++i) {
    if (!found[i]) missing.push_back(i);
  }
  if (!missing.empty()) {
    // Ranks that start together find different indexes missing, but all have the same last tar.
    const fs::path folder = IndexFile(*tars.back(), label_column).folder();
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
      const IndexFile file(*tar, label_column);
      std::optional<TarIndex>& index = found[missing[turn]];
      if ((index = file.load())) return;
      std::int64_t told = 0;
      index = scan_tar(tar, label_column, [&](std::int64_t bytes) {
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
