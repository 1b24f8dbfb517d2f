#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/reading.hpp>
#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// The labelled images of one WebDataset shard, at 16 bytes each.
struct ShardSamples {
  std::vector<std::int64_t> offsets;
  std::vector<std::uint32_t> sizes;
  /// Positions in `label_names`, or plain numbers if that is empty.
  std::vector<std::int32_t> labels;
  std::vector<std::string> label_names;
  /// Empty if each image's tar header has its name.
  std::vector<std::string> names;
  /// Where the labels stand, such as ".cls" or "'label' in .json".
  std::string label_source;
  bool is_label_guessed = false;
  /// Empty unless some sample names its split.
  std::vector<layouts::SplitRole> splits;
  /// Each `what` is the first such member.
  LeftOut unlabelled{.count = 0}, imageless{.count = 0};
  std::vector<LeftOut> unused;
  /// The fields and JSON keys of the first sample, for a message.
  std::string fields;
  /// Whether most images lie outside any folder, next to a member with the same key.
  bool has_flat_groups = false;
};

/// What one scan of a tar finds.
struct TarIndex {
  bool is_compressed = false;
  std::int64_t content_bytes = 0;
  /// Of the files' names and sizes, and parts of a few of them.
  std::uint32_t digest = 0;
  /// Whether its images have labels beside them. If so it has no `members`.
  bool is_webdataset = false;
  ShardSamples samples;
  /// A member that is one of ImageNet's class tars appears as a folder with its files.
  std::vector<Member> members;
};

/// `label_column` is as in `ImageDataOptions`. `tell` is called now and then with the bytes that
/// have been passed since. Throws `InputError`.
TarIndex scan_tar(const ObjectPtr& tar, const std::string& label_column,
                  const std::function<void(std::int64_t bytes)>& tell = {});

/// Each tar's index from the cache, or else from a scan, which is cached.
std::vector<TarIndex> index_tars(const std::vector<ObjectPtr>& tars,
                                 const std::string& label_column);

}  // namespace millrace::detail
