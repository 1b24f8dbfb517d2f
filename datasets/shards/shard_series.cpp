#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/shards/shard_names.hpp>
#include <millrace/datasets/shards/shard_series.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr std::string_view decimal_digits = "0123456789";

/// What a file's name says of its place among others.
struct SeriesName {
  const DataFile* file = nullptr;
  /// Without compression, a hash and the mark of a copy.
  std::string original;
  bool is_marked = false;
  /// What the names of its series have in common; empty if it has no number.
  std::string series;
  std::int64_t number = 0;
  /// How many shards there should be; 0 if it does not say.
  std::int64_t stated = 0;
};

/// Numbers in the names of other files, as of chapters, need not be those of shards.
bool has_shard_format(const fs::path& file) {
  return has_shard_name(file.native()) || is_named_as_json(file) ||
         has_ending(file, {".bin", ".npy"});
}

/// Browsers and file managers put these before an ending.
std::string without_copy_mark(std::string name) {
  const auto remove = [&](std::size_t from, std::size_t to) {
    if (to == name.size() || name[to] == '.') name.erase(from, to - from);
  };
  if (const std::size_t open = name.rfind('('); open != std::string::npos && open > 0) {
    const std::size_t close = name.find_first_not_of(decimal_digits, open + 1);
    if (close != std::string::npos && name[close] == ')') {
      remove(open - (name[open - 1] == ' ' ? 1 : 0), close + 1);
    }
  }
  for (const std::string_view mark : {" - Copy", " copy"}) {
    if (const auto at = name.rfind(mark); at != std::string::npos) remove(at, at + mark.size());
  }
  return name;
}

SeriesName series_name_of(const DataFile& file) {
  const fs::path plain = without_copy_mark(file.filename());
  SeriesName name{.file = &file, .is_marked = plain != file.filename()};
  const fs::path unpacked = unpacked_name(plain);
  const bool is_shard = has_shard_format(plain);
  std::string stem = is_shard ? unpacked.stem() : unpacked;
  // Where the number ends, and where the text after it and the count starts.
  std::size_t end = is_shard ? stem.find_last_of(decimal_digits) + 1 : 0;
  std::size_t rest = end;
  if (const std::size_t of = stem.rfind("-of-"); of != std::string::npos) {
    const std::size_t after = std::min(stem.find_first_not_of(decimal_digits, of + 4), stem.size());
    name.stated = whole_number(stem.substr(of + 4, after - of - 4)).value_or(0);
    if (name.stated > 0) {
      end = of;
      rest = after;
      // Hugging Face may add a hash, which changes with each export.
      const bool has_hash =
          stem.size() == rest + 17 &&
          stem.find_first_not_of("0123456789abcdef", rest + 1) == std::string::npos;
      if (has_hash) stem.resize(rest);
    }
  }
  // A tar has many endings.
  const bool keeps_ending = is_shard && !has_shard_name(plain.native());
  name.original = stem + (keeps_ending ? unpacked.extension().string() : "");
  const std::size_t start = stem.substr(0, end).find_last_not_of(decimal_digits) + 1;
  if (const auto number = whole_number(stem.substr(start, end - start))) {
    name.number = *number;
    name.series = stem.substr(0, start) + (name.stated > 0 ? "/of/" : "/") + stem.substr(rest);
  }
  return name;
}

/// For two of one original name. `notes (1).txt` may be other notes than `notes.txt`.
bool is_copy_of(const SeriesName& first, const SeriesName& other) {
  if (!other.is_marked) return true;
  if (!first.is_marked && !first.series.empty() &&
      (first.stated > 0 || has_shard_name(first.file->native()))) {
    return true;
  }
  const auto start = [](const DataFile& file) { return start_of(*file.object(), 1 << 16); };
  const std::int64_t bytes = first.file->stored_bytes();
  return bytes > 0 && bytes == other.file->stored_bytes() &&
         start(*first.file) == start(*other.file);
}

using ShardSeries = std::vector<const SeriesName*>;

/// One series may be spread over folders, or each folder may have its own.
std::vector<ShardSeries> series_among(const std::vector<SeriesName>& names) {
  std::map<std::pair<std::string_view, std::int64_t>, ShardSeries> alike;
  for (const SeriesName& name : names) {
    if (!name.series.empty()) alike[{name.series, name.stated}].push_back(&name);
  }
  std::vector<ShardSeries> all;
  for (auto& [key, some] : alike) {
    std::ranges::stable_sort(some, {}, &SeriesName::number);
    const bool repeats = std::ranges::adjacent_find(some, {}, &SeriesName::number) != some.end();
    std::map<fs::path, ShardSeries> by_folder;
    for (const SeriesName* name : some) {
      by_folder[repeats ? name->file->parent_path() : ""].push_back(name);
    }
    for (auto& [folder, series] : by_folder) all.push_back(std::move(series));
  }
  return all;
}

}  // namespace

std::string check_shard_series(const fs::path& folder, const FilePaths& files) {
  const auto shown = [&](const SeriesName* name) {
    return name->file->lexically_relative(folder).string();
  };
  std::vector<SeriesName> names;
  names.reserve(files.size());
  for (const DataFile& file : files) names.push_back(series_name_of(file));
  std::ranges::stable_sort(names, {}, &SeriesName::is_marked);
  std::map<std::string, const SeriesName*> by_original;
  std::map<std::string, const SeriesName*> by_series;
  for (const SeriesName& name : names) {
    const std::string place = name.file->parent_path().native() + '/';
    const SeriesName* same = by_original.try_emplace(place + name.original, &name).first->second;
    if (same != &name && is_copy_of(*same, name)) {
      refuse(folder,
             "has {} and {}, which seem to be copies of one file; remove one of them, or name the "
             "files to read in a list, with braces or ::",
             shown(same), shown(&name));
    }
    if (name.series.empty()) continue;
    const SeriesName* first = by_series.try_emplace(place + name.series, &name).first->second;
    if (first->stated == name.stated) continue;
    refuse(folder,
           "has {} and {}, which are from different exports; remove the older export's shards, or "
           "name the files to read in a list, with braces or ::",
           shown(first), shown(&name));
  }

  std::vector<std::string> lacks;
  for (const ShardSeries& series : series_among(names)) {
    const std::int64_t count = std::ssize(series);
    const auto gap = std::ranges::adjacent_find(
        series, [](const auto* one, const auto* next) { return next->number - one->number > 1; });
    // Numbers that lie far apart are codes, as of ImageNet's classes.
    const bool are_close = series.back()->number - series[0]->number < 10 * count;
    if (series[0]->stated > count) {
      lacks.push_back(fmt::format("only {} of the {} shards such as {}", count, series[0]->stated,
                                  shown(series[0])));
    } else if (gap != series.end() && are_close) {
      lacks.push_back(fmt::format("no shard between {} and {}", shown(gap[0]), shown(gap[1])));
    }
  }
  return lacks.empty() ? "" : printable(folder.string() + " has " + some_of(lacks, 3));
}

bool is_unfinished_shard(const fs::path& file) {
  return is_one_of(file.extension().native(),
                   {".part", ".partial", ".crdownload", ".download", ".incomplete"}) &&
         has_shard_format(file.stem());
}

}  // namespace millrace::detail
