#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/io/unpacker.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/shards/archive_tree.hpp>
#include <millrace/datasets/shards/class_names.hpp>
#include <millrace/datasets/shards/imagenet_archives.hpp>
#include <millrace/datasets/shards/indexed_shards.hpp>
#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/shards/shard_blocks.hpp>
#include <millrace/datasets/shards/shard_data.hpp>
#include <millrace/datasets/shards/shard_names.hpp>
#include <millrace/datasets/shards/shard_stream.hpp>
#include <millrace/datasets/shards/tar_index.hpp>

namespace millrace::detail {
namespace {
using layouts::SplitRole;

enum class ShardFormat : std::uint8_t { webdataset, parquet, class_folders };

/// Nothing if it holds no images.
std::optional<ShardFormat> format_of_shard(const ObjectPtr& shard,
                                           const ImageDataOptions& options) {
  if (is_parquet_name(shard->name())) return ShardFormat::parquet;
  if (is_zip(*shard)) return ShardFormat::class_folders;
  if (!shard->name().ends_with(".tar")) {
    const std::string head = start_of(*shard, 16);
    if (head.starts_with("PAR1")) return ShardFormat::parquet;
    if (is_compressed(head) || is_gzipped(head)) {
      require_room_to_unpack(*shard, shard->size(), options.shard_cache_bytes);
    }
  }
  const TarIndex index = std::move(index_tars({shard}, options.label_column)[0]);
  if (index.is_webdataset) return ShardFormat::webdataset;
  const auto has = [&](const auto& fits) {
    return std::ranges::any_of(index.members, fits, &Member::name);
  };
  if (!has([](const std::string& name) { return has_image_name(name); })) {
    // A class's images may have no extension.
    const auto is_nested = [](const std::string& name) {
      return last_part(name).find('.') == std::string_view::npos && name != last_part(name);
    };
    return has(is_nested) ? std::optional(ShardFormat::class_folders) : std::nullopt;
  }
  const bool has_table = !options.labels.empty() || has(layouts::has_table_name);
  return index.samples.has_flat_groups && !has_table ? ShardFormat::webdataset
                                                     : ShardFormat::class_folders;
}

/// The first shard that holds images stands for all.
ShardFormat format_of_shards(const ShardSet& set, const ImageDataOptions& options) {
  constexpr std::size_t most_tried = 16;
  const bool skips_train = !options.wants_train && set.splits.size() > 1;
  const auto& shards = std::next(set.splits.begin(), skips_train ? 1 : 0)->second;
  for (std::size_t i = 0; i < std::min(shards.size(), most_tried); ++i) {
    if (const auto format = format_of_shard(shards[i], options)) return *format;
  }
  return ShardFormat::webdataset;
}

/// The labels that occur, in rising order and without -1.
std::vector<std::int32_t> labels_that_occur(const std::vector<std::int32_t>& labels) {
  std::unordered_map<std::int32_t, bool> seen;
  for (const std::int32_t label : labels) seen.try_emplace(label);
  std::vector<std::int32_t> sorted;
  for (const auto& entry : seen) {
    if (entry.first >= 0) sorted.push_back(entry.first);
  }
  std::ranges::sort(sorted);
  return sorted;
}

/// Numbers are positions, unless they are codes, such as those of species, that are far apart.
std::vector<ImageClass> classes_for_numbers(const std::vector<std::int32_t>& numbers) {
  constexpr std::int64_t most_usual = 32'768;
  const std::int64_t count = numbers.empty() ? 0 : numbers.back() + std::int64_t{1};
  if (count <= std::min(std::max(most_usual, 10 * std::ssize(numbers)), max_classes)) {
    return numbered_classes(count);
  }
  std::vector<ImageClass> classes;
  classes.reserve(numbers.size());
  for (const std::int32_t number : numbers) classes.push_back({std::to_string(number)});
  return classes;
}

/// Reads the splits of shards that carry their own labels. The first decides the classes.
class LabelledShards {
 public:
  LabelledShards(const ShardSet& set, ShardFormat format, const ImageDataOptions& options)
      : set_(set), format_(format), options_(options) {}

  ImageData read() {
    const bool are_given = !options_.classes.empty() || !options_.class_list.empty();
    if (!options_.labels.empty() && options_.classes.empty()) {
      refuse(set_.name, "has labels of its own; --labels is for folders of image files");
    }
    if (!options_.val_labels.empty() && options_.wants_val) {
      notice(options_.val_labels.string() + " is not used: the shards have labels of their own");
    }
    data_.left_out = set_.left_out;
    for (const auto& [role, shards] : set_.splits) {
      const bool trains = role == SplitRole::train;
      const bool is_wanted = trains ? options_.wants_train || !set_.is_divided : options_.wants_val;
      if (is_wanted || (trains && !are_given)) read_split(role, shards, is_wanted);
    }
    data_.classes = classes_ ? classes_->classes() : ClassMap::choose(options_, {}).classes();
    return std::move(data_);
  }

 private:
  void read_split(SplitRole role, const std::vector<ObjectPtr>& shards, bool is_wanted) {
    const std::string place = shards[0]->name() + (shards.size() > 1 ? " and others" : "");
    IndexedShards split = format_ == ShardFormat::parquet ? index_parquet_images(shards, options_)
                                                          : index_webdataset(shards, options_);
    const std::vector<std::int32_t> own = labels_that_occur(split.labels);
    if (own.empty()) return leave_out_split(role, shards, split);
    // There may be millions of samples, so each label is looked up once.
    std::vector<std::int32_t> mapped = own;
    map_labels(mapped, split.classes, place);
    if (!is_wanted) return;
    if (mapped != own) {
      std::unordered_map<std::int32_t, std::int32_t> table{{-1, -1}};
      for (std::size_t i = 0; i < own.size(); ++i) table[own[i]] = mapped[i];
      for (std::int32_t& label : split.labels) label = table[label];
    }
    if (split.digest.empty()) {
      for (const ObjectPtr& shard : shards) split.digest += fmt::format("{} ", shard->size());
    }
    if (data_.fingerprint.empty()) data_.fingerprint = fingerprint_of(split.digest, split.labels);
    data_.left_out.insert(data_.left_out.end(), split.left_out.begin(), split.left_out.end());
    DatasetPtr& part = role == SplitRole::train ? data_.train
                       : role == SplitRole::val ? data_.val
                                                : data_.test;
    const bool are_all_labelled = std::ranges::count(split.labels, -1) == 0;
    part = split.open(std::move(split.labels));
    if (!are_all_labelled) part = without_unlabelled(part, shards);
  }

  /// `labels` are distinct, and positions in `names` unless that is empty.
  void map_labels(std::vector<std::int32_t>& labels, const std::vector<ImageClass>& names,
                  const std::string& place) {
    if (!classes_) {
      has_named_labels_ = !names.empty();
      if (names.empty() && options_.class_list.empty()) {
        listed_ = classes_beside(set_, options_.decoding);
      }
      const std::vector<ImageClass>& own = names.empty() ? listed_ : names;
      const bool are_numbers = own.empty() && options_.class_list.empty();
      classes_ = ClassMap::choose(options_, are_numbers ? classes_for_numbers(labels) : own);
    }
    if (!names.empty()) return classes_->relabel(labels, names, place);
    if (has_named_labels_ && format_ == ShardFormat::webdataset) {
      for (auto& label : labels) label = classes_->label_of_name(std::to_string(label), place);
      return;
    }
    if (!listed_.empty() && labels.back() >= std::ssize(listed_)) {
      refuse(place,
             "has the label {}, but the list beside it has {} classes, which count from 0; "
             "correct the labels, or name the right list with --classes",
             labels.back(), listed_.size());
    }
    classes_->relabel(labels, listed_, place);
  }

  DatasetPtr without_unlabelled(const DatasetPtr& all, const std::vector<ObjectPtr>& shards) {
    std::vector<std::int64_t> kept;
    for (std::int64_t i = 0; i < all->size(); ++i) {
      if (all->label(i) >= 0) kept.push_back(i);
    }
    const std::int64_t missing = all->size() - std::ssize(kept);
    std::int64_t first = 0;
    while (all->label(first) >= 0) ++first;
    const std::string name = all->get(first).name;
    if (missing > std::ssize(kept)) {
      refuse(name.empty() ? shards[0]->name() : name,
             "has no label, as {} of the {} samples have none; name the labels with --label-column",
             missing, all->size());
    }
    const std::string what = name.substr(name.starts_with(set_.root) ? set_.root.size() : 0);
    data_.left_out.push_back(
        {what + (missing > 1 ? " and others" : ""), missing, "the sample has no label"});
    return subset(all, std::move(kept));
  }

  /// For a split with no labels, which only a held-out one may be.
  void leave_out_split(SplitRole role, const std::vector<ObjectPtr>& shards,
                       const IndexedShards& split) {
    const bool is_empty = split.labels.empty() && split.why_unusable.empty();
    const bool is_needed =
        role == SplitRole::val && options_.needs_val && !options_.prefers_test && !is_empty;
    if (role == SplitRole::train || is_needed || set_.splits.size() == 1) {
      if (!split.why_unusable.empty()) throw InputError(split.why_unusable);
      refuse(shards[0]->name() + (shards.size() > 1 ? " and others" : ""),
             is_empty ? "holds no images with labels; pickles and arrays are never loaded"
                      : "has no labels; name their column with --label-column");
    }
    data_.left_out.push_back(
        {shards[0]->name().substr(set_.root.size()) + (shards.size() > 1 ? " and others" : ""),
         std::ssize(shards), is_empty ? "it holds no images" : "its images have no labels"});
  }

  const ShardSet& set_;
  ShardFormat format_;
  const ImageDataOptions& options_;
  std::optional<ClassMap> classes_;
  /// What plain numbers stand for, if a list says so.
  std::vector<ImageClass> listed_;
  bool has_named_labels_ = false;
  ImageData data_;
};

}  // namespace

bool holds_shards(const Folder& top, const ImageDataOptions& options) try {
  // A few pictures may come with a read-me.
  constexpr std::size_t most_pictures = 8;
  std::size_t shards = 0;
  std::size_t numbered = 0;
  bool has_pictures = false;
  bool has_table = !options.labels.empty() || !options.val_labels.empty();
  std::set<std::filesystem::path> seen;
  std::error_code error;
  for (std::vector waiting{top.path}; !waiting.empty();) {
    const std::filesystem::path path = std::move(waiting.back());
    waiting.pop_back();
    if (!seen.insert(canonical(path, error)).second) continue;
    const Folder folder = path == top.path ? top : list_folder(path);
    if (folder.images.size() > most_pictures) return false;
    if (!folder.images.empty() && std::exchange(has_pictures, true)) return false;
    for (const std::string& name : folder.others) {
      has_table = has_table || layouts::may_hold_labels(name);
      if (!has_shard_name(name)) continue;
      ++shards;
      const std::string_view stem = shard_stem(name);
      if (stem.size() > 2 && whole_number(stem.substr(stem.size() - 3))) ++numbered;
    }
    for (const std::string& name : folder.folders) waiting.push_back(path / name);
  }
  return has_pictures ? numbered > 1 && !has_table : shards > 0;
} catch (const InputError&) {
  return false;  // a folder that cannot be listed is met again, if it is needed
}

ImageData open_shards(const std::string& data, ImageDataOptions options) {
  // No run of the first rules was trained on shards.
  options.decoding.rules = ReadingRules::version_2;
  const std::vector<ObjectPtr> shards = list_objects(data, has_shard_name);
  if (auto imagenet = open_imagenet_archives(data, shards, options)) return std::move(*imagenet);
  const ShardSet set = divide_shards(data, shards);
  const ShardFormat format = format_of_shards(set, options);
  if (format == ShardFormat::class_folders) return ArchiveTree(set, options).open(options);
  return LabelledShards(set, format, options).read();
}

}  // namespace millrace::detail
