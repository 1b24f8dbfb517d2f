#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <utility>

#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/on_demand.hpp>
#include <millrace/datasets/io/watched_file.hpp>
#include <millrace/datasets/store/file_object.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

class FileObject final : public Object {
 public:
  explicit FileObject(std::string path)
      : name_(std::move(path)),
        absolute_(fs::current_path() / name_),
        listed_(FileState::find(name_)) {
    if (listed_.size < 0 && access(name_.c_str(), F_OK) != 0) refuse_to_open(name_, errno);
    if (listed_.size < 0) refuse(name_, "is not a regular file; save it as one first");
  }

  const std::string& name() const override { return name_; }
  std::int64_t size() const override { return listed_.size; }
  std::string version() const override {
    return fmt::format("{} {} {}", listed_.size, listed_.modified, listed_.changed);
  }
  bool is_remote() const override { return false; }

  void read(std::int64_t offset, std::span<std::byte> into) const override {
    file().read(offset, into);
  }

  void stream(std::int64_t offset, std::int64_t count, const ByteSink& sink) const override {
    std::vector<std::byte> buffer(std::min<std::int64_t>(count, 256 << 10));
    for (std::int64_t done = 0; done < count; done += std::ssize(buffer)) {
      const auto piece = std::span(buffer).first(std::min(count - done, std::ssize(buffer)));
      read(offset + done, piece);
      sink(piece);
    }
  }

  std::shared_ptr<const char> map(std::int64_t offset, std::int64_t count) const override {
    return file().map(offset, count);
  }

 private:
  const WatchedFile& file() const {
    return *file_.get([this] { return open(); });
  }

  std::unique_ptr<const WatchedFile> open() const try {
    auto opened = std::make_unique<const WatchedFile>(absolute_);
    if (opened->size() == listed_.size && opened->modified() == listed_.modified) return opened;
    throw Error(fmt::format("{}: changed while it was in use; {}", name_, put_the_file_back));
  } catch (const InputError& error) {
    throw Error(error.what());
  }

  std::string name_;
  /// The working folder may change before the first read.
  std::string absolute_;
  FileState listed_;
  OnDemand<std::unique_ptr<const WatchedFile>> file_;
};

/// Follows links, except to the folders `above`, which are canonical. A link that leads nowhere
/// counts as a file, so that a missing shard is named.
void add_wanted_files(const fs::path& folder, const NameFilter& wanted, std::vector<fs::path> above,
                      std::vector<std::string>& files) {
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  if (std::ranges::any_of(above, [&](const fs::path& one) { return lies_within(one, real); }) &&
      !error) {
    return;
  }
  above.push_back(real);
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (is_leftover(entry->path().filename().native())) continue;
    if (std::error_code dangling; entry->is_directory(dangling)) {
      add_wanted_files(entry->path(), wanted, above, files);
    } else if (wanted(entry->path().native())) {
      files.push_back(entry->path());
    }
  }
  if (error) throw_file_error(folder.string() + ": cannot be listed", error.value());
}

}  // namespace

std::vector<ObjectPtr> list_files(const std::string& path, const NameFilter& wanted) {
  std::vector<std::string> files;
  if (std::error_code missing; fs::is_directory(path, missing)) {
    add_wanted_files(path, wanted, {}, files);
    std::ranges::sort(files);
  } else {
    files.push_back(path);
  }
  std::vector<ObjectPtr> objects;
  objects.reserve(files.size());
  for (std::string& file : files) objects.push_back(std::make_shared<FileObject>(std::move(file)));
  return objects;
}

}  // namespace millrace::detail
