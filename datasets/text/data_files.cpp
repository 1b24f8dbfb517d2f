#include <algorithm>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/listing.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/split_names.hpp>
#include <millrace/datasets/text/text_reader.hpp>
#include <millrace/datasets/text/token_file.hpp>

namespace millrace {
namespace detail {
namespace {
namespace fs = std::filesystem;

/// All that lies in a folder and below it.
struct TextListing {
  FilePaths files, images, leftovers;
  std::set<fs::path> visited;

  void add_folder(const fs::path& path) {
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
    for (const std::string& name : unlisted) leftovers.push_back(path / name);
    for (const std::string& name : folder.images) images.push_back(path / name);
    for (const std::string& name : folder.others) {
      // Editors leave their backups under such names.
      (name.ends_with('~') ? leftovers : files).push_back(path / name);
    }
    for (const std::string& name : folder.folders) add_folder(path / name);
  }
};

bool is_text_folder(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) refuse(path, "cannot be opened (" + error.message() + "); check the path");
  if (!fs::is_regular_file(status) && !fs::is_directory(status)) {
    refuse(path, "is a pipe or a device, but text is read more than once; save it to a file");
  }
  return fs::is_directory(status);
}

TextListing list_text_folder(const fs::path& path) {
  TextListing listing;
  listing.add_folder(path);
  if (listing.files.empty()) refuse(path, "holds no text; name a text file, or a folder of them");
  return listing;
}

/// A file of such a name is never passed over as binary: if it is no text, that is an error.
bool is_named_as_text(const fs::path& file) {
  return has_ending(file, {".txt", ".text", ".md", ".rst", ".jsonl", ".ndjson"});
}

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
  for (fs::path& file : std::exchange(files, {})) {
    (is_chosen(file) ? taken : files).push_back(std::move(file));
  }
  return taken;
}

std::uintmax_t bytes_of_files(const FilePaths& files) {
  std::uintmax_t bytes = 0;
  std::error_code error;
  for (const fs::path& file : files) {
    if (const auto size = fs::file_size(file, error); !error) bytes += size;
  }
  return bytes;
}

std::string names_of_files(const FilePaths& files, const fs::path& folder) {
  return some_of(files,
                 [&](const fs::path& file) { return file.lexically_relative(folder).string(); });
}

FilePaths take_token_files(FilePaths& files) {
  return take_files(
      files, [](const fs::path& file) { return !is_named_as_text(file) && is_token_file(file); });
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
    const auto words = words_beside_split(file.lexically_relative(folder));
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
std::string why_not_text(const fs::path& file, const TextSource& source) {
  if (is_named_as_text(file) || is_named_as_json(file)) return "";
  const InputFile input(file);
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

/// Takes all but text out of `files.train`. `tokens` are out of it already.
void keep_texts(TextFiles& files, FilePaths tokens, const TextSource& source) {
  const fs::path& folder = source.path;
  files.leave_out(tokens, folder, "binary, beside the text");
  const FilePaths tables = take_files(files.train, [&](const fs::path& file) {
    return is_named_as_table(file) && !source.reads_all_as_plain_text();
  });
  files.leave_out(tables, folder, "a table, which --text-field none reads as plain text");
  std::map<std::string, FilePaths> binaries;
  take_files(files.train, [&](const fs::path& file) {
    const std::string why = why_not_text(file, source);
    if (!why.empty()) binaries[why].push_back(file);
    return !why.empty();
  });
  for (const auto& [why, some] : binaries) files.leave_out(some, folder, why);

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

TextFiles text_files_among(FilePaths found, const TextSource& source) {
  const fs::path& folder = source.path;
  FilePaths tokens = take_token_files(found);
  TextFiles files{.tokens = tokens_are_the_data(tokens, found)};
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
  if (separate_splits(folder, data_set) || std::ranges::any_of(data_set.train, is_named_as_json)) {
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

TextFiles find_text_files(const TextSource& source) {
  const fs::path& path = source.path;
  if (!is_text_folder(path)) return {.tokens = is_token_file(path), .train = {path}};
  const TextListing listing = list_text_folder(path);
  TextFiles files = source.rules == ReadingRules::version_1
                        ? text_files_of_version_1(path, listing.files)
                        : text_files_among(listing.files, source);
  files.leave_out(listing.images, path, "not text, but an image");
  files.leave_out(listing.leftovers, path, "hidden, left by a program, or a link to nothing");
  return files;
}

void announce_text_files(const TextFiles& files, const fs::path& folder) {
  if (files.train.front() == folder) return;
  std::string line =
      fmt::format("Reading {} in {}", names_of_files(files.train, folder), folder.string());
  if (!files.val.empty()) line += ", with " + names_of_files(files.val, folder) + " for validation";
  // A file's name must not steer the terminal.
  notice(printable(line));
}

}  // namespace detail

bool holds_tokens(const std::filesystem::path& path, ReadingRules rules) {
  using namespace detail;
  if (!is_text_folder(path)) return is_token_file(path);
  FilePaths found = list_text_folder(path).files;
  if (rules == ReadingRules::version_1) return text_files_of_version_1(path, found).tokens;
  const FilePaths tokens = take_token_files(found);
  return tokens_are_the_data(tokens, std::move(found));
}

}  // namespace millrace
