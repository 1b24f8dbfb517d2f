#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/shards/shard_names.hpp>
#include <millrace/datasets/shards/shard_series.hpp>

namespace millrace::detail {
namespace {
using layouts::NameMeaning;
using layouts::SplitRole;

constexpr std::string_view name_shards_cure =
    "name the folder that holds only one, or a list such as 'train-{000..146}.tar'";

/// A shard, and what its path below the root says.
struct NamedShard {
  ObjectPtr object;
  std::string_view path;
  SplitRole role = SplitRole::none;
  /// The split's word in the file's name and the words after it, as "test hard"; else empty.
  std::string series;
  /// What precedes that word, in small letters.
  std::string prefix;
};

using NamedShards = std::vector<NamedShard>;

std::vector<std::string> folders_in(std::string_view path) {
  std::vector<std::string> folders;
  for (const auto& part : std::filesystem::path(folder_part(path))) folders.push_back(part);
  return folders;
}

/// A folder such as `val` decides; then the last such word in the file's name, since the data set's
/// own name comes first; then any other folder.
void find_role(NamedShard& shard) {
  const std::string_view stem = shard_stem(shard.path);
  // Hugging Face may put a hash after the count of shards.
  const auto words = layouts::name_words(stem.substr(0, stem.find("-of-0")));
  const auto says_split = [](const NameMeaning& one) {
    return one.role != SplitRole::none && !one.is_fragment;
  };
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!says_split(NameMeaning(*word))) continue;
    shard.role = NameMeaning(*word).role;
    shard.series = fmt::format("{}", fmt::join(word, words.end(), " "));
    shard.prefix = lower_case(stem.substr(0, lower_case(stem).rfind(*word)));
  }
  const bool is_named = shard.role != SplitRole::none;
  for (const std::string& folder : folders_in(shard.path)) {
    const NameMeaning meaning(folder);
    if (!meaning.is_split() && (is_named || !says_split(meaning))) continue;
    if (std::exchange(shard.role, meaning.role) != meaning.role) shard.series.clear();
  }
}

/// `mnisttrain` counts beside `mnisttest`, but `contest` does not.
void find_joined_roles(NamedShards& shards) {
  std::map<std::string, std::set<SplitRole>> roles;
  for (const NamedShard& shard : shards) {
    const NameMeaning meaning(shard_stem(shard.path));
    if (meaning.is_fragment) roles[meaning.rest].insert(meaning.role);
  }
  for (NamedShard& shard : shards) {
    if (roles.empty() || shard.role != SplitRole::none) continue;
    const NameMeaning meaning(shard_stem(shard.path));
    if (meaning.is_fragment && roles[meaning.rest].size() > 1) shard.role = meaning.role;
  }
}

void leave_out_shards(NamedShards& shards, const std::function<bool(const NamedShard&)>& is_out,
                      const std::string& why, ShardSet& set) {
  const auto first = std::ranges::find_if(shards, is_out);
  if (first == shards.end()) return;
  const std::string what(first->path);
  const auto count = static_cast<std::int64_t>(std::erase_if(shards, is_out));
  set.left_out.push_back({what + (count > 1 ? " and others" : ""), count, why});
}

/// Of tars and Parquet files side by side, one kind is often the other's metadata.
void keep_one_format(NamedShards& shards, ShardSet& set) {
  std::array<std::int64_t, 2> bytes{};
  std::array<std::set<std::string_view>, 2> stems;
  for (const NamedShard& shard : shards) {
    const std::size_t kind = is_parquet_name(shard.path) ? 1 : 0;
    bytes.at(kind) += shard.object->size();
    stems.at(kind).insert(shard_stem(shard.path));
  }
  if (stems[0].empty() || stems[1].empty()) return;
  const bool keeps_parquet = bytes[1] > 10 * bytes[0];
  if (set.is_explicit || (!keeps_parquet && bytes[0] <= 10 * bytes[1] && stems[0] != stems[1])) {
    refuse(set.name, "has both archives and Parquet files; {}", name_shards_cure);
  }
  leave_out_shards(
      shards, [&](const NamedShard& one) { return is_parquet_name(one.path) != keeps_parquet; },
      keeps_parquet ? "the images are in the Parquet files" : "the images are in the archives",
      set);
}

/// Whether folders differ only as `part1` and `part2` do, or `000` and `001`.
bool are_parts_of_one_set(std::string_view one, std::string_view other) {
  return std::ranges::equal(folders_in(one), folders_in(other), [](auto& left, auto& right) {
    return left == right || (whole_number(left) && whole_number(right)) ||
           layouts::are_portions({left, right});
  });
}

/// Whether the names start alike, or differ there only in a shard's number, as `pets-07-train`.
bool have_one_prefix(const NamedShard& one, const NamedShard& other) {
  if (one.prefix == other.prefix || one.series.empty() || other.series.empty()) return true;
  const auto words = layouts::name_words(one.prefix);
  if (words != layouts::name_words(other.prefix)) return false;
  const bool is_numbered_later =
      shard_stem(one.path).find_first_of("0123456789", one.prefix.size()) != std::string::npos;
  return words.empty() || layouts::are_portions({one.prefix, other.prefix}) ||
         (!is_numbered_later && one.prefix.size() == other.prefix.size());
}

/// A folder may hold several versions of a data set, or further splits such as `test_hard`.
void keep_one_series(NamedShards& shards, ShardSet& set) {
  const auto refuse_pair = [&](const NamedShard& one, const NamedShard& other) {
    refuse(set.name, "has {} and {}, which may be copies or different data sets; {}", one.path,
           other.path, name_shards_cure);
  };
  const auto is_plain = [](const NamedShard& one) {
    return !one.series.empty() && one.series.find(' ') == std::string::npos;
  };
  if (const auto plain = std::ranges::find_if(shards, is_plain); plain != shards.end()) {
    const NamedShard first{.path = plain->path, .series = plain->series};
    const auto is_other = [&](const NamedShard& one) {
      if (is_plain(one) && one.series != first.series) refuse_pair(first, one);
      return !one.series.empty() && !is_plain(one);
    };
    leave_out_shards(shards, is_other, fmt::format("{} has the plainer name", first.path), set);
  }
  for (const NamedShard& shard : shards) {
    const std::string_view folder = folder_part(shard.path);
    if (folder != folder_part(shards[0].path) &&
        !are_parts_of_one_set(shards[0].path, shard.path)) {
      refuse_pair(shards[0], shard);
    }
    if (!have_one_prefix(shards[0], shard)) refuse_pair(shards[0], shard);
  }
}

void leave_out_unfinished(std::vector<std::string> names, ShardSet& set) {
  for (std::string& name : names) name.erase(0, set.root.size());
  std::ranges::sort(names);
  if (!names.empty()) set.left_out.push_back({some_of(names), std::ssize(names), why_unfinished});
}

std::string root_of_shards(const std::vector<ObjectPtr>& shards) {
  std::string_view root = shards[0]->name();
  for (const ObjectPtr& shard : shards) {
    root = root.substr(0, std::ranges::mismatch(root, shard->name()).in1 - root.begin());
  }
  return std::string(root.substr(0, root.rfind('/') + 1));
}

}  // namespace

bool has_shard_name(std::string_view name) {
  const std::string_view file = last_part(name);
  if (is_parquet_name(file) || file.ends_with(".tzst")) return true;
  // Not `a.tar.md5`, nor a download's `a.tar.part`.
  return has_archive_name(file) && has_ending(file, {".tar", ".tgz", ".tbz2", ".txz", ".zip"});
}

std::string_view shard_stem(std::string_view name) {
  name = last_part(name);
  name = name.substr(0, name.rfind('.'));
  return name.ends_with(".tar") ? name.substr(0, name.size() - 4) : name;
}

ShardSet divide_shards(const std::string& data, std::vector<ObjectPtr> shards,
                       std::vector<std::string> unfinished) {
  ShardSet set{.name = data_without_credentials(data)};
  if (shards.empty()) {
    refuse(set.name, "holds no tar, zip or Parquet files; check the name, or pack the images");
  }
  const std::string folder = set.name.ends_with('/') ? set.name : set.name + '/';
  set.is_explicit = !shards[0]->name().starts_with(folder);
  set.root = set.is_explicit ? root_of_shards(shards) : folder;
  NamedShards named;
  for (ObjectPtr& object : shards) {
    const std::string_view path = std::string_view(object->name()).substr(set.root.size());
    find_role(named.emplace_back(std::move(object), path));
  }
  keep_one_format(named, set);
  find_joined_roles(named);
  if (!set.is_explicit) {
    const bool has_train = std::ranges::count(named, SplitRole::train, &NamedShard::role) > 0;
    const auto is_other = [&](const NamedShard& one) {
      return one.role == SplitRole::none && has_train;
    };
    leave_out_shards(named, is_other, "it is not named for training, validation or testing", set);
  }
  std::map<SplitRole, NamedShards> parts;
  for (const NamedShard& shard : named) {
    set.is_divided = set.is_divided || shard.role != SplitRole::none;
    parts[shard.role == SplitRole::none ? SplitRole::train : shard.role].push_back(shard);
  }
  // One split that is named alone is data of its own, as a folder of one split's images is.
  if (parts.size() == 1 &&
      (set.is_explicit || NameMeaning(last_part(folder_part(set.root))).is_split())) {
    set.is_divided = false;
  }
  for (auto& [role, part] : parts) {
    if (!set.is_explicit) keep_one_series(part, set);
    auto& objects = set.splits[set.is_divided ? role : SplitRole::train];
    for (const NamedShard& shard : part) objects.push_back(shard.object);
  }
  if (set.is_explicit) return set;
  for (const auto& [role, objects] : set.splits) {
    const std::string lacks =
        check_shard_series(set.name, FilePaths(objects.begin(), objects.end()));
    if (!lacks.empty()) notice(lacks);
  }
  leave_out_unfinished(std::move(unfinished), set);
  return set;
}

}  // namespace millrace::detail
