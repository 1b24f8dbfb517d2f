#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <libdeflate.h>
#include <sys/stat.h>
#include <unistd.h>

#include <millrace/base/detail/process_mark.hpp>
#include <millrace/base/detail/write_guard.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/text/unfinished_file.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

// A folder's name is .TARGET.unfinished-RECIPE-MARK, with `idle` before the mark once its process
// has let go of it.
constexpr std::string_view unfinished_infix = ".unfinished-";
constexpr std::string_view idle_word = "idle-";
constexpr const char* unfinished_data_name = "data";
constexpr const char* unfinished_log_name = "log";
/// Part of each recipe. It must change with the log's layout, and with how text becomes tokens.
constexpr std::string_view unfinished_version = "1";

std::uint32_t crc_of_bytes(std::string_view bytes, std::uint32_t before = 0) {
  return bytes.empty() ? before : libdeflate_crc32(before, bytes.data(), bytes.size());
}

std::int64_t size_or_zero(const fs::path& file) {
  std::error_code missing;
  const std::uintmax_t size = file_size(file, missing);
  return missing ? 0 : static_cast<std::int64_t>(size);
}

MarkOwner owner_of_unfinished(const fs::path& folder) {
  const std::string name = folder.filename();
  const std::size_t mark = name.rfind('-') + 1;
  std::error_code ignored;
  if (name.find(unfinished_infix) == std::string::npos ||
      !is_directory(symlink_status(folder, ignored))) {
    return MarkOwner::none;
  }
  const MarkOwner owner = owner_of_mark(name.substr(mark));
  const bool is_idle = owner != MarkOwner::none && name.substr(0, mark).ends_with(idle_word);
  return is_idle ? MarkOwner::ended : owner;
}

bool has_been_silent(const fs::path& folder, std::chrono::seconds time) {
  std::error_code error;
  auto written = last_write_time(folder / unfinished_log_name, error);
  if (error) written = last_write_time(folder, error);
  return !error && written + time < fs::file_time_type::clock::now();
}

/// Of a process that is out of sight, as on another host, only its silence tells.
bool is_left_behind(const fs::path& folder) {
  const MarkOwner owner = owner_of_unfinished(folder);
  if (owner == MarkOwner::none || owner == MarkOwner::running) return false;
  return owner == MarkOwner::ended || has_been_silent(folder, std::chrono::minutes(5));
}

}  // namespace

/// The piece's `extra` follows it.
struct UnfinishedFile::LogEntry {
  PieceFacts facts;
  std::uint32_t data_crc = 0;
  std::uint32_t crc = 0;

  /// It depends on where the entry lies, so that none passes for another.
  std::uint32_t own_crc(std::int64_t at, std::string_view extra) const {
    const std::uint32_t start = crc_of_bytes(stored_bytes_of(at), data_crc);
    return crc_of_bytes(extra, crc_of_bytes(stored_bytes_of(facts), start));
  }
  std::int64_t size() const { return std::int64_t{sizeof(LogEntry)} + facts.extra_bytes; }
};

UnfinishedFile::UnfinishedFile(fs::path target, std::string_view head, std::string_view recipe)
    : target_(std::move(target)) {
  constexpr std::size_t longest_name = 160;  // of 255 bytes
  const std::string name = target_.filename();
  prefix_ = fmt::format(".{}{}", name.size() > longest_name ? short_digest(name) : name,
                        unfinished_infix);
  own_prefix_ =
      prefix_ + short_digest(fmt::format("{} {} {}", unfinished_version, recipe, head)) + '-';
  folder_ = absolute(target_).parent_path() / (own_prefix_ + new_process_mark());
  take_over();
  try {
    if (mkdir(folder_.c_str(), 0777) != 0 && errno != EEXIST) throw_write_error(target_);
    for (const auto& [file, own_name] :
         {std::pair(&data_, unfinished_data_name), std::pair(&log_, unfinished_log_name)}) {
      *file = {folder_ / own_name, O_RDWR | O_CREAT};
      if (!*file) throw_write_error(target_);
    }
    write(data_, data_end_, head);
    keep_sound_pieces();
  } catch (...) {
    size_or_zero(folder_ / unfinished_log_name) > 0 ? leave_idle() : discard();
    throw;
  }
}

UnfinishedFile::~UnfinishedFile() {
  has_progress() ? leave_idle() : discard();
}

void UnfinishedFile::leave_idle() {
  const std::string name = own_prefix_ + std::string(idle_word) + new_process_mark();
  std::error_code ignored;
  fs::rename(folder_, folder_.parent_path() / name, ignored);
}

void UnfinishedFile::take_over() {
  std::vector<UnfinishedFolder> found = tidy_unfinished_files(folder_.parent_path());
  std::ranges::sort(found, std::greater(), &UnfinishedFolder::bytes);
  bool has_one = false;
  for (const auto& [other, bytes] : found) {
    const std::string name = other.filename();
    if (!name.starts_with(prefix_)) continue;
    const bool is_left = is_left_behind(other);
    if (!name.starts_with(own_prefix_)) {
      found_other_recipe_ |= is_left && size_or_zero(other / unfinished_log_name) > 0;
    } else if (!has_one) {
      has_one = (is_left && std::rename(other.c_str(), folder_.c_str()) == 0) || copy_from(other);
    }
    if (is_left) remove_unfinished_file(other);
  }
}

// That is safe even from a live writer. The log goes first, so the data has all that it lists.
bool UnfinishedFile::copy_from(const fs::path& other) {
  std::error_code error;
  create_directory(folder_, error);
  for (const char* name : {unfinished_log_name, unfinished_data_name}) {
    if (!error) copy_file(other / name, folder_ / name, error);
  }
  if (error) remove_unfinished_file(folder_);
  return !error;
}

bool UnfinishedFile::read_entry(std::int64_t at, LogEntry& entry, std::string& extra) const {
  constexpr std::uint64_t most_bytes = std::uint64_t{1} << 30U;
  if (read_at(log_.number(), std::as_writable_bytes(std::span(&entry, 1)), at) != sizeof entry ||
      static_cast<std::uint64_t>(entry.facts.extra_bytes) > most_bytes ||
      at + entry.size() > lseek(log_.number(), 0, SEEK_END)) {
    return false;
  }
  extra.resize(entry.facts.extra_bytes);
  const auto bytes = std::as_writable_bytes(std::span(extra));
  return read_at(log_.number(), bytes, at + std::int64_t{sizeof entry}) == std::ssize(extra) &&
         entry.crc == entry.own_crc(at, extra);
}

// Data past the last sound place stays. It is written again, with the same bytes.
void UnfinishedFile::keep_sound_pieces() {
  const std::int64_t log_size = size_or_zero(folder_ / unfinished_log_name);
  LogEntry entry;
  std::string extra;
  std::string data;
  std::int64_t at = 0;
  for (std::int64_t data_at = data_end_; at < log_size && read_entry(at, entry, extra);) {
    data.resize(entry.facts.data_bytes);
    const auto got = read_at(data_.number(), std::as_writable_bytes(std::span(data)), data_at);
    if (got != std::ssize(data) || crc_of_bytes(data) != entry.data_crc) break;
    at += entry.size();
    data_at += got;
    if (entry.facts.can_resume == 0) continue;
    place_ = entry.facts.end;
    log_end_ = at;
    data_end_ = data_at;
  }
  // A kill or a full disk may have cut the last entry short.
  found_damage_ = log_size - at >= std::int64_t{sizeof entry};
  if (ftruncate(log_.number(), log_end_) != 0) throw_write_error(target_);
}

void UnfinishedFile::write(const FileDescriptor& file, std::int64_t& end,
                           std::string_view bytes) const {
  if (!write_at(file.number(), std::as_bytes(std::span(bytes)), end)) throw_write_error(target_);
  end += std::ssize(bytes);
}

void UnfinishedFile::check_is_own() const {
  if (access(folder_.c_str(), F_OK) == 0) return;
  throw Error(fmt::format("{} was removed, or taken over by another process; run the command again",
                          folder_.string()));
}

void UnfinishedFile::append(const PieceResult& piece) {
  check_is_own();
  LogEntry entry{.facts = piece.facts, .data_crc = crc_of_bytes(piece.data)};
  entry.crc = entry.own_crc(log_end_, piece.extra);
  write(data_, data_end_, piece.data);
  write(log_, log_end_, std::string(stored_bytes_of(entry)) + piece.extra);
  if (piece.facts.can_resume != 0) place_ = piece.facts.end;
}

void UnfinishedFile::for_each_piece(const PieceVisitor& visit) const {
  LogEntry entry;
  std::string extra;
  for (std::int64_t at = 0; at < log_end_; at += entry.size()) {
    if (!read_entry(at, entry, extra)) {
      throw Error(folder_.string() + " changed while it was written; run the command again");
    }
    visit(entry.facts, extra);
  }
}

void UnfinishedFile::append_tail(std::string_view bytes) {
  write(data_, data_end_, bytes);
}

void UnfinishedFile::commit() {
  check_is_own();
  if (ftruncate(data_.number(), data_end_) != 0) throw_write_error(target_);
  if (fsync(data_.number()) != 0) {
    place_ = {};  // It is not kept, as it may now read well and yet have holes on the disk.
    throw_write_error(target_);
  }
  ask_guards(target_);
  if (std::rename((folder_ / unfinished_data_name).c_str(), target_.c_str()) != 0) {
    throw_write_error(target_);
  }
  discard();
  for (const fs::path& other : files_with_prefix(folder_.parent_path(), prefix_)) {
    if (is_left_behind(other)) remove_unfinished_file(other);
  }
  sync_to_disk(folder_.parent_path());
}

void UnfinishedFile::discard() {
  data_ = {};  // NFS cannot remove a file that is open
  log_ = {};
  place_ = {};
  remove_unfinished_file(folder_);
}

std::vector<UnfinishedFolder> tidy_unfinished_files(const fs::path& folder) {
  std::vector<UnfinishedFolder> kept;
  for (const fs::path& entry : files_with_prefix(folder, ".")) {
    if (owner_of_unfinished(entry) == MarkOwner::none) continue;
    if (is_left_behind(entry) && has_been_silent(entry, std::chrono::weeks(1))) {
      remove_unfinished_file(entry);
    } else {
      const std::uintmax_t bytes =
          size_or_zero(entry / unfinished_data_name) + size_or_zero(entry / unfinished_log_name);
      kept.push_back({entry, bytes});
    }
  }
  return kept;
}

void remove_unfinished_file(const fs::path& unfinished) {
  // By the rename, it is either removed or taken over by another process, and never both.
  const fs::path own =
      unfinished.parent_path() / (std::string(unfinished_infix) + new_process_mark());
  std::error_code error;
  fs::rename(unfinished, own, error);
  fs::remove_all(error ? unfinished : own, error);
}

}  // namespace millrace::detail
