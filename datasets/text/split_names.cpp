#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/text/split_names.hpp>
#include <millrace/datasets/text/token_file.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

enum class TextSplit : std::uint8_t { train, val, test };

/// Whether `word`, after the word for a split, only says more about that split.
bool qualifies_split(std::string_view word) {
  return is_one_of(word, {"set", "data", "dataset", "split", "part", "shard", "tiny", "mini",
                          "small", "big", "large", "full", "clean", "raw"});
}

/// Also of `valset` and the like.
std::optional<TextSplit> text_split_of_word(std::string_view word) {
  for (std::size_t length = word.size(); length > 0; --length) {
    if (length < word.size() && !qualifies_split(word.substr(length))) continue;
    const std::string_view start = word.substr(0, length);
    if (is_one_of(start, {"train", "training", "trainval"})) return TextSplit::train;
    if (is_one_of(start, {"val", "valid", "validation", "dev", "eval"})) return TextSplit::val;
    if (is_one_of(start, {"test", "testing"})) return TextSplit::test;
  }
  return std::nullopt;
}

/// Without endings, unless one is the word for a split, as in `news.train`.
std::string stem_with_split(const fs::path& file) {
  const fs::path name = unpacked_name(file);
  const bool keeps_ending =
      !name.has_extension() || text_split_of_word(name.extension().string().substr(1));
  return keeps_ending ? name : name.stem();
}

/// In small letters, and without the numbers and hashes of shards.
std::vector<std::string> words_of_text_name(const std::string& name) {
  const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  std::string apart;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool is_capital = i > 0 && name[i] >= 'A' && name[i] <= 'Z';
    if (is_capital && (is_small(name[i - 1]) || is_small(name[i + 1]))) apart += ' ';
    apart += name[i];
  }
  std::vector<std::string> words;
  for (std::size_t at = 0, end = 0; at < apart.size(); at = end + 1) {
    end = std::min(apart.find_first_of("._- ()/", at), apart.size());
    std::string word = lower_case(apart.substr(at, end - at));
    word.resize(word.find_last_not_of("0123456789") + 1);
    if (!word.empty() && word != "of" && word.find_first_of("0123456789") == std::string::npos) {
      words.push_back(word);
    }
  }
  return words;
}

/// A file's or folder's name. The word for a split in it may yet belong to a title.
struct SplitName {
  std::optional<TextSplit> split;
  /// Its other words: "wiki " for `wiki.valid_small-01-of-08.txt`.
  std::string rest;
  bool starts_with_split = false;
  bool has_article = false;
  /// What it lies in; empty for the data's own folder.
  fs::path folder;
};

SplitName split_name_of(const std::string& text) {
  SplitName name;
  for (const std::string& word : words_of_text_name(text)) {
    if (const auto named = text_split_of_word(word)) {
      name.split = std::min(*named, name.split.value_or(*named));
      name.starts_with_split |= name.rest.empty();
    } else if (!name.split || !qualifies_split(word)) {
      name.rest += word + ' ';
      name.has_article |= is_one_of(word, {"the", "an", "di", "du", "del", "des", "der"});
    }
  }
  // Words with spaces between them read as a title, so such a name pairs with no other.
  if (name.split && !name.rest.empty() && text.find(' ') != std::string::npos) name.rest = text;
  return name;
}

/// The names in the path of a file that have the word for a split, from the outermost.
using SplitNames = std::vector<SplitName>;

/// Token files have no titles, so their words all count.
SplitNames split_names_in(const fs::path& relative, bool tokens) {
  SplitNames names;
  fs::path folder;
  for (const fs::path& entry : relative) {
    SplitName name =
        split_name_of(folder / entry == relative ? stem_with_split(entry) : entry.string());
    name.folder = std::exchange(folder, folder / entry);
    if (tokens) name.rest.clear();
    if (name.split) names.push_back(name);
  }
  return names;
}

/// The split of each file; none for one whose words may be only in a title.
std::vector<std::optional<TextSplit>> splits_of_files(const std::vector<SplitNames>& names) {
  std::map<std::string, std::set<TextSplit>> splits_with_rest;
  std::map<fs::path, std::set<TextSplit>> splits_in_folder;
  for (const SplitNames& of_file : names) {
    for (const SplitName& name : of_file) {
      splits_with_rest[name.rest].insert(*name.split);
      splits_in_folder[name.folder / name.rest].insert(*name.split);
      // One that stands alone at the top, as `dev.txt`, needs no file named `train`.
      if (name.rest.empty() && name.folder.empty() && name.split == TextSplit::val) {
        splits_with_rest[""].insert(TextSplit::train);
      }
    }
  }
  const bool has_other_names = std::ranges::any_of(names, &SplitNames::empty);
  const auto stands_for_split = [&](const SplitName& name) {
    const std::set<TextSplit>& splits = splits_with_rest[name.rest];
    if (!splits.contains(TextSplit::train)) return false;
    // Among other titles, `the_train` and `the_test` are two more.
    return name.rest.empty() || splits.contains(TextSplit::val) ||
           (splits.contains(TextSplit::test) && !has_other_names);
  };
  // A lone folder `train_data` may hold all the splits.
  const auto stands_beside_split = [&](const SplitName& name) {
    return stands_for_split(name) && splits_in_folder[name.folder / name.rest].size() > 1;
  };
  std::vector<std::optional<TextSplit>> splits;
  for (const SplitNames& of_file : names) {
    auto first = std::ranges::find_if(of_file, stands_beside_split);
    if (first == of_file.end()) first = std::ranges::find_if(of_file, stands_for_split);
    splits.push_back(first == of_file.end() ? std::nullopt : first->split);
  }
  return splits;
}

/// Refuses a file that has no split, and so would be trained on, if the names around it suggest
/// that it is to be held out.
void check_no_split_is_missed(const fs::path& folder, const FilePaths& files,
                              const std::vector<SplitNames>& names,
                              const std::vector<std::optional<TextSplit>>& splits) {
  std::set<fs::path> folders_with_splits;
  std::set<bool> train_starts_name;
  std::set<std::string> plain_names;
  std::size_t others = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (names[i].empty()) plain_names.insert(split_name_of(stem_with_split(files[i])).rest);
    others += std::ranges::all_of(names[i], &SplitName::has_article) ? 1 : 0;
    for (const SplitName& name : names[i]) {
      if (splits[i]) folders_with_splits.insert(name.folder);
      if (name.split == TextSplit::train) train_starts_name.insert(name.starts_with_split);
    }
  }
  const auto is_doubtful = [&](const SplitName& name) {
    if (name.split == TextSplit::train || name.has_article) return false;
    const bool is_val = name.split == TextSplit::val;
    // Titles often end in "test", as others do in "train".
    const bool is_like_train =
        train_starts_name.contains(name.starts_with_split) && (is_val || name.starts_with_split);
    return folders_with_splits.contains(name.folder) ||
           (is_val && !name.rest.empty() && plain_names.contains(name.rest)) ||
           (others == 0 && !train_starts_name.empty()) ||
           (2 * others < files.size() && is_like_train);
  };
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (splits[i] || std::ranges::none_of(names[i], is_doubtful)) continue;
    refuse(files[i],
           "may be named as a part to hold out, or only have such a word in its title; name the "
           "training text with --data and the validation text with --val-data, or sort the files "
           "of {} into folders named train, val and test",
           folder.string());
  }
}

void take_splits(const fs::path& folder, const std::vector<std::optional<TextSplit>>& splits,
                 TextFiles& files) {
  FilePaths test;
  const FilePaths all = std::exchange(files.train, {});
  for (std::size_t i = 0; i < all.size(); ++i) {
    (splits[i] == TextSplit::val    ? files.val
     : splits[i] == TextSplit::test ? test
                                    : files.train)
        .push_back(all[i]);
  }
  // With nothing to hold them out from, they are the data.
  if (files.train.empty()) std::swap(files.train, files.val.empty() ? test : files.val);
  files.leave_out(test, folder, "named as the test part, which eval scores with --data");
}

}  // namespace

std::vector<std::string> words_beside_split(const fs::path& relative) {
  auto words = words_of_text_name(relative.parent_path() / stem_with_split(relative));
  std::erase_if(words, [](const auto& word) { return text_split_of_word(word).has_value(); });
  return words;
}

bool separate_splits(const fs::path& folder, TextFiles& files) {
  std::vector<SplitNames> names;
  names.reserve(files.train.size());
  for (const fs::path& file : files.train) {
    names.push_back(split_names_in(name_within(folder, file), files.tokens));
  }
  const auto splits = splits_of_files(names);
  check_no_split_is_missed(folder, files.train, names, splits);
  take_splits(folder, splits, files);
  return std::ranges::any_of(splits, [](const auto& split) { return split.has_value(); });
}

TextFiles text_files_of_version_1(const fs::path& folder, const FilePaths& found) {
  const auto is_txt = [](const fs::path& file) {
    const fs::path name = same_letters(file.extension().native(), ".gz") ? file.stem() : file;
    return is_one_of(name.extension().native(), {".txt", ".text"});
  };
  const auto split_of = [](const std::string& name) -> std::optional<TextSplit> {
    if (name_has_word(name, {"train"})) return TextSplit::train;
    if (name_has_word(name, {"test"})) return TextSplit::test;
    if (name_has_word(name, {"val", "valid", "validation"})) return TextSplit::val;
    return std::nullopt;
  };
  const bool by_name = std::ranges::any_of(found, is_txt);
  const auto holds_ids = [&](const fs::path& file) {
    return (!by_name || split_of(file.filename().string())) && !is_txt(file) &&
           file.extension() != ".npy" && is_token_file(file);
  };
  TextFiles files{.tokens = std::ranges::any_of(found, holds_ids), .folder = folder};
  FilePaths others;
  std::vector<std::optional<TextSplit>> splits;
  for (const DataFile& file : found) {
    if (files.tokens ? !holds_ids(file) : by_name && !is_txt(file)) {
      others.push_back(file);
      continue;
    }
    files.train.push_back(file);
    const bool is_title = file.filename().native().find(' ') != std::string::npos;
    splits.push_back(is_title ? std::nullopt : split_of(file.lexically_relative(folder).string()));
  }
  files.leave_out(others, folder, "not read when this run began");
  if (std::ranges::count(splits, TextSplit::train) > 0) take_splits(folder, splits, files);
  return files;
}

}  // namespace millrace::detail
