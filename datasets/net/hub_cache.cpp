#include <fstream>
#include <system_error>

#include <millrace/datasets/io/environment.hpp>
#include <millrace/datasets/net/checksum.hpp>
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

fs::path checksum_file(const fs::path& file) {
  return file.parent_path() / ("." + file.filename().string() + ".checksum");
}

fs::path absence_file(const fs::path& file) {
  return file.parent_path() / ("." + file.filename().string() + ".absent");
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

/// `part` is the folder that has one of its own for each commit.
fs::path find_in_main_branch(const std::string& model, const char* part, const std::string& file) {
  const fs::path cache = hugging_face_cache();
  if (cache.empty()) return {};
  const fs::path folder = cache / ("models--" + model).replace(8 + model.find('/'), 1, "--");
  const std::string commit = first_word_in(folder / "refs" / "main");
  const fs::path found = folder / part / commit / file;
  return !commit.empty() && is_file(found) ? found : fs::path();
}

}  // namespace

fs::path find_in_hugging_face_cache(const std::string& model, const std::string& file) {
  return find_in_main_branch(model, "snapshots", file);
}

bool is_absent_in_hugging_face_cache(const std::string& model, const std::string& file) {
  return !find_in_main_branch(model, ".no_exist", file).empty();
}

bool was_absent(const fs::path& file) {
  return is_file(absence_file(file));
}

void record_absence(const fs::path& file) {
  const std::ofstream empty(absence_file(file));
}

bool is_intact(const fs::path& file) {
  const std::string checksum = first_word_in(checksum_file(file));
  return is_file(file) && (!checksum.starts_with("sha256:") || has_checksum(file, checksum));
}

void publish_with_checksum(PartialFile& partial, const fs::path& target,
                           const std::string& checksum) {
  // The checksum goes first, so that the file is never there without it.
  PartialFile note(checksum_file(target));
  note.append(checksum + "\n");
  note.publish();
  partial.publish();
  std::error_code ignored;
  fs::remove(absence_file(target), ignored);
}

}  // namespace millrace::detail
