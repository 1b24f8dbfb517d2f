#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/shards/sample_label.hpp>
#include <millrace/datasets/shards/tar_index.hpp>
#include <millrace/datasets/shards/tar_reader.hpp>

namespace millrace::detail {

/// Makes WebDataset's samples of a tar's files: each run of adjacent ones whose paths agree up to
/// the first dot of the name. What breaks the format's rules counts only if the tar turns out to
/// have labels, since it may hold class folders instead.
class SampleGrouper {
 public:
  SampleGrouper(std::string shard, std::string label_column);

  bool wants_content(const TarEntry& file) const;
  /// `content` is used if it was wanted.
  void add(const TarEntry& file, const std::string& content);
  void add_irregular(const TarEntry& entry);

  bool is_evidently_webdataset() const { return has_cls_sample_; }
  /// Returns whether the tar is WebDataset. Throws `InputError` if it is, and breaks the rules.
  bool finish(ShardSamples& samples);

 private:
  /// An image with a field that may be its label.
  struct Candidate {
    TarEntry image;
    SampleLabel label;
    layouts::SplitRole split;
  };

  void end_sample();
  void describe_fields();
  void note_problem(const std::string& problem);
  void note_unused(const std::string& member, const std::string& why);
  void keep_labelled(const std::string& source);
  void refuse_rival_folders() const;

  std::string shard_, label_column_;
  ShardSamples samples_;
  std::vector<Candidate> candidates_;
  std::map<std::string, LeftOut> unused_;
  std::string problem_;
  std::int64_t image_count_ = 0, cls_count_ = 0, flat_groups_ = 0;
  bool has_cls_sample_ = false;

  // The sample that is being read.
  std::string key_, first_member_;
  std::vector<std::string> fields_;
  std::vector<SampleField> label_fields_;
  std::vector<TarEntry> images_;
};

}  // namespace millrace::detail
