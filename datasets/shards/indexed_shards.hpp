#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// The images of one split's shards, before their labels are mapped to the run's classes.
struct IndexedShards {
  /// Positions in `classes`, or plain numbers if that is empty; -1 for none.
  std::vector<std::int32_t> labels;
  std::vector<ImageClass> classes;
  std::vector<LeftOut> left_out;
  /// The samples, with these labels in their place.
  std::function<DatasetPtr(std::vector<std::int32_t> labels)> open;
  /// Tells these samples from others, wherever they lie. If empty, the shards' sizes do.
  std::string digest;
  /// If not empty, there are no samples, and this is the message of the error.
  std::string why_unusable;
  /// Where the labels stand, unless the user chose it or it is plainly `cls` or `label`.
  std::string guessed_source;
  /// The split that each sample names, and the column or key that does so. Empty if none does.
  std::vector<layouts::SplitRole> splits;
  std::string split_source;

  /// Call it before a shard's labels are appended.
  void add_splits(const std::vector<layouts::SplitRole>& more, const std::string& source) {
    if (more.empty()) return;
    splits.resize(labels.size());
    splits.insert(splits.end(), more.begin(), more.end());
    split_source = source;
  }
};

/// Both throw `InputError`.
IndexedShards index_webdataset(const std::vector<ObjectPtr>& shards,
                               const ImageDataOptions& options);
IndexedShards index_parquet_images(const std::vector<ObjectPtr>& shards,
                                   const ImageDataOptions& options);

}  // namespace millrace::detail
