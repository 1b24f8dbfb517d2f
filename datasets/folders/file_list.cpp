#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/net/cancel.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

FileList::FileList(const fs::path& root, ReadingRules rules)
    : root_((root / "").string()), rules_(rules) {}

std::string FileList::relative_path(std::int64_t index) const {
  const File& file = files_[index];
  const std::uint64_t start = index == 0 ? 0 : files_[index - 1].name_end;
  return std::string(folders_[file.folder]).append(names_, start, file.name_end - start);
}

std::vector<std::string> FileList::names(const TextDecoding& decoding) const {
  std::vector<std::string> all(size());
  for (std::int64_t i = 0; i < size(); ++i)
    all[i] = name_as_text(relative_path(i), root_, decoding);
  return all;
}

std::map<std::string, std::int64_t> FileList::count_by_folder() const {
  std::vector<std::int64_t> counts(folders_.size());
  for (const File& file : files_) ++counts[file.folder];
  std::map<std::string, std::int64_t> all;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0) all[folders_[i]] += counts[i];
  }
  return all;
}

Record FileList::get(std::int64_t index) const {
  check_index(index, size());
  Record record = read_file_record(root_ + relative_path(index));
  record.label = files_[index].label;
  return record;
}

std::int32_t FileList::label(std::int64_t index) const {
  check_index(index, size());
  return files_[index].label;
}

void FileList::add_files(std::string folder, const std::vector<std::string>& names) {
  if (names.empty()) return;
  if (!folder.empty() && !folder.ends_with('/')) folder += '/';
  const auto number = static_cast<std::uint32_t>(folders_.size());
  folders_.push_back(std::move(folder));
  for (const auto& name : names) {
    names_ += name;
    files_.push_back({.name_end = names_.size(), .folder = number, .label = -1});
  }
}

void FileList::tell_progress(std::int64_t more) {
  throw_if_cancelled();
  constexpr std::int64_t stride = 250'000;
  const auto now = std::chrono::steady_clock::now();
  const bool due =
      (found_ + more) / stride > found_ / stride || now - told_at_ > std::chrono::seconds(5);
  found_ += more;
  if (!due) return;
  told_at_ = now;
  notice(fmt::format("Indexing {}: {} images so far", root_.empty() ? "files" : root_, found_));
}

void FileList::add_tree(const fs::path& folder, Ignored& ignored,
                        const std::function<void(Folder&)>& filter) {
  const fs::path real_root = tree::canonical(root_);
  std::set<fs::path> seen;
  // A folder's path sorts after its parent's, so taking the least one each time sorts them all.
  for (std::set<std::string> waiting{folder.string()}; !waiting.empty();) {
    const fs::path next = waiting.extract(waiting.begin()).value();
    const fs::path path = root_ + next.string();
    const fs::path real = tree::canonical(path);
    if (!real.empty() &&
        (!seen.insert(real).second || (!next.empty() && lies_within(real_root, real)))) {
      ignored.add(Ignored::Cause::bad_link, path);
      continue;
    }
    Folder listed = list_folder(path, rules_);
    if (filter) filter(listed);
    ignored.add(listed.ignored);
    if (!listed.others.empty()) {
      ignored.add(Ignored::Cause::not_an_image, path / listed.others[0], listed.others.size());
    }
    for (const auto& name : listed.folders) waiting.insert((next / name).string());
    add_files(next.string(), listed.images);
    tell_progress(std::ssize(listed.images));
  }
}

std::shared_ptr<FileList> FileList::with_labels(const std::vector<std::int32_t>& labels) const {
  auto chosen = std::make_shared<FileList>(root_, rules_);
  chosen->folders_ = folders_;
  for (std::int64_t i = 0; i < size(); ++i) {
    if (labels[i] < 0) continue;
    const std::uint64_t start = i == 0 ? 0 : files_[i - 1].name_end;
    chosen->names_.append(names_, start, files_[i].name_end - start);
    chosen->files_.push_back({chosen->names_.size(), files_[i].folder, labels[i]});
  }
  return chosen->size() > 0 ? chosen : nullptr;
}

std::string FileList::fingerprint() const {
  std::string folders;
  for (const auto& folder : folders_) folders += folder;
  std::string contents;
  for (int quarter = 1; quarter < 4 && size() > 0; ++quarter) {
    try {
      contents += fingerprint_of(get(size() * quarter / 4).bytes);
    } catch (const InputError&) {
      contents += "unreadable";
    }
  }
  return fingerprint_of(folders, names_, files_, contents);
}

FileList images_below(const fs::path& folder) {
  FileList files(folder);
  Ignored ignored;
  files.add_tree("", ignored);
  return files;
}

}  // namespace millrace::detail
