#include <algorithm>
#include <cerrno>
#include <memory>
#include <optional>
#include <set>
#include <system_error>

#include <dirent.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

std::string_view extension_of(std::string_view name) {
  const auto dot = name.rfind('.');
  return dot == std::string_view::npos ? "" : name.substr(dot + 1);
}

/// Downloads are often saved with no extension. With one, as in `a.jpg.bak`, the name decides.
bool is_unnamed_image(const fs::path& file, ReadingRules rules) {
  const std::string name = file.filename().string();
  if (!extension_of(name).empty() && !whole_number(extension_of(name))) return false;
  // A member is read whole, and a large one with no extension is hardly an image.
  constexpr std::int64_t most_member_bytes = 64 << 20;
  if (tree::is_mounted(file) && tree::file_size(file) > most_member_bytes) return false;
  const std::optional<std::string> member = tree::mounted_content(file);
  std::string head = member ? *member : peek_start(file, 16);
  head.resize(16);
  const std::string_view brand(&head[4], 8);
  if (brand.starts_with("ftyp")) {
    return rules != ReadingRules::version_1 &&
           is_one_of(brand.substr(4), {"avif", "heic", "heix", "mif1"});
  }
  return kind_of_file(head).ends_with(" image");
}

/// With `--data .`, a run's own folder lies among the classes or the texts.
bool holds_only_runs(const fs::path& folder) {
  std::error_code error;
  const auto is_run = [&](const fs::path& path) {
    return fs::exists(path / "steps.jsonl", error) && fs::exists(path / "config.toml", error);
  };
  if (folder.filename() != "runs" || fs::is_empty(folder, error)) return is_run(folder);
  return is_run(folder) || std::ranges::all_of(fs::directory_iterator(folder, error), is_run);
}

void add_entry(Folder& folder, std::string_view name, unsigned char type, ReadingRules rules) {
  using Cause = Ignored::Cause;
  if (is_leftover(name)) return folder.ignored.add(Cause::leftover, folder.path / name);
  if ((type == DT_REG || type == DT_LNK) && has_image_name(name, rules)) {
    folder.images.emplace_back(name);
    return;
  }
  const fs::path path = folder.path / name;
  std::error_code error;
  auto kind = type == DT_DIR ? fs::file_type::directory : fs::file_type::regular;
  if (type != DT_DIR && type != DT_REG) kind = fs::status(path, error).type();
  if (kind == fs::file_type::directory) {
    if (type != DT_DIR &&
        lies_within(fs::canonical(folder.path, error), fs::canonical(path, error))) {
      return folder.ignored.add(Cause::bad_link, path);
    }
    if (holds_only_runs(path)) return folder.ignored.add(Cause::leftover, path);
    folder.folders.emplace_back(name);
  } else if (kind == fs::file_type::regular) {
    (has_image_name(name, rules) || is_unnamed_image(path, rules) ? folder.images : folder.others)
        .emplace_back(name);
  } else if (error && has_image_name(name, rules)) {
    folder.images.emplace_back(name);
  } else {
    folder.ignored.add(error ? Cause::bad_link : Cause::not_an_image, path);
  }
}

[[noreturn]] void cannot_list(const fs::path& path, int cause) {
  throw_file_error(path.string() + ": cannot be listed", cause);
}

void add_entries_on_disk(Folder& folder, ReadingRules rules) {
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(folder.path.c_str()),
                                                   [](DIR* open) { return closedir(open); });
  if (!stream) cannot_list(folder.path, errno);
  for (;;) {
    errno = 0;
    const dirent* entry = readdir(stream.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") add_entry(folder, name, entry->d_type, rules);
  }
  if (errno != 0) cannot_list(folder.path, errno);
}

}  // namespace

bool is_leftover(std::string_view name) {
  return name.starts_with('.') || name.starts_with("~$") || name.ends_with("Zone.Identifier") ||
         is_one_of(name, {"__MACOSX", "Icon\r", "Thumbs.db", "ehthumbs.db", "desktop.ini",
                          "$RECYCLE.BIN", "RECYCLER", "System Volume Information", "__pycache__",
                          "lost+found", "@eaDir", "#recycle"});
}

bool has_image_name(std::string_view name, ReadingRules rules) {
  const std::string_view extension = extension_of(name);
  return is_one_of(extension, {"jpeg", "jpg", "png", "webp", "bmp", "tif", "tiff", "ppm", "pgm",
                               "pbm", "pnm", "jpe", "jfif", "gif"}) ||
         (rules != ReadingRules::version_1 && is_one_of(extension, {"avif", "heic", "heif"}));
}

Folder list_folder(const fs::path& path, ReadingRules rules) {
  Folder folder{.path = path};
  if (tree::is_mounted(path)) {
    for (const auto& [name, is_folder] : tree::entries(path)) {
      add_entry(folder, name, is_folder ? DT_DIR : DT_REG, rules);
    }
  } else {
    add_entries_on_disk(folder, rules);
  }
  for (auto* names : {&folder.folders, &folder.images, &folder.others}) {
    std::sort(names->begin(), names->end());
  }
  return folder;
}

bool holds_images(const fs::path& path) {
  std::set<fs::path> seen;
  for (std::vector<fs::path> waiting{path}; !waiting.empty();) {
    const fs::path next = std::move(waiting.back());
    waiting.pop_back();
    if (!seen.insert(tree::canonical(next)).second) continue;
    const Folder folder = list_folder(next);
    if (!folder.images.empty()) return true;
    for (const auto& name : folder.folders) waiting.push_back(next / name);
  }
  return false;
}

std::vector<std::string> subfolders_with_images(const Folder& folder, std::size_t most) {
  std::vector<std::string> names;
  for (const auto& name : folder.folders) {
    if (names.size() < most && holds_images(folder.path / name)) names.push_back(name);
  }
  return names;
}

fs::path absolute_folder(const fs::path& path) {
  std::error_code error;
  return (fs::absolute(path, error) / "").lexically_normal().parent_path();
}

bool lies_within(const fs::path& inner, const fs::path& outer) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

}  // namespace millrace::detail
