#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/text.hpp>
#include <millrace/datasets/text/file_parts.hpp>
#include <millrace/datasets/text/token_file.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

enum class TextPart : std::uint8_t { train, val, test };

/// Whether `word`, after the word for a part, only says more about that part.
bool qualifies_part(std::string_view word) {
  return is_one_of(word, {"set", "data", "dataset", "split", "part", "shard", "tiny", "mini",
                          "small", "big", "large", "full", "clean", "raw"});
}

/// Also of `valset` and the like.
std::optional<TextPart> text_part_of_word(std::string_view word) {
  for (std::size_t length = word.size(); length > 0; --length) {
    if (length < word.size() && !qualifies_part(word.substr(length))) continue;
    const std::string_view start = word.substr(0, length);
    if (is_one_of(start, {"train", "training", "trainval"})) return TextPart::train;
    if (is_one_of(start, {"val", "valid", "validation", "dev", "eval"})) return TextPart::val;
    if (is_one_of(start, {"test", "testing"})) return TextPart::test;
  }
  return std::nullopt;
}

/// Without endings, unless one is the word for a part, as in `news.train`.
std::string stem_with_part(const fs::path& file) {
  const fs::path name = unpacked_name(file);
  const bool keeps_ending =
      !name.has_extension() || text_part_of_word(name.extension().string().substr(1));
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

/// A file's or folder's name. The word for a part in it may yet belong to a title.
struct PartName {
  std::optional<TextPart> part;
  /// Its other words: "wiki " for `wiki.valid_small-01-of-08.txt`.
  std::string rest;
  bool starts_with_part = false;
  bool has_article = false;
  /// What it lies in; empty for the data's own folder.
  fs::path folder;
};

PartName part_name_of(const std::string& text) {
  PartName name;
  for (const std::string& word : words_of_text_name(text)) {
    if (const auto named = text_part_of_word(word)) {
      name.part = std::min(*named, name.part.value_or(*named));
      name.starts_with_part |= name.rest.empty();
    } else if (!name.part || !qualifies_part(word)) {
      name.rest += word + ' ';
      name.has_article |= is_one_of(word, {"the", "an", "di", "du", "del", "des", "der"});
    }
  }
  // Words with spaces between them read as a title, so such a name pairs with no other.
  if (name.part && !name.rest.empty() && text.find(' ') != std::string::npos) name.rest = text;
  return name;
}

/// The names in the path of a file that have the word for a part, from the outermost.
using PartNames = std::vector<PartName>;

/// Token files have no titles, so their words all count.
PartNames part_names_in(const fs::path& relative, bool tokens) {
  PartNames names;
  fs::path folder;
  for (const fs::path& entry : relative) {
    PartName name =
        part_name_of(folder / entry == relative ? stem_with_part(entry) : entry.string());
    name.folder = std::exchange(folder, folder / entry);
    if (tokens) name.rest.clear();
    if (name.part) names.push_back(name);
  }
  return names;
}

/// The part of each file; none for one whose words may be only in a title.
std::vector<std::optional<TextPart>> parts_of_files(const std::vector<PartNames>& names) {
  std::map<std::string, std::set<TextPart>> parts_with_rest;
  std::map<fs::path, std::set<TextPart>> parts_in_folder;
  for (const PartNames& of_file : names) {
    for (const PartName& name : of_file) {
      parts_with_rest[name.rest].insert(*name.part);
      parts_in_folder[name.folder / name.rest].insert(*name.part);
      // One that stands alone at the top, as `dev.txt`, needs no file named `train`.
      if (name.rest.empty() && name.folder.empty() && name.part == TextPart::val) {
        parts_with_rest[""].insert(TextPart::train);
      }
    }
  }
  const bool has_other_names = std::ranges::any_of(names, &PartNames::empty);
  const auto stands_for_part = [&](const PartName& name) {
    const std::set<TextPart>& parts = parts_with_rest[name.rest];
    if (!parts.contains(TextPart::train)) return false;
    // Among other titles, `the_train` and `the_test` are two more.
    return name.rest.empty() || parts.contains(TextPart::val) ||
           (parts.contains(TextPart::test) && !has_other_names);
  };
  // A lone folder `train_data` may hold all the parts.
  const auto stands_beside_part = [&](const PartName& name) {
    return stands_for_part(name) && parts_in_folder[name.folder / name.rest].size() > 1;
  };
  std::vector<std::optional<TextPart>> parts;
  for (const PartNames& of_file : names) {
    auto first = std::ranges::find_if(of_file, stands_beside_part);
    if (first == of_file.end()) first = std::ranges::find_if(of_file, stands_for_part);
    parts.push_back(first == of_file.end() ? std::nullopt : first->part);
  }
  return parts;
}

/// Refuses a file that has no part, and so would be trained on, if the names around it suggest that
/// it is to be held out.
void check_no_part_is_missed(const fs::path& folder, const FilePaths& files,
                             const std::vector<PartNames>& names,
                             const std::vector<std::optional<TextPart>>& parts) {
  std::set<fs::path> folders_with_parts;
  std::set<bool> train_starts_name;
  std::set<std::string> plain_names;
  std::size_t others = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (names[i].empty()) plain_names.insert(part_name_of(stem_with_part(files[i])).rest);
    others += std::ranges::all_of(names[i], &PartName::has_article) ? 1 : 0;
    for (const PartName& name : names[i]) {
      if (parts[i]) folders_with_parts.insert(name.folder);
      if (name.part == TextPart::train) train_starts_name.insert(name.starts_with_part);
    }
  }
  const auto is_doubtful = [&](const PartName& name) {
    if (name.part == TextPart::train || name.has_article) return false;
    const bool is_val = name.part == TextPart::val;
    // Titles often end in "test", as others do in "train".
    const bool is_like_train =
        train_starts_name.contains(name.starts_with_part) && (is_val || name.starts_with_part);
    return folders_with_parts.contains(name.folder) ||
           (is_val && !name.rest.empty() && plain_names.contains(name.rest)) ||
           (others == 0 && !train_starts_name.empty()) ||
           (2 * others < files.size() && is_like_train);
  };
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (parts[i] || std::ranges::none_of(names[i], is_doubtful)) continue;
    refuse(files[i], fmt::format("may be named as a part to hold out, or only have such a word in "
                                 "its title; name the training text with --data and the validation "
                                 "text with --val-data, or sort the files of {} into folders named "
                                 "train, val and test",
                                 folder.string()));
  }
}

void take_parts(const fs::path& folder, const std::vector<std::optional<TextPart>>& parts,
                TextFiles& files) {
  FilePaths test;
  const FilePaths all = std::exchange(files.train, {});
  for (std::size_t i = 0; i < all.size(); ++i) {
    (parts[i] == TextPart::val    ? files.val
     : parts[i] == TextPart::test ? test
                                  : files.train)
        .push_back(all[i]);
  }
  // With nothing to hold them out from, they are the data.
  if (files.train.empty()) std::swap(files.train, files.val.empty() ? test : files.val);
  files.leave_out(test, folder, "named as the test part, which eval scores with --data");
}

}  // namespace

fs::path unpacked_name(const fs::path& file) {
  return is_one_of(file.extension().native(), {".gz", ".bz2", ".xz", ".zst", ".zstd"})
             ? file.stem()
             : file.filename();
}

std::vector<std::string> words_beside_part(const fs::path& relative) {
  auto words = words_of_text_name(relative.parent_path() / stem_with_part(relative));
  std::erase_if(words, [](const auto& word) { return text_part_of_word(word).has_value(); });
  return words;
}

bool separate_parts(const fs::path& folder, TextFiles& files) {
  std::vector<PartNames> names;
  names.reserve(files.train.size());
  for (const fs::path& file : files.train) {
    names.push_back(part_names_in(file.lexically_relative(folder), files.tokens));
  }
  const auto parts = parts_of_files(names);
  check_no_part_is_missed(folder, files.train, names, parts);
  take_parts(folder, parts, files);
  return std::ranges::any_of(parts, [](const auto& part) { return part.has_value(); });
}

TextFiles text_files_of_version_1(const fs::path& folder, const FilePaths& found) {
  const auto is_txt = [](const fs::path& file) {
    const fs::path name = same_letters(file.extension().native(), ".gz") ? file.stem() : file;
    return is_one_of(name.extension().native(), {".txt", ".text"});
  };
  const auto part_of = [](const std::string& name) -> std::optional<TextPart> {
    if (name_has_word(name, {"train"})) return TextPart::train;
    if (name_has_word(name, {"test"})) return TextPart::test;
    if (name_has_word(name, {"val", "valid", "validation"})) return TextPart::val;
    return std::nullopt;
  };
  const bool by_name = std::ranges::any_of(found, is_txt);
  const auto holds_ids = [&](const fs::path& file) {
    return (!by_name || part_of(file.filename().string())) && !is_txt(file) &&
           file.extension() != ".npy" && is_token_file(file);
  };
  TextFiles files{.tokens = std::ranges::any_of(found, holds_ids)};
  FilePaths others;
  std::vector<std::optional<TextPart>> parts;
  for (const fs::path& file : found) {
    if (files.tokens ? !holds_ids(file) : by_name && !is_txt(file)) {
      others.push_back(file);
      continue;
    }
    files.train.push_back(file);
    const bool is_title = file.filename().native().find(' ') != std::string::npos;
    parts.push_back(is_title ? std::nullopt : part_of(file.lexically_relative(folder).string()));
  }
  files.leave_out(others, folder, "not read when this run began");
  if (std::ranges::count(parts, TextPart::train) > 0) take_parts(folder, parts, files);
  return files;
}

}  // namespace millrace::detail
