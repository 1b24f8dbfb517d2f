#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/in_parallel.hpp>
#include <millrace/datasets/shards/index_file.hpp>
#include <millrace/datasets/shards/indexed_shards.hpp>
#include <millrace/datasets/shards/parquet_scan.hpp>
#include <millrace/datasets/shards/sample_label.hpp>

namespace millrace::detail {
namespace {

using ShardClasses = std::vector<std::string>;

struct ScannedParquet {
  const Object* shard = nullptr;
  /// Without its classes, since most shards have the same long list.
  ParquetScan scan;
  const ShardClasses* classes = nullptr;

  bool has_labels() const {
    return std::ranges::any_of(scan.labels, [](std::int32_t label) { return label >= 0; });
  }
};

void check_labelled_alike(const std::vector<ScannedParquet>& scans) {
  const ScannedParquet* first = nullptr;
  for (const ScannedParquet& one : scans) {
    if (!one.has_labels()) continue;
    if (first == nullptr) first = &one;
    if (one.scan.label_column != first->scan.label_column) {
      refuse(one.shard->name(), "has its labels in column {}, but {} in {}; give them one name",
             excerpt(one.scan.label_column), first->shard->name(),
             excerpt(first->scan.label_column));
    }
    if (one.classes->empty() != first->classes->empty()) {
      refuse((one.classes->empty() ? one : *first).shard->name(),
             "has numbers for labels and no class names, unlike {}; save all shards in one way",
             (one.classes->empty() ? *first : one).shard->name());
    }
  }
}

/// The shards' one list of classes. If they have several, each name once, and the labels follow.
/// Sorted lists give a sorted one.
ShardClasses join_shard_classes(std::vector<ScannedParquet>& scans) {
  const auto labelled = std::ranges::find_if(scans, &ScannedParquet::has_labels);
  if (labelled != scans.end() && labelled->classes->empty()) return {};
  std::set<const ShardClasses*> lists;
  ShardClasses joined;
  std::map<std::string, std::int32_t> labels;
  for (const ScannedParquet& one : scans) {
    if (one.classes->empty() || !lists.insert(one.classes).second) continue;
    for (const std::string& name : *one.classes) {
      if (labels.try_emplace(name).second) joined.push_back(name);
    }
  }
  if (lists.size() == 1) return **lists.begin();
  if (std::ranges::all_of(lists, [](auto* list) { return std::ranges::is_sorted(*list); })) {
    std::ranges::sort(joined);
  }
  for (std::int32_t label = 0; label < std::ssize(joined); ++label) labels[joined[label]] = label;
  for (ScannedParquet& one : scans) {
    std::vector<std::int32_t> changed;
    for (const std::string& name : *one.classes) changed.push_back(labels[name]);
    if (std::set(changed.begin(), changed.end()).size() < changed.size()) {
      refuse(one.shard->name(),
             "gives two classes one name, so they cannot be matched with the other shards' "
             "classes; save all shards with one list");
    }
    for (std::int32_t& label : one.scan.labels) label = label < 0 ? label : changed[label];
  }
  return joined;
}

ParquetScan cached_parquet_scan(const ObjectPtr& shard, const std::string& label_column,
                                std::size_t threads) {
  // Raise the number whenever a scan would find something else, or a field changes.
  const IndexFile file("parquet index 2", *shard, label_column);
  if (auto scan = file.load<ParquetScan>()) return std::move(*scan);
  ParquetScan scan = scan_parquet_images(shard, label_column, threads);
  try {
    file.save(scan);
  } catch (const DownloadError&) {
    return scan;  // the next start reads the labels again
  }
  return scan;
}

}  // namespace

void code_fields(IndexCodec& code, ParquetScan& scan) {
  code(scan.blocks, scan.labels, scan.classes, scan.label_column, scan.unused_columns, scan.splits,
       scan.split_column);
}

IndexedShards index_parquet_images(const std::vector<ObjectPtr>& shards,
                                   const ImageDataOptions& options) {
  const std::size_t threads = std::ranges::any_of(shards, &Object::is_remote) ? 32 : 4;
  const std::size_t threads_for_each = threads / std::clamp<std::size_t>(shards.size(), 1, threads);
  std::vector<ScannedParquet> scans(shards.size());
  std::set<ShardClasses> lists;
  std::mutex mutex;
  in_parallel(shards.size(), threads, [&](std::size_t index) {
    ParquetScan scan = cached_parquet_scan(shards[index], options.label_column, threads_for_each);
    const std::scoped_lock lock(mutex);
    const ShardClasses& classes = *lists.insert(std::exchange(scan.classes, {})).first;
    scans[index] = {.shard = shards[index].get(), .scan = std::move(scan), .classes = &classes};
  });
  check_labelled_alike(scans);

  IndexedShards indexed;
  for (std::string& name : join_shard_classes(scans)) indexed.classes.push_back({std::move(name)});
  std::vector<ParquetBlock> blocks;
  std::set<std::string> unused;
  for (std::int32_t index = 0; index < std::ssize(scans); ++index) {
    ParquetScan scan = std::move(scans[index].scan);
    for (ParquetBlock& block : scan.blocks) block.shard = index;
    blocks.insert(blocks.end(), scan.blocks.begin(), scan.blocks.end());
    if (options.label_column.empty() && !scan.label_column.empty() &&
        !is_plain_label(scan.label_column)) {
      indexed.guessed_source = "column " + excerpt(scan.label_column);
    }
    indexed.add_splits(scan.splits, "column " + excerpt(scan.split_column));
    indexed.labels.insert(indexed.labels.end(), scan.labels.begin(), scan.labels.end());
    unused.insert(scan.unused_columns.begin(), scan.unused_columns.end());
  }
  for (const std::string& name : unused) {
    indexed.left_out.push_back(
        {"column " + excerpt(name), 1, "it holds neither the images nor the labels"});
  }
  indexed.open = [shards, blocks = std::move(blocks),
                  cache_bytes = options.shard_cache_bytes](std::vector<std::int32_t> labels) {
    return open_parquet_images(shards, blocks, std::move(labels), cache_bytes);
  };
  return indexed;
}

}  // namespace millrace::detail
