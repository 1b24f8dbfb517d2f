#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/datasets/io/watched_file.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/store/block_folder.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr std::string_view part_suffix = ".part";
constexpr std::int64_t disk_page = 4096;
/// For the folder itself and `total`.
constexpr std::int64_t folder_overhead = 2 * disk_page;

/// With the file's entry in the folder.
std::int64_t disk_taken_by(std::int64_t file_bytes) {
  return ((file_bytes + disk_page - 1) / disk_page * disk_page) + 128;
}

/// The system's own stamps are too coarse to order the blocks.
void mark_as_used(const FileDescriptor& file) {
  std::array<timespec, 2> now{};
  clock_gettime(CLOCK_REALTIME, now.data());
  now[1] = now[0];
  futimens(file.number(), now.data());
}

bool is_file_at(const FileDescriptor& file, const fs::path& path) {
  struct stat open{};
  struct stat named{};
  return fstat(file.number(), &open) == 0 && stat(path.c_str(), &named) == 0 &&
         open.st_ino == named.st_ino;
}

}  // namespace

/// Holds the folder's lock, and the disk that its files take.
class BlockFolder::Total {
 public:
  explicit Total(BlockFolder& folder) : turn_(folder.mutex_, std::defer_lock) {
    while (!turn_.try_lock_for(std::chrono::milliseconds(20))) throw_if_cancelled();
    if (folder.path_.empty()) throw CacheUnusable("there is no cache folder, as HOME is not set");
    bytes = file_.emplace(folder.path_).take();
    if (bytes <= 0 || !folder.has_counted_) folder.recount(*this);
  }
  Total(const Total&) = delete;
  Total& operator=(const Total&) = delete;
  ~Total() { file_->store(bytes); }

  /// A suspended writer or a forked child may have it open, which would keep its bytes on the disk.
  bool remove(const fs::path& file) {
    const std::int64_t size = FileState::find(file).size;
    const FileDescriptor emptied(file, O_WRONLY | O_NOFOLLOW);
    if (size < 0 || unlink(file.c_str()) != 0) return false;
    std::ignore = ftruncate(emptied.number(), 0);
    bytes -= disk_taken_by(size);
    return true;
  }

  /// As `remove`, but the file lives on, and is not counted, as `part`.
  bool recycle(const fs::path& file, const fs::path& part) {
    const std::int64_t size = FileState::find(file).size;
    if (size < 0 || std::rename(file.c_str(), part.c_str()) != 0) return remove(file);
    bytes -= disk_taken_by(size);
    return true;
  }

  std::int64_t bytes = 0;

 private:
  std::unique_lock<std::timed_mutex> turn_;
  std::optional<TotalFile> file_;
};

BlockFolder::BlockFolder(fs::path path, std::int64_t capacity)
    : path_(std::move(path)), capacity_(capacity) {}

std::int64_t BlockFolder::capacity_for(std::int64_t file_bytes) {
  return folder_overhead + disk_taken_by(file_bytes);
}

// Its writer holds a lock. If that process is suspended, or there are no locks, only silence tells.
// A file server's clock may be wrong, so that is measured here.
bool BlockFolder::is_abandoned(const fs::path& part) {
  const FileDescriptor file(part, O_RDWR);
  if (!file || flock(file.number(), LOCK_EX | LOCK_NB) == 0) return true;
  const auto now = std::chrono::steady_clock::now();
  const std::int64_t modified = FileState::find(part).modified;
  SeenPart& seen = seen_parts_[part];
  if (seen.modified != modified) seen = {modified, now};
  return now > seen.since + std::chrono::minutes(1);
}

void BlockFolder::recount(Total& total) {
  by_age_.clear();
  total.bytes = folder_overhead;
  for (const fs::path& file : files_with_prefix(path_, "")) {
    const std::string name = file.filename();
    const FileState state = FileState::find(file);
    if (name == total_file_name || state.size < 0) continue;
    total.bytes += disk_taken_by(state.size);
    if (!name.ends_with(part_suffix)) {
      by_age_.push_back({state.modified, name});
    } else if (is_abandoned(file)) {
      total.remove(file);
    }
  }
  std::ranges::sort(by_age_, std::greater(), &Listed::used);
  std::erase_if(seen_parts_, [](const auto& seen) { return FileState::find(seen.first).size < 0; });
  has_counted_ = true;
}

bool BlockFolder::evict_oldest(Total& total, const fs::path& recycle_as) {
  const bool is_fresh = by_age_.empty();
  if (is_fresh) recount(total);
  while (!by_age_.empty()) {
    const Listed oldest = std::move(by_age_.back());
    by_age_.pop_back();
    const fs::path file = path_ / oldest.name;
    if (!is_fresh && FileState::find(file).modified != oldest.used) continue;
    if (recycle_as.empty() ? total.remove(file) : total.recycle(file, recycle_as)) return true;
  }
  return !is_fresh && evict_oldest(total, recycle_as);
}

bool BlockFolder::make_room(Total& total, std::int64_t bytes) {
  while (total.bytes + bytes > capacity_ && evict_oldest(total)) {
  }
  return total.bytes + bytes <= capacity_;
}

bool BlockFolder::evict_a_quarter() {
  Total total(*this);
  const std::int64_t goal = total.bytes / 4 * 3;
  if (!evict_oldest(total)) return false;
  while (total.bytes > goal && evict_oldest(total)) {
  }
  return true;
}

FileDescriptor BlockFolder::open(const std::string& name, bool counts_as_use) const {
  if (path_.empty()) return {};
  FileDescriptor file((path_.native() + '/' + name).c_str(), O_RDONLY);
  if (file && counts_as_use) mark_as_used(file);
  return file;
}

bool BlockFolder::discard(const std::string& name, const FileDescriptor& damaged) {
  Total total(*this);
  if (!is_file_at(damaged, path_ / name)) return false;
  if (!total.remove(path_ / name)) cannot_write_blocks(path_, errno);
  recount(total);
  return true;
}

BlockFolder::Claim BlockFolder::claim(const std::string& name, std::int64_t file_bytes,
                                      std::unique_ptr<Part>& part) {
  Total total(*this);
  if (open(name, true)) {
    make_room(total, 0);  // an earlier run may have had a larger capacity
    return Claim::is_there;
  }
  const fs::path path = (path_ / name) += part_suffix;
  if (FileState::find(path).size >= 0) {
    if (!is_abandoned(path)) return Claim::is_being_written;
    total.remove(path);
  }
  // Writing over a file costs half as much as deleting it and filling a new one.
  if (total.bytes + disk_taken_by(file_bytes) > capacity_) evict_oldest(total, path);
  if (!make_room(total, disk_taken_by(file_bytes))) {
    unlink(path.c_str());
    return Claim::no_room_yet;
  }
  FileDescriptor file;
  while (!(file = {path, O_RDWR | O_CREAT | O_NOFOLLOW})) {
    const int cause = errno;
    if (cause == ENOENT) return Claim::no_room_yet;  // the folder was deleted just now
    if (unlink(path.c_str()) == 0) continue;         // the old file was not ours to write
    if ((cause != ENOSPC && cause != EDQUOT) || !evict_oldest(total))
      cannot_write_blocks(path_, cause);
  }
  flock(file.number(), LOCK_EX | LOCK_NB);
  if (ftruncate(file.number(), file_bytes) != 0) {
    const int cause = errno;
    unlink(path.c_str());
    cannot_write_blocks(path_, cause);
  }
  total.bytes += disk_taken_by(file_bytes);
  part = std::make_unique<Part>(*this, name, std::move(file), file_bytes);
  return Claim::granted;
}

BlockFolder::Part::Part(BlockFolder& folder, std::string name, FileDescriptor file,
                        std::int64_t reserved)
    : folder_(folder),
      name_(std::move(name)),
      path_((folder.path_ / name_) += part_suffix),
      file_(std::move(file)),
      reserved_(reserved) {}

BlockFolder::Part::~Part() {
  if (!file_) return;
  try {
    if (is_ours()) {
      Total total(folder_);
      if (is_ours()) total.remove(path_);
    }
  } catch (const Error&) {
    // Once it is unlocked, the next process that counts removes it.
    flock(file_.number(), LOCK_UN);
  }
}

bool BlockFolder::Part::is_ours() const {
  return is_file_at(file_, path_);
}

bool BlockFolder::Part::grow(std::int64_t needed) {
  Total total(folder_);
  const std::int64_t generous = needed + (needed / 8);
  const std::int64_t size = capacity_for(generous) <= folder_.capacity_ ? generous : needed;
  const std::int64_t more = disk_taken_by(size) - disk_taken_by(reserved_);
  if (capacity_for(size) > folder_.capacity_ || !folder_.make_room(total, more) || !is_ours()) {
    return false;
  }
  if (ftruncate(file_.number(), size) != 0) cannot_write_blocks(folder_.path_, errno);
  total.bytes += more;
  reserved_ = size;
  return true;
}

bool BlockFolder::Part::append(std::span<const std::byte> bytes) {
  const std::int64_t end = size_ + std::ssize(bytes);
  if (const auto now = std::chrono::steady_clock::now(); now > checked_ + std::chrono::seconds(1)) {
    checked_ = now;
    if (!is_ours()) return false;
  }
  if (end > reserved_ && !grow(end)) return false;
  while (!write_at(file_.number(), bytes, size_)) {
    const int cause = errno;
    if (!is_ours()) return false;
    if ((cause != ENOSPC && cause != EDQUOT) || !folder_.evict_a_quarter())
      cannot_write_blocks(folder_.path_, cause);
  }
  size_ = end;
  return true;
}

void BlockFolder::Part::publish() {
  Total total(folder_);
  if (!is_ours()) return;
  if (size_ < reserved_ && ftruncate(file_.number(), size_) != 0)
    cannot_write_blocks(folder_.path_, errno);
  total.bytes -= disk_taken_by(reserved_) - disk_taken_by(size_);
  mark_as_used(file_);
  if (std::rename(path_.c_str(), (folder_.path_ / name_).c_str()) != 0 && errno != ENOENT) {
    cannot_write_blocks(folder_.path_, errno);
  }
  flock(file_.number(), LOCK_UN);
  file_ = {};
}

}  // namespace millrace::detail
