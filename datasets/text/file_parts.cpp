#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <millrace/datasets/io/text.hpp>
#include <millrace/datasets/text/file_parts.hpp>
#include <millrace/datasets/text/token_file.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

enum class TextPart : std::uint8_t { train, val, test };

std::optional<TextPart> text_part_of_word(std::string_view word) {
  if (is_one_of(word, {"train", "training"})) return TextPart::train;
  if (is_one_of(word, {"val", "valid", "validation", "dev", "eval"})) return TextPart::val;
  if (is_one_of(word, {"test", "testing"})) return TextPart::test;
  return std::nullopt;
}

/// A file's or folder's name with the word for a part in it, which may yet be a title.
struct PartName {
  TextPart part = TextPart::train;
  /// Its other words, without the numbers of shards: "wiki " for `wiki.valid-01-of-08.txt`.
  std::string rest;
  /// Whether it lies in the data's own folder.
  bool is_outermost = false;
};

std::optional<PartName> part_name_of(const fs::path& entry, bool is_file) {
  fs::path stem = is_file ? unpacked_name(entry) : entry;
  // The ending may be the word itself, as in `news.train`.
  if (is_file && stem.has_extension() && !text_part_of_word(stem.extension().string().substr(1))) {
    stem = stem.stem();
  }
  const std::string name = lower_case(stem.native());
  std::optional<TextPart> part;
  std::string rest;
  for (std::size_t at = 0, end = 0; at < name.size(); at = end + 1) {
    end = std::min(name.find_first_of("._-", at), name.size());
    std::string word = name.substr(at, end - at);
    word.resize(word.find_last_not_of("0123456789") + 1);
    if (const auto named = text_part_of_word(word)) {
      part = std::min(*named, part.value_or(*named));
    } else if (!word.empty() && word != "of" &&
               word.find_first_of("0123456789") == std::string::npos) {
      rest += word + ' ';
    }
  }
  return part ? std::optional(PartName{*part, rest}) : std::nullopt;
}

/// From the outermost folder to the file. Token files have no titles, so their words all count.
std::vector<PartName> part_names_in(const fs::path& relative, bool tokens) {
  std::vector<PartName> names;
  for (auto entry = relative.begin(); entry != relative.end(); ++entry) {
    auto name = part_name_of(*entry, std::next(entry) == relative.end());
    if (!name) continue;
    name->is_outermost = entry == relative.begin();
    if (tokens) name->rest.clear();
    names.push_back(*name);
  }
  return names;
}

/// The part of each file; none for one whose words are only in a title.
std::vector<std::optional<TextPart>> parts_of_files(const fs::path& folder,
                                                    const TextFiles& files) {
  std::vector<std::vector<PartName>> names;
  std::map<std::string, std::set<TextPart>> parts_with_rest;
  for (const fs::path& file : files.train) {
    names.push_back(part_names_in(file.lexically_relative(folder), files.tokens));
    for (const PartName& name : names.back()) {
      parts_with_rest[name.rest].insert(name.part);
      // One that stands alone at the top, as `dev.txt`, needs no file named `train`.
      if (name.rest.empty() && name.is_outermost && name.part == TextPart::val) {
        parts_with_rest[""].insert(TextPart::train);
      }
    }
  }
  const bool has_other_names = std::ranges::any_of(names, &std::vector<PartName>::empty);
  const auto stands_for_part = [&](const PartName& name) {
    const std::set<TextPart>& parts = parts_with_rest[name.rest];
    if (!parts.contains(TextPart::train)) return false;
    // Among other titles, `the_train` and `the_test` are two more.
    return name.rest.empty() || parts.contains(TextPart::val) ||
           (parts.contains(TextPart::test) && !has_other_names);
  };
  std::vector<std::optional<TextPart>> parts;
  for (const std::vector<PartName>& of_file : names) {
    const auto first = std::ranges::find_if(of_file, stands_for_part);
    parts.push_back(first == of_file.end() ? std::nullopt : std::optional(first->part));
  }
  return parts;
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

bool separate_parts(const fs::path& folder, TextFiles& files) {
  const auto parts = parts_of_files(folder, files);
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
