#include <chrono>
#include <format>
#include <fstream>
#include <functional>
#include <system_error>

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/environment.hpp>
#include <millrace/datasets/io/open_file.hpp>
#include <millrace/datasets/text/digest.hpp>
#include <millrace/datasets/text/token_cache.hpp>
#include <millrace/datasets/text/tokenize.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

/// Changes when a file does. Times can be too coarse to show a quick edit, so the content counts
/// too, as far as it is quick to read.
std::string stamp_of_text(const TextFiles& files) {
  std::int64_t budget = std::int64_t{16} << 20U;
  std::string state;
  for (const fs::path& file : files.all()) {
    struct stat status{};
    stat(file.c_str(), &status);
    state += std::format("{}\n{} {} {}.{} {}.{}\n", file.filename().string(), status.st_ino,
                         status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                         status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    if (status.st_size > budget) continue;
    const Record content = read_file_record(file.string());
    state +=
        short_digest({reinterpret_cast<const char*>(content.bytes.data()), content.bytes.size()});
    budget -= status.st_size + 4096;
  }
  return short_digest(state + std::to_string(files.train.size()));
}

std::shared_ptr<const TokenFile> open_if_current(const fs::path& path, const std::string& stamp) {
  try {
    auto file = std::make_shared<const TokenFile>(path);
    return file->stamp() == stamp ? file : nullptr;
  } catch (const InputError&) {
    return nullptr;
  }
}

bool is_on_this_host(fs::path path) {
  struct statfs kind{};
  while (statfs(path.c_str(), &kind) != 0 && path.has_relative_path()) path = path.parent_path();
  const auto type = static_cast<std::uint32_t>(kind.f_type);
  return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
         type == TMPFS_MAGIC || type == OVERLAYFS_SUPER_MAGIC;
}

using TokenFileWriter = std::function<void(const std::string& stamp, PartialFile& output)>;

/// One file for each path and `purpose`, so that a text that keeps changing does not fill the disk.
std::shared_ptr<const TokenFile> cached_token_file(const TextFiles& files, const TextSource& source,
                                                   const std::string& purpose,
                                                   const TokenFileWriter& write) {
  std::error_code ignored;
  // Hosts that share a cache may each have a copy of the text at this path.
  const bool is_own_copy = is_on_this_host(source.path) && !is_on_this_host(cache_folder());
  const std::string key =
      std::format("{}{}\n{}\n{}\n{}\n{}", is_own_copy ? host_name() : "",
                  fs::canonical(source.path, ignored).string(), encoding_name(source.encoding),
                  static_cast<int>(source.rules), source.text_field, purpose);
  const fs::path path = cache_folder() / "text" / short_digest(key) / "tokens";
  const std::string stamp = stamp_of_text(files);
  if (auto file = open_if_current(path, stamp)) return file;
  const CacheLock lock(path.parent_path(), std::chrono::seconds(60));
  if (auto file = open_if_current(path, stamp)) return file;
  PartialFile output(path);
  write(stamp, output);
  output.publish();
  return std::make_shared<const TokenFile>(path);
}

}  // namespace

Tokenizer cached_characters(const TextFiles& files, const TextSource& source) {
  // It is kept as a token file with no tokens.
  const auto file =
      cached_token_file(files, source, source.dialogues ? "characters of dialogues" : "characters",
                        [&](const std::string& stamp, PartialFile& output) {
                          tokenize_files({}, {}, characters_in(files, source),
                                         {.stamp = stamp, .store_tokenizer = true}, output);
                        });
  return Tokenizer::from_text(file->tokenizer_text(), file->path());
}

std::shared_ptr<const TokenFile> cached_tokens(const TextFiles& files, const TextSource& source,
                                               const Tokenizer& tokenizer,
                                               std::vector<LeftOut>& left_out) {
  std::string purpose = tokenizer.fingerprint() + (source.dialogues ? " dialogues" : "");
  const DocumentMarks& marks = tokenizer.document_marks();
  for (const std::int32_t id : marks.start) purpose += std::format(" start {}", id);
  for (const std::int32_t id : marks.end) purpose += std::format(" end {}", id);
  // A token file has no place for this count, so it lies beside it.
  constexpr const char* count_name = "empty-records";
  auto file =
      cached_token_file(files, source, purpose, [&](const std::string& stamp, PartialFile& output) {
        const fs::path folder = output.path().parent_path();
        notice(std::format("Tokenizing {} into {}", source.path.string(), folder.string()));
        const auto counts = tokenize_files(files, source, tokenizer, {.stamp = stamp}, output);
        PartialFile count(folder / count_name);
        count.append(std::to_string(counts.empty_records));
        count.publish();
      });
  std::int64_t empty_records = 0;
  std::ifstream(file->path().parent_path() / count_name) >> empty_records;
  leave_out_empty_records(empty_records, left_out);
  return file;
}

}  // namespace millrace::detail
