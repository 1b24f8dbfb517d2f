#include <millrace/datasets/io/mounted_tree.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;
namespace {

thread_local const MountedTree* tree_of_thread = nullptr;

std::string absolute_with_slash(const fs::path& path) {
  std::error_code error;
  return (fs::absolute(path, error) / "").lexically_normal();
}

const MountedTree::Node* mounted_folder(const fs::path& path) {
  return tree_of_thread != nullptr ? tree_of_thread->folder_at(path) : nullptr;
}

const MountedTree::File* mounted_file(const fs::path& path) {
  return tree_of_thread != nullptr ? tree_of_thread->file_at(path) : nullptr;
}

}  // namespace

MountedTree::MountedTree(const fs::path& root, Reader reader)
    : root_(absolute_with_slash(root)),
      reader_(std::move(reader)),
      before_(std::exchange(tree_of_thread, this)) {}

MountedTree::~MountedTree() {
  tree_of_thread = before_;
}

MountedTree::Node& MountedTree::add_folder(std::string_view path) {
  if (const auto found = folders_.find(path); found != folders_.end()) return found->second;
  const std::size_t start = path.rfind('/') + 1;
  add_folder(path.substr(0, start > 0 ? start - 1 : 0)).folders.emplace(path.substr(start));
  return folders_[std::string(path)];
}

void MountedTree::add_text(const fs::path& path, std::string text) {
  texts_[path] = std::move(text);
}

std::optional<std::string> MountedTree::relative(const fs::path& path) const {
  if (path.empty()) return std::nullopt;
  std::string whole = absolute_with_slash(path);
  if (!whole.starts_with(root_)) return std::nullopt;
  whole.erase(0, root_.size());
  if (!whole.empty()) whole.pop_back();
  return whole;
}

const MountedTree::Node* MountedTree::folder_at(const fs::path& path) const {
  const auto key = relative(path);
  const auto found = key ? folders_.find(*key) : folders_.end();
  return found == folders_.end() ? nullptr : &found->second;
}

const MountedTree::File* MountedTree::file_at(const fs::path& path) const {
  const Node* folder = folder_at(path.has_parent_path() ? path.parent_path() : ".");
  if (folder == nullptr) return nullptr;
  const auto found = folder->files.find(path.filename().native());
  return found == folder->files.end() ? nullptr : &found->second;
}

std::optional<std::string> MountedTree::read(const fs::path& path) const {
  if (const auto text = texts_.find(path); text != texts_.end()) return text->second;
  const File* file = file_at(path);
  return file != nullptr ? std::optional(reader_(*file)) : std::nullopt;
}

std::vector<std::string> MountedTree::real_files_in(const Node& folder) const {
  std::vector<std::string> names;
  if (&folder == &folders_.begin()->second) names = real_files_;
  std::erase_if(names, [&](const std::string& name) { return folder.files.contains(name); });
  return names;
}

namespace tree {

bool is_mounted(const fs::path& path) {
  return tree_of_thread != nullptr && tree_of_thread->covers(path);
}

std::vector<Entry> entries(const fs::path& folder) {
  std::vector<Entry> all;
  if (const MountedTree::Node* node = mounted_folder(folder)) {
    for (const std::string& name : node->folders) all.push_back({name, true});
    for (const auto& file : node->files) all.push_back({std::string(file.first)});
    for (const std::string& name : tree_of_thread->real_files_in(*node)) all.push_back({name});
  } else if (!is_mounted(folder)) {
    std::error_code error;
    for (const auto& entry : fs::directory_iterator(folder, error)) {
      const bool is_folder = entry.is_directory(error);
      if (is_folder || entry.is_regular_file(error)) {
        all.push_back({entry.path().filename(), is_folder});
      }
    }
  }
  return all;
}

bool is_directory(const fs::path& path) {
  std::error_code error;
  return is_mounted(path) ? mounted_folder(path) != nullptr : fs::is_directory(path, error);
}

bool is_regular_file(const fs::path& path) {
  return tree::file_size(path) >= 0;
}

bool is_empty(const fs::path& path) {
  if (const auto* node = mounted_folder(path)) return node->folders.empty() && node->files.empty();
  if (const auto* file = mounted_file(path)) return file->bytes == 0;
  std::error_code error;
  return fs::is_empty(path, error);
}

std::int64_t file_size(const fs::path& file) {
  if (const auto* mounted = mounted_file(file)) return mounted->bytes;
  std::error_code error;
  return static_cast<std::int64_t>(fs::file_size(file, error));
}

fs::path canonical(const fs::path& path) {
  std::error_code error;
  return is_mounted(path) ? fs::path(absolute_with_slash(path)).parent_path()
                          : fs::canonical(path, error);
}

bool equivalent(const fs::path& one, const fs::path& other) {
  if (const auto* file = mounted_file(one)) return file == mounted_file(other);
  std::error_code error;
  return fs::equivalent(one, other, error);
}

std::optional<std::string> mounted_content(const fs::path& file) {
  return tree_of_thread != nullptr ? tree_of_thread->read(file) : std::nullopt;
}

}  // namespace tree
}  // namespace millrace::detail
