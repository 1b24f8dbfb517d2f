#include <chrono>
#include <fstream>
#include <functional>
#include <system_error>

#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/text/cache_entries.hpp>
#include <millrace/datasets/text/token_cache.hpp>
#include <millrace/datasets/text/token_writer.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

bool is_on_this_host(fs::path path) {
  struct statfs kind{};
  while (statfs(path.c_str(), &kind) != 0 && path.has_relative_path()) path = path.parent_path();
  const auto type = static_cast<std::uint32_t>(kind.f_type);
  return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
         type == TMPFS_MAGIC || type == OVERLAYFS_SUPER_MAGIC;
}

using TokenFileWriter = std::function<void(TokenWriterOptions, const fs::path& target)>;

/// The entries of one text: one for each purpose.
class TextEntries {
 public:
  TextEntries(const TextFiles& files, const TextSource& source) : limit_(token_cache_limit()) {
    const bool is_list = is_shard_list(source.path.native());
    std::error_code ignored;
    const fs::path local = is_list ? fs::absolute(files.train[0]) : source.path;
    std::string name = fs::canonical(local, ignored);
    if (is_list) name = (files.train[0].remote() ? "" : name + '\n') + shown_name(source);
    for (const DataFile& file : files.all()) name += file.remote() ? file.remote()->variant() : "";
    // Hosts that share a cache may each have a copy of the text at this path.
    const bool is_own_copy =
        !files.train[0].remote() && is_on_this_host(local) && !is_on_this_host(cache_folder());
    key_ = fmt::format("{}{}\n{}\n{}\n{}\n", is_own_copy ? host_name() : "", name,
                       encoding_name(source.encoding), static_cast<int>(source.rules),
                       source.text_field);
    origin_ = {.source = short_digest(key_), .stamp = stamp_of_text(files)};
  }

  fs::path entry(const std::string& purpose) const {
    return folder_ / short_digest(key_ + purpose);
  }
  void tidy() const { trim_token_cache(folder_, origin_, UINTMAX_MAX); }
  void trim() const { trim_token_cache(folder_, origin_, limit_); }

  /// Null unless the entry is as it was written, and for the text as it is.
  std::shared_ptr<const TokenFile> find(const fs::path& entry) const try {
    auto file = open(entry);
    const auto origin = EntryOrigin::of(entry);
    const bool is_intact = !origin || origin->modified == file->modified();
    return is_intact && file->stamp() == origin_.stamp ? file : nullptr;
  } catch (const InputError&) {
    return nullptr;
  }

  std::shared_ptr<const TokenFile> make(const fs::path& entry, const TokenFileWriter& write) const {
    const CacheLock lock(entry, std::chrono::seconds(60));
    if (auto file = find(entry)) return file;
    try {
      write({.stamp = origin_.stamp, .is_for_cache = true}, entry / cached_tokens_name);
    } catch (const WriteError& error) {
      throw DownloadError(error.what() + std::string(cache_cure));
    }
    auto file = open(entry);
    EntryOrigin{origin_.source, origin_.stamp, file->modified()}.save(entry);
    return file;
  }

 private:
  static std::shared_ptr<const TokenFile> open(const fs::path& entry) {
    return std::make_shared<const TokenFile>(
        entry / cached_tokens_name, "run the same command again, which tokenizes the text anew");
  }

  fs::path folder_ = cache_folder() / "text";
  std::uintmax_t limit_;
  std::string key_;
  EntryOrigin origin_;
};

std::string purpose_of_characters(const TextSource& source) {
  return source.dialogues ? "characters of dialogues" : "characters";
}

/// Keeps every process from evicting an entry, unless the cache cannot be written. Making and
/// removing the lease also move the time of the entry's folder, which is that of its last use.
std::unique_ptr<Lease> lease_entry(const fs::path& entry) {
  std::error_code ignored;
  create_directories(entry, ignored);
  return std::make_unique<Lease>(entry, std::chrono::minutes(10));
}

struct LeasedTokens {
  std::unique_ptr<Lease> tokens, characters;
  std::shared_ptr<const TokenFile> file;
};

}  // namespace

// Times can be too coarse to show a quick edit, so the content counts too, as far as it is quick to
// read.
std::string stamp_of_text(const TextFiles& files) {
  std::int64_t budget = std::int64_t{16} << 20U;
  std::string state;
  for (const DataFile& file : files.all()) {
    if (const ObjectPtr& object = file.remote()) {
      state += fmt::format("{}\n{} {}\n", object->name(), object->size(), object->version());
      continue;
    }
    struct stat status{};
    stat(file.c_str(), &status);
    state += fmt::format("{}\n{} {} {}.{} {}.{}\n", file.filename().string(), status.st_ino,
                         status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                         status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    if (status.st_size > budget) continue;
    const Record content = read_file_record(file.string());
    state += short_digest(as_text(content.bytes));
    budget -= status.st_size + 4096;
  }
  return short_digest(state + std::to_string(files.train.size()));
}

// It is kept as a token file with no tokens. It evicts nothing, since the text's tokens are not in
// use yet.
Tokenizer cached_characters(const TextFiles& files, const TextSource& source) {
  const TextEntries entries(files, source);
  const fs::path entry = entries.entry(purpose_of_characters(source));
  const auto lease = lease_entry(entry);
  auto file = entries.find(entry);
  if (!file) {
    file = entries.make(entry, std::bind_front(write_characters, std::cref(files), source));
  }
  return Tokenizer::from_text(file->tokenizer_text(), file->path());
}

std::shared_ptr<const TokenFile> cached_tokens(const TextFiles& files, const TextSource& source,
                                               const Tokenizer& tokenizer,
                                               std::vector<LeftOut>& left_out) {
  std::string purpose = tokenizer.fingerprint() + (source.dialogues ? " dialogues" : "");
  const DocumentMarks& marks = tokenizer.document_marks();
  for (const std::int32_t id : marks.start) purpose += fmt::format(" start {}", id);
  for (const std::int32_t id : marks.end) purpose += fmt::format(" end {}", id);
  if (tokenizer.has_chat_template()) purpose += " template " + short_digest(tokenizer.to_text());
  const TextEntries entries(files, source);
  const fs::path entry = entries.entry(purpose);
  const auto leased = std::make_shared<LeasedTokens>(lease_entry(entry));
  // Without the characters, the next start would read all of the text.
  if (const fs::path characters = entries.entry(purpose_of_characters(source));
      entries.find(characters)) {
    leased->characters = lease_entry(characters);
  }
  leased->file = entries.find(entry);
  if (leased->file) {
    // Only new tokens evict others, or a large text would evict its validation set at every start.
    entries.tidy();
  } else {
    entries.trim();
    leased->file = entries.make(entry, [&](TokenWriterOptions options, const fs::path& target) {
      notice(fmt::format("Tokenizing {} into {}", shown_name(source), entry.string()));
      options.before_commit = [&](const TokenizeCounts& counts) {
        write_cache_file(entry / empty_records_name, std::to_string(counts.empty_records));
      };
      tokenize_files(files, source, tokenizer, options, target);
    });
    entries.trim();
  }
  std::int64_t empty_records = 0;
  std::ifstream(entry / empty_records_name) >> empty_records;
  leave_out_empty_records(empty_records, left_out);
  return {leased, leased->file.get()};
}

}  // namespace millrace::detail
