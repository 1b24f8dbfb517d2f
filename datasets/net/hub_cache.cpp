#include <algorithm>
#include <fstream>
#include <system_error>

#include <fmt/format.h>

#include <millrace/base/environment.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/net/hub_cache.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string first_word_in(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

/// `.FILE.kind`, beside the file.
fs::path note_on(const fs::path& file, const char* kind) {
  return file.parent_path() / fmt::format(".{}.{}", file.filename().string(), kind);
}

fs::path hugging_face_cache() {
  const auto under = [](const char* variable, const char* folder) {
    const std::string value = environment(variable);
    if (value.starts_with("~/")) return fs::path(environment("HOME") + value.substr(1)) / folder;
    return value.empty() ? fs::path() : fs::path(value) / folder;
  };
  for (const fs::path& folder :
       {under("HF_HUB_CACHE", ""), under("HUGGINGFACE_HUB_CACHE", ""), under("HF_HOME", "hub"),
        under("XDG_CACHE_HOME", "huggingface/hub"), under("HOME", ".cache/huggingface/hub")}) {
    if (!folder.empty()) return folder;
  }
  return {};
}

std::string revision_in(const fs::path& file) {
  const std::string word = first_word_in(file);
  return is_plain_name(word) ? word : "";
}

void write_note(const fs::path& file, const std::string& word) {
  write_cache_file(file, word + "\n");
}

/// Hidden files too, as paths from `folder`.
std::vector<std::string> names_under(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (is_file(*entry)) names.push_back(entry->path().lexically_relative(folder));
  }
  return names;
}

}  // namespace

bool is_plain_path(std::string_view path) {
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
  const std::string parts = fmt::format("/{}/", path);
  return path.size() <= 200 && path.find_first_not_of(letters) == std::string::npos &&
         parts.find("//") == std::string::npos && parts.find("/.") == std::string::npos;
}

bool is_plain_name(std::string_view name) {
  return is_plain_path(name) && name.find('/') == std::string::npos;
}

bool is_intact(const fs::path& file) {
  const std::string checksum = first_word_in(note_on(file, "checksum"));
  return is_file(file) && (!checksum.starts_with("sha256:") || has_checksum(file, checksum));
}

HuggingFaceCache::HuggingFaceCache(const std::string& model)
    : root_(hugging_face_cache()),
      folder_(root_ / ("models--" + model).replace(8 + model.find('/'), 1, "--")) {}

bool HuggingFaceCache::contains(const fs::path& path) const {
  if (root_.empty()) return false;
  std::error_code ignored;
  const auto real = [&](const fs::path& folder) {
    return (fs::weakly_canonical(fs::absolute(folder), ignored) / "").string();
  };
  const std::string root = real(root_);
  return !root.empty() && real(path).starts_with(root);
}

std::string HuggingFaceCache::revision() const {
  return root_.empty() ? "" : revision_in(folder_ / "refs" / "main");
}

bool HuggingFaceCache::has_files(const std::string& revision) const {
  return !revision.empty() && !names_under(folder_ / "snapshots" / revision).empty();
}

fs::path HuggingFaceCache::find(const std::string& revision, const std::string& file) const {
  const fs::path found = folder_ / "snapshots" / revision / file;
  return !revision.empty() && is_file(found) ? found : fs::path();
}

bool HuggingFaceCache::lacks(const std::string& revision, const std::string& file) const {
  return !revision.empty() && is_file(folder_ / ".no_exist" / revision / file);
}

bool ModelFolder::has_files() const {
  return std::ranges::any_of(names_under(path_), is_plain_path);
}

std::vector<std::string> ModelFolder::downloads() const {
  std::vector<std::string> names = names_under(path_);
  std::erase_if(
      names, [&](const std::string& name) { return !is_file(note_on(path_ / name, "checksum")); });
  return names;
}

std::string ModelFolder::revision() const {
  return has_files() ? revision_in(path_ / ".revision") : "";
}

std::string ModelFolder::hub() const {
  return first_word_in(path_ / ".hub");
}

std::optional<std::string> ModelFolder::absence(const std::string& file) const {
  const fs::path record = note_on(path_ / file, "absent");
  return is_file(record) ? std::optional(first_word_in(record)) : std::nullopt;
}

void ModelFolder::publish(ResumableFile& part, const std::string& revision, const std::string& hub,
                          const std::string& checksum) const {
  // The notes go first, so that the file is never there without them.
  if (!revision.empty() || !has_files()) write_note(path_ / ".revision", revision);
  if (revision.empty() && !hub.empty()) write_note(path_ / ".hub", hub);
  write_note(note_on(part.target(), "checksum"), checksum);
  part.publish();
  std::error_code ignored;
  fs::remove(note_on(part.target(), "absent"), ignored);
}

void ModelFolder::record_absence(const std::string& file, const std::string& revision,
                                 const std::string& server) const {
  std::error_code ignored;
  fs::create_directories((path_ / file).parent_path(), ignored);
  try {
    if (!revision.empty() && has_files()) write_note(path_ / ".revision", revision);
    write_note(note_on(path_ / file, "absent"), revision.empty() ? server : revision);
  } catch (const DownloadError&) {  // NOLINT(bugprone-empty-catch): the hub is then asked again.
  }
}

void ModelFolder::forget_absences() const {
  std::error_code ignored;
  for (const std::string& name : names_under(path_)) {
    if (name.ends_with(".absent") && !is_plain_path(name)) fs::remove(path_ / name, ignored);
  }
}

}  // namespace millrace::detail
