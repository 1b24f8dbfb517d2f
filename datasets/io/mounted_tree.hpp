#pragma once

// The rules for folders of images also apply to the members of archives. They look at the file
// system through the functions in `tree`, which show a thread's `MountedTree` in place of the disk.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace millrace::detail {

/// While it lives, this thread sees its files below `root`, and none of the folders that are really
/// there. Real files can still be read.
class MountedTree {
 public:
  struct File {
    /// For the owner's use.
    std::size_t archive = 0, member = 0;
    std::int64_t bytes = 0;
  };
  struct Node {
    std::set<std::string> folders;
    std::map<std::string_view, File> files;
  };
  using Reader = std::function<std::string(const File&)>;

  MountedTree(const std::filesystem::path& root, Reader reader);
  MountedTree(const MountedTree&) = delete;
  MountedTree& operator=(const MountedTree&) = delete;
  ~MountedTree();

  /// Makes its parents too. `path` is relative to the root, with single slashes between its parts.
  /// The names of the files must outlive the tree.
  Node& add_folder(std::string_view path);
  /// A file of the real root that is listed with the others.
  void show_real_file(std::string name) { real_files_.push_back(std::move(name)); }
  /// A file that can be read by this very path, and is in no listing.
  void add_text(const std::filesystem::path& path, std::string text);

  bool covers(const std::filesystem::path& path) const { return relative(path).has_value(); }
  /// Null if there is none.
  const Node* folder_at(const std::filesystem::path& path) const;
  const File* file_at(const std::filesystem::path& path) const;
  /// Nothing if it is not one of the tree's files or texts.
  std::optional<std::string> read(const std::filesystem::path& path) const;
  std::vector<std::string> real_files_in(const Node& folder) const;

 private:
  std::optional<std::string> relative(const std::filesystem::path& path) const;

  /// Absolute, with a slash at its end.
  std::string root_;
  Reader reader_;
  std::map<std::string, Node, std::less<>> folders_{{"", {}}};
  std::map<std::filesystem::path, std::string> texts_;
  std::vector<std::string> real_files_;
  const MountedTree* before_;
};

/// As their namesakes in `std::filesystem`, but a failure gives an empty result.
namespace tree {

struct Entry {
  std::string name;
  bool is_folder = false;
};

bool is_mounted(const std::filesystem::path& path);
/// Folders and regular files.
std::vector<Entry> entries(const std::filesystem::path& folder);
bool is_directory(const std::filesystem::path& path);
bool is_regular_file(const std::filesystem::path& path);
bool is_empty(const std::filesystem::path& path);
/// -1 if there is no such file.
std::int64_t file_size(const std::filesystem::path& file);
std::filesystem::path canonical(const std::filesystem::path& path);
bool equivalent(const std::filesystem::path& one, const std::filesystem::path& other);
/// Nothing for a file that is not a mounted tree's. Throws `InputError`.
std::optional<std::string> mounted_content(const std::filesystem::path& file);

}  // namespace tree
}  // namespace millrace::detail
