#include <algorithm>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/io/local_path.hpp>
#include <millrace/datasets/text/text_listing.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

void add_text_file(DataFile file, TextListing& listing) {
  // Editors leave their backups under such names.
  (file.native().ends_with('~') ? listing.leftovers : listing.files).push_back(std::move(file));
}

void add_text_folder(const fs::path& path, TextListing& listing, std::set<fs::path>& visited) {
  std::error_code ignored;
  if (!visited.insert(fs::canonical(path, ignored)).second) return;
  const Folder folder = list_folder(path);
  std::set<std::string> unlisted;
  for (const auto& entry : fs::directory_iterator(path, ignored)) {
    unlisted.insert(entry.path().filename().string());
  }
  for (const auto* names : {&folder.others, &folder.images, &folder.folders}) {
    for (const std::string& name : *names) unlisted.erase(name);
  }
  for (const std::string& name : unlisted) listing.leftovers.emplace_back(path / name);
  for (const std::string& name : folder.images) listing.images.emplace_back(path / name);
  for (const std::string& name : folder.others) add_text_file(path / name, listing);
  for (const std::string& name : folder.folders) add_text_folder(path / name, listing, visited);
}

bool is_text_folder(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) {
    refuse_address_or_pattern(path);
    refuse(path, "cannot be opened (" + error.message() + "); check the path");
  }
  if (!fs::is_regular_file(status) && !fs::is_directory(status)) {
    refuse(path, "is a pipe or a device, but text is read more than once; save it to a file");
  }
  return fs::is_directory(status);
}

/// "." for names that have no folder in common.
fs::path common_folder_of(const FilePaths& files) {
  std::string_view common = files.front().native();
  for (const DataFile& file : files) {
    common = common.substr(0, std::ranges::mismatch(common, file.native()).in1 - common.begin());
  }
  const std::size_t slash = common.rfind('/');
  return slash == std::string_view::npos ? "." : common.substr(0, std::max<std::size_t>(slash, 1));
}

TextListing list_text_objects(const std::string& data) {
  FilePaths files;
  for (const ObjectPtr& object : list_objects(data, [](std::string_view) { return true; })) {
    files.emplace_back(object);
  }
  const std::string name = data_without_credentials(data);
  if (files.empty() || (files.size() == 1 && files[0].native() == name)) return {.files = files};

  const std::string prefix = name.ends_with('/') ? name : name + '/';
  const auto is_below = [&](const DataFile& file) { return file.native().starts_with(prefix); };
  const bool is_folder = std::ranges::all_of(files, is_below);
  // As on a disk, so that a copy gives the same tokens.
  const auto order = [](const fs::path& file) { return std::pair(file.parent_path(), file); };
  if (is_folder) std::ranges::sort(files, {}, order);

  TextListing listing{.folder = is_folder ? fs::path(name) : common_folder_of(files)};
  for (DataFile& file : files) {
    const auto is_left = [](const fs::path& part) { return is_leftover(part.native()); };
    if (is_folder && std::ranges::any_of(fs::path(file.native().substr(prefix.size())), is_left)) {
      listing.leftovers.push_back(std::move(file));
    } else if (has_image_name(file.filename().native(), ReadingRules::version_2)) {
      listing.images.push_back(std::move(file));
    } else {
      add_text_file(std::move(file), listing);
    }
  }
  return listing;
}

}  // namespace

TextListing list_text(const fs::path& data) {
  TextListing listing;
  if (is_shard_list(data.native())) {
    listing = list_text_objects(data.native());
  } else if (is_text_folder(data)) {
    listing.folder = data;
    std::set<fs::path> visited;
    add_text_folder(data, listing, visited);
  } else {
    listing.files = {data};
  }
  if (listing.files.empty()) {
    refuse(data_without_credentials(data.native()),
           "holds no text; name a text file, or a folder of them");
  }
  return listing;
}

}  // namespace millrace::detail
