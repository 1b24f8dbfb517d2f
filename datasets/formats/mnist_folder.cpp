#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/formats/digit_set.hpp>
#include <millrace/datasets/formats/mnist_folder.hpp>
#include <millrace/datasets/io/file_kind.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

/// Each name with its place in `MnistFiles::paths`.
constexpr auto known_names = std::to_array<std::pair<std::string_view, int>>({
    {"train-images-idx3-ubyte", 0},
    {"train-labels-idx1-ubyte", 1},
    {"t10k-images-idx3-ubyte", 2},
    {"t10k-labels-idx1-ubyte", 3},
    {"test-images-idx3-ubyte", 2},
    {"test-labels-idx1-ubyte", 3},
    {"train-labels-idx2-int", 1},
    {"test-labels-idx2-int", 3},
});

/// Sorted, so `NAME` comes before `NAME.gz`. Hidden files, such as macOS's `._NAME`, are left out.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries = files_with_prefix(folder, "");
  std::erase_if(entries,
                [](const fs::path& entry) { return entry.filename().native().starts_with('.'); });
  std::ranges::sort(entries);
  return entries;
}

std::string plain_name(const fs::path& file) {
  std::string name = lower_case(file.filename().native());
  std::ranges::replace_if(name, [](char letter) { return letter == '.' || letter == '_'; }, '-');
  if (name.ends_with("-gz")) name.resize(name.size() - 3);
  return name;
}

/// `entry` itself, or the file of that name inside it, as some archivers and Kaggle leave it.
fs::path file_at(const fs::path& entry) {
  std::error_code error;
  if (!fs::is_directory(entry, error)) return entry;
  for (const auto& inner : entries_of(entry)) {
    if (plain_name(inner) == plain_name(entry)) return inner;
  }
  return {};
}

void collect_sets(const fs::path& folder, ReadingRules rules, std::vector<MnistFiles>& sets) {
  std::map<std::string, MnistFiles> by_prefix;
  for (const auto& entry : entries_of(folder)) {
    const std::string name = plain_name(entry);
    for (const auto& [ending, place] : known_names) {
      if (!name.ends_with(ending)) continue;
      if (rules == ReadingRules::version_1 && ending.ends_with("-int")) continue;
      const std::string prefix = name.substr(0, name.size() - ending.size());
      auto& set = by_prefix.try_emplace(prefix, folder, prefix).first->second;
      if (set.paths.at(place).empty()) set.paths.at(place) = file_at(entry);
    }
  }
  for (auto& [prefix, set] : by_prefix) sets.push_back(std::move(set));
}

}  // namespace

MnistFiles find_mnist_files(const fs::path& folder, ReadingRules rules) {
  const std::array usual{folder, folder / "MNIST" / "raw", folder / "raw"};
  std::vector<MnistFiles> sets;
  for (const auto& place : usual) collect_sets(place, rules, sets);
  for (const auto& entry : entries_of(folder)) {
    if (entry.filename() != "MNIST") collect_sets(entry / "raw", rules, sets);
  }
  if (sets.empty()) return {.folder = folder};

  const auto missing = [](const MnistFiles& set) {
    return std::ranges::count_if(set.paths, &fs::path::empty);
  };
  const auto fewest = missing(std::ranges::min(sets, {}, missing));
  std::erase_if(sets, [&](const MnistFiles& set) { return missing(set) > fewest; });
  const MnistFiles& first = sets.front();
  if (sets.size() == 1 || (first.prefix.empty() && std::ranges::count(usual, first.folder) > 0)) {
    return first;
  }
  std::string names;
  for (const auto& set : sets) {
    names += (names.empty() ? "" : ", ") + (set.folder / (set.prefix + "*")).string();
  }
  refuse(folder, "holds several data sets ({}); name a folder that holds one", names);
}

DigitFiles find_digit_files(const fs::path& folder) {
  DigitFiles files;
  const auto take = [&](fs::path& place, const fs::path& file) {
    if (!place.empty()) {
      refuse(folder,
             "holds several data sets ({}, {}); name one file, or a folder that holds one set",
             place.filename().string(), file.filename().string());
    }
    place = file;
  };
  for (const auto& entry : entries_of(folder)) {
    const std::string name = plain_name(entry);
    if (name.ends_with("-npz")) {
      take(files.train, entry);
      take(files.test, entry);
    } else if (is_named_as_table(entry)) {
      if (name_has_word(name, {"train", "training"})) {
        take(files.train, entry);
      } else if (name_has_word(name, {"test", "testing"})) {
        take(files.test, entry);
      } else {
        files.unused.push_back(entry);
      }
    }
  }
  if (files.train.empty() && files.test.empty() && files.unused.size() == 1) {
    return {.train = files.unused[0]};
  }
  return files;
}

}  // namespace millrace::detail
