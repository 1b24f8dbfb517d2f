#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <millrace/datasets/net/http.hpp>
#include <millrace/datasets/net/resumable_file.hpp>

namespace millrace::detail {

/// Names that are safe both in an address and under a folder, joined by slashes.
bool is_plain_path(std::string_view path);
/// One such name.
bool is_plain_name(std::string_view name);

/// Whether `file` is there, and still has the checksum that it was published with, if any.
bool is_intact(const std::filesystem::path& file);

/// One model in Hugging Face's own cache, which is only read.
class HuggingFaceCache {
 public:
  explicit HuggingFaceCache(const std::string& model);

  const std::filesystem::path& folder() const { return folder_; }
  /// Whether `path` lies anywhere in that cache.
  bool contains(const std::filesystem::path& path) const;
  /// The commit that it takes for the main branch; empty if it has none.
  std::string revision() const;
  bool has_files(const std::string& revision) const;
  /// Empty if it does not hold the file.
  std::filesystem::path find(const std::string& revision, const std::string& file) const;
  /// Whether it has recorded that the revision has no such file.
  bool lacks(const std::string& revision, const std::string& file) const;

 private:
  std::filesystem::path root_, folder_;
};

/// One model's folder in our cache. Beside the files it holds
///
///   .revision        the commit that every download in it is of, if a hub has named one
///   .hub             else the hub that they came from; a mirror does not count
///   .FILE.checksum   for each download, with the hub's SHA-256 or empty
///   .FILE.absent     a 404, with the commit that lacks the file, or else the server that said so
///
/// Only the holder of the folder's `CacheLock` should change it.
class ModelFolder {
 public:
  explicit ModelFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  bool has_files() const;
  /// The names of the files that were not put there by hand.
  std::vector<std::string> downloads() const;
  /// Empty if it is not known, or there are no files.
  std::string revision() const;
  std::string hub() const;
  std::optional<std::string> absence(const std::string& file) const;

  /// Each of the texts may be empty.
  void publish(ResumableFile& part, const std::string& revision, const std::string& hub,
               const std::string& checksum) const;
  /// These two do nothing where the cache is read-only.
  void record_absence(const std::string& file, const std::string& revision,
                      const std::string& server) const;
  void forget_absences() const;

 private:
  std::filesystem::path path_;
};

}  // namespace millrace::detail
