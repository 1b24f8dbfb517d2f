#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/shards/shard_series.hpp>
#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/split_names.hpp>
#include <millrace/datasets/text/text_listing.hpp>
#include <millrace/datasets/text/text_reader.hpp>

namespace millrace {
namespace detail {
namespace {
namespace fs = std::filesystem;

bool is_readme_or_licence(const fs::path& file) {
  return is_one_of(file.stem().native(), {"readme", "license", "licence"});
}

/// What Hugging Face, Kaggle and nanoGPT write beside their data.
bool is_dataset_metadata(const fs::path& file) {
  return is_one_of(file.filename().native(),
                   {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json",
                    "dataset-metadata.json", "metadata.json", "meta.json", "meta.pkl"});
}

/// Moves the files that `is_chosen` out of `files`, and returns them.
template <class Test>
FilePaths take_files(FilePaths& files, Test is_chosen) {
  FilePaths taken;
  for (DataFile& file : std::exchange(files, {})) {
    (is_chosen(file) ? taken : files).push_back(std::move(file));
  }
  return taken;
}

std::uintmax_t bytes_of_files(const FilePaths& files) {
  std::uintmax_t bytes = 0;
  for (const DataFile& file : files) bytes += file.stored_bytes();
  return bytes;
}

std::string names_of_files(const FilePaths& files, const fs::path& folder) {
  return some_of(files, [&](const fs::path& file) { return name_within(folder, file).string(); });
}

FilePaths take_token_files(FilePaths& files) {
  return take_files(
      files, [](const DataFile& file) { return !is_named_as_text(file) && file.holds_tokens(); });
}

/// Beside texts, a `.bin` file is more likely a stray one, or tokens that are out of date, unless
/// it is named for training.
bool tokens_are_the_data(const FilePaths& tokens, FilePaths others) {
  const auto is_for_training = [](const fs::path& file) {
    return name_has_word(file.filename().string(), {"train"});
  };
  if (tokens.empty()) return false;
  if (std::ranges::any_of(tokens, is_for_training)) return true;
  std::erase_if(others, is_readme_or_licence);
  std::erase_if(others, is_dataset_metadata);
  return std::ranges::none_of(others, is_named_as_text) &&
         bytes_of_files(others) < bytes_of_files(tokens);
}

/// Leaves out the arrays that are named as masks, labels and the like. A word that all the names
/// have, as in `max_length_512`, says nothing.
void keep_token_ids(TextFiles& files, const fs::path& folder) {
  const auto words_of = [&](const fs::path& file) {
    const auto words = words_beside_split(name_within(folder, file));
    return std::set(words.begin(), words.end());
  };
  std::map<std::string, std::size_t> uses;
  for (const fs::path& file : files.train) {
    for (const std::string& word : words_of(file)) ++uses[word];
  }
  const auto names_other_array = [&, all = files.train.size()](const std::string& word) {
    const auto singular = std::string_view(word).substr(0, word.find_last_not_of('s') + 1);
    return uses[word] < all &&
           (is_one_of(word, {"lens", "boundaries", "indices"}) ||
            is_one_of(singular, {"mask", "label", "target", "y", "length", "seqlen", "size",
                                 "count", "offset", "start", "end", "index", "idx", "position",
                                 "segment", "type", "weight", "score"}));
  };
  const FilePaths others = take_files(files.train, [&](const fs::path& file) {
    return has_ending(file, {".bin", ".npy"}) &&
           std::ranges::any_of(words_of(file), names_other_array);
  });
  if (files.train.empty()) {
    refuse(folder,
           "holds arrays that are not named as token ids ({}); name the file of ids with --data",
           names_of_files(others, folder));
  }
  files.leave_out(others, folder, "named as masks, labels, lengths or the like, not as token ids");
}

/// NumPy's files hold anything, so only those that are named alike are taken for shards.
void check_arrays_are_shards(FilePaths part, const fs::path& folder) {
  std::erase_if(part, [](const fs::path& file) { return !has_ending(file, {".npy"}); });
  for (const fs::path& file : part) {
    if (words_beside_split(file.filename()) == words_beside_split(part[0].filename())) continue;
    refuse(folder,
           "holds arrays that may not all be token ids ({}); name the file of ids with --data, or "
           "give shards names that differ only in a number",
           names_of_files({part[0], file}, folder));
  }
}

/// Why a file of a folder is not read as text; empty if it is.
std::string why_not_text(const DataFile& file, const TextSource& source) {
  if (is_named_as_text(file) || is_named_as_json(file)) return "";
  if (file.is_parquet())
    return source.reads_all_as_plain_text() ? "not text, but a Parquet file" : "";
  const InputFile input = file.open();
  const std::string_view head = input.head();
  const std::string_view kind = kind_other_than_text(head);
  // Such a pointer stands where data is missing, which the reader reports.
  if (kind == "a Git LFS pointer") return "";
  if (!kind.empty()) return fmt::format("not text, but {}", kind);
  const std::string encoding = encoding_name(source.encoding);
  const bool is_wide = marked_encoding(head) != nullptr || encoding.starts_with("UTF-16") ||
                       encoding.starts_with("UTF-32");
  const auto is_control = [](unsigned char byte) { return byte < '\a'; };
  return !is_wide && std::ranges::any_of(head, is_control)
             ? "not text, or UTF-16 that needs --encoding"
             : "";
}

/// Beside other text, Parquet may be a copy of that, or a table about it.
void leave_out_other_parquet(TextFiles& files, const TextSource& source) {
  const auto stem_of = [](const fs::path& file) {
    return file.parent_path() / unpacked_name(file).stem();
  };
  std::set<fs::path> json_stems;
  bool has_other_text = false;
  for (const DataFile& file : files.train) {
    if (is_named_as_json(file)) json_stems.insert(stem_of(file));
    has_other_text = has_other_text || (!is_readme_or_licence(file) && !file.is_parquet());
  }
  if (!has_other_text) return;
  const FilePaths copies = take_files(files.train, [&](const DataFile& file) {
    return json_stems.contains(stem_of(file)) && file.is_parquet();
  });
  files.leave_out(copies, files.folder, "beside JSON of the same name, which is read instead");

  FilePaths others = files.train;
  const FilePaths tables = take_files(others, std::mem_fn(&DataFile::is_parquet));
  const auto has_column = [&](const DataFile& file) {
    return ParquetFile(file.object()).find_column(source.field()).has_value();
  };
  // If they outweigh the rest, they are the data, and their reader asks for --text-field.
  if (bytes_of_files(tables) > 10 * bytes_of_files(others) ||
      std::ranges::any_of(tables, has_column)) {
    return;
  }
  files.train = std::move(others);
  files.leave_out(tables, files.folder,
                  fmt::format("Parquet with no column {}; --text-field names another",
                              excerpt(source.field())));
}

/// Takes all but text out of `files.train`. `tokens` are out of it already.
void keep_texts(TextFiles& files, FilePaths tokens, const TextSource& source) {
  const fs::path& folder = files.folder;
  files.leave_out(tokens, folder, "binary, beside the text");
  const FilePaths tables = take_files(files.train, [&](const fs::path& file) {
    return is_named_as_table(file) && !source.reads_all_as_plain_text();
  });
  files.leave_out(tables, folder, "a table, which --text-field none reads as plain text");
  std::map<std::string, FilePaths> binaries;
  take_files(files.train, [&](const DataFile& file) {
    const std::string why = why_not_text(file, source);
    if (!why.empty()) binaries[why].push_back(file);
    return !why.empty();
  });
  for (const auto& [why, some] : binaries) files.leave_out(some, folder, why);
  leave_out_other_parquet(files, source);

  // A note beside data that is not read must not pass for that data. Millrace's own token files
  // do not count, as `tokenize` may have put them there.
  std::erase_if(tokens, [](const auto& file) { return !has_ending(file, {".bin", ".npy"}); });
  const bool is_outweighed =
      bytes_of_files(tokens) + bytes_of_files(tables) > 10 * bytes_of_files(files.train);
  if (!files.left_out.empty() &&
      (is_outweighed || std::ranges::all_of(files.train, is_readme_or_licence))) {
    const LeftOut& first = files.left_out.front();
    refuse(folder,
           "holds little or no text beside {} ({}); name the file to read with --data, or a folder "
           "that has only those to read",
           first.what, first.why);
  }
}

TextFiles text_files_among(FilePaths found, const fs::path& folder, const TextSource& source) {
  const FilePaths unfinished = take_files(found, is_unfinished_shard);
  FilePaths tokens = take_token_files(found);
  TextFiles files{.tokens = tokens_are_the_data(tokens, found), .folder = folder};
  files.leave_out(unfinished, folder, why_unfinished);
  if (files.tokens) {
    // That one is read, for the tokenizer.
    std::erase_if(found, [](const fs::path& file) { return file.filename() == "meta.pkl"; });
    files.leave_out(found, folder, "beside the token files, which are read instead");
    files.train = std::move(tokens);
    keep_token_ids(files, folder);
    separate_splits(folder, files);
    check_arrays_are_shards(files.train, folder);
    check_arrays_are_shards(files.val, folder);
    return files;
  }
  FilePaths notes = take_files(found, is_dataset_metadata);
  files.train = std::move(found);
  keep_texts(files, std::move(tokens), source);
  if (files.train.empty()) refuse(folder, "holds no text; name a text file, or a folder of them");

  // In a data set they are about the text, and among other texts they are more of it.
  TextFiles data_set = files;
  const FilePaths readmes = take_files(data_set.train, is_readme_or_licence);
  if (separate_splits(folder, data_set) ||
      std::ranges::any_of(data_set.train, is_named_as_records)) {
    files = std::move(data_set);
    notes.insert(notes.end(), readmes.begin(), readmes.end());
  }
  files.leave_out(notes, folder, "about the data set, and no part of it");
  return files;
}

}  // namespace

FilePaths TextFiles::all() const {
  FilePaths both = train;
  both.insert(both.end(), val.begin(), val.end());
  return both;
}

void TextFiles::leave_out(const FilePaths& files, const fs::path& folder, std::string why) {
  if (files.empty()) return;
  left_out.push_back({names_of_files(files, folder), std::ssize(files), std::move(why)});
}

std::string shown_name(const TextSource& source) {
  return data_without_credentials(source.path.native());
}

fs::path name_within(const fs::path& folder, const fs::path& file) {
  const fs::path relative = file.lexically_relative(folder);
  return relative.empty() ? file.relative_path() : relative;
}

TextFiles find_text_files(const TextSource& source) {
  const auto [folder, found, images, leftovers] = list_text(source.path);
  TextFiles files = folder.empty() ? TextFiles{.tokens = found[0].holds_tokens(), .train = found}
                    : source.rules == ReadingRules::version_1
                        ? text_files_of_version_1(folder, found)
                        : text_files_among(found, folder, source);
  // A list is taken as it is.
  if (folder == shown_name(source) && source.rules != ReadingRules::version_1) {
    files.missing_shards = check_shard_series(folder, files.all());
  }
  files.leave_out(images, folder, "not text, but an image");
  files.leave_out(leftovers, folder, "hidden, left by a program, or a link to nothing");
  for (const DataFile& file : files.tokens ? files.all() : FilePaths{}) {
    if (!file.remote()) continue;
    refuse(file,
           "holds tokens, which are read at random and so only from a disk; copy it to one and "
           "name that copy with --data");
  }
  return files;
}

void announce_text_files(const TextFiles& files) {
  const fs::path& folder = files.folder;
  if (folder.empty()) return;
  std::string line =
      fmt::format("Reading {} in {}", names_of_files(files.train, folder), folder.string());
  if (!files.val.empty()) line += ", with " + names_of_files(files.val, folder) + " for validation";
  // A file's name must not steer the terminal.
  notice(printable(line));
  if (!files.missing_shards.empty()) notice(files.missing_shards);
}

}  // namespace detail

bool holds_tokens(const std::filesystem::path& path, ReadingRules rules) {
  using namespace detail;
  // Remote token files are refused, so this need not ask the store.
  if (is_address(path.native())) return false;
  auto [folder, found, images, leftovers] = list_text(path);
  if (folder.empty()) return found[0].holds_tokens();
  if (rules == ReadingRules::version_1) return text_files_of_version_1(path, found).tokens;
  std::erase_if(found, is_unfinished_shard);
  const FilePaths tokens = take_token_files(found);
  return tokens_are_the_data(tokens, std::move(found));
}

}  // namespace millrace
