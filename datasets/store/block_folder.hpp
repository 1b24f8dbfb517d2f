#pragma once

// The files of the block cache, and the bound on their total. A block is NAME.part while it is
// written, with the size that is reserved for it, and then NAME. Its modification time is its last
// use. Files come, go and change size only under the lock of the file `total`, which holds their
// sum.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/store/total_file.hpp>

namespace millrace::detail {

/// Many threads and processes use one at once. Those that write throw `CacheUnusable`.
class BlockFolder {
 public:
  /// A block that this thread alone is writing. Unless it is published, it is removed.
  class Part {
   public:
    Part(BlockFolder& folder, std::string name, FileDescriptor file, std::int64_t reserved);
    Part(const Part&) = delete;
    Part& operator=(const Part&) = delete;
    ~Part();

    /// False if there is no room to grow, or the part was deleted or taken over.
    bool append(std::span<const std::byte> bytes);
    void publish();

   private:
    bool is_ours() const;
    bool grow(std::int64_t needed);

    BlockFolder& folder_;
    std::string name_;
    std::filesystem::path path_;
    FileDescriptor file_;
    std::int64_t reserved_, size_ = 0;
    std::chrono::steady_clock::time_point checked_ = std::chrono::steady_clock::now();
  };

  enum class Claim : std::uint8_t { granted, is_there, is_being_written, no_room_yet };

  BlockFolder(std::filesystem::path path, std::int64_t capacity);

  const std::filesystem::path& path() const { return path_; }
  std::int64_t capacity() const { return capacity_; }
  /// The least capacity that holds a file of that size.
  static std::int64_t capacity_for(std::int64_t file_bytes);

  /// Sets `part` if it is granted. A block that is there counts as used.
  Claim claim(const std::string& name, std::int64_t file_bytes, std::unique_ptr<Part>& part);
  /// False if the block is not there.
  FileDescriptor open(const std::string& name, bool counts_as_use) const;
  /// Removes a block that could not be read. False if that was because it was evicted meanwhile.
  bool discard(const std::string& name, const FileDescriptor& damaged);

 private:
  class Total;
  struct Listed {
    std::int64_t used;
    std::string name;
  };
  struct SeenPart {
    std::int64_t modified = -1;
    std::chrono::steady_clock::time_point since;
  };

  bool is_abandoned(const std::filesystem::path& part);
  void recount(Total& total);
  bool make_room(Total& total, std::int64_t bytes);
  bool evict_oldest(Total& total, const std::filesystem::path& recycle_as = {});
  /// For a full disk. False if there was nothing to evict.
  bool evict_a_quarter();

  std::filesystem::path path_;
  std::int64_t capacity_;
  /// Held with the lock of `total`, and guards what follows.
  std::timed_mutex mutex_;
  bool has_counted_ = false;
  /// The blocks at the last count, the oldest last. Whatever has come or been used since is newer.
  std::vector<Listed> by_age_;
  std::map<std::filesystem::path, SeenPart> seen_parts_;
};

}  // namespace millrace::detail
