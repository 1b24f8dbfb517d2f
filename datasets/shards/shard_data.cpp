#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/formats/label_columns.hpp>
#include <millrace/datasets/io/unpacker.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/shards/archive_tree.hpp>
#include <millrace/datasets/shards/imagenet_archives.hpp>
#include <millrace/datasets/shards/labelled_shards.hpp>
#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/shards/sample_label.hpp>
#include <millrace/datasets/shards/shard_blocks.hpp>
#include <millrace/datasets/shards/shard_data.hpp>
#include <millrace/datasets/shards/shard_names.hpp>
#include <millrace/datasets/shards/shard_series.hpp>
#include <millrace/datasets/shards/tar_index.hpp>

namespace millrace::detail {
namespace {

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

/// pandas takes a column of `partition_cols` out of the files, into folders such as `label=dog`.
void refuse_partitioned_labels(const std::string& data, const std::vector<ObjectPtr>& shards,
                               const std::string& label_column) {
  if (shards.empty() || !is_parquet_name(shards[0]->name())) return;
  const auto others = std::filesystem::path(shards.back()->name()).parent_path();
  for (const auto& part : std::filesystem::path(shards[0]->name()).parent_path()) {
    const std::string column = part.native().substr(0, part.native().find('='));
    if (column == part.native() || std::ranges::count(others, part) > 0) continue;
    if (label_column.empty() ? !layouts::may_head_labels(column) : column != label_column) continue;
    refuse(data_without_credentials(data),
           "is partitioned by {}, so that column is only in the names of folders such as {}; save "
           "it without partition_cols",
           excerpt(column), part.native());
  }
}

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
  std::vector<std::string> unfinished;
  const std::vector<ObjectPtr> shards = list_objects(data, [&](std::string_view name) {
    if (is_unfinished_shard(name)) unfinished.emplace_back(name);
    return has_shard_name(name);
  });
  if (auto imagenet = open_imagenet_archives(data, shards, options)) return std::move(*imagenet);
  refuse_partitioned_labels(data, shards, options.label_column);
  const ShardSet set = divide_shards(data, shards, std::move(unfinished));
  const ShardFormat format = format_of_shards(set, options);
  if (format != ShardFormat::class_folders) return open_labelled_shards(set, format, options);
  const ArchiveTree tree(set, options);
  if (options.label_column == labels_by_folders) options.label_column.clear();
  return tree.open(options);
}

}  // namespace millrace::detail
