#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>
#include <millrace/datasets/shards/member_samples.hpp>
#include <millrace/datasets/shards/shard_names.hpp>

namespace millrace::detail {

bool is_zip(const Object& archive);
/// By its name, unless it is hidden or in a folder such as `__MACOSX`.
bool is_image_member(const Member& member);

/// Zips and tars as the folder that unpacking them would give, to which the rules for folders of
/// images apply. Of several, one that is named for a split becomes that split's folder. Only the
/// thread that made it may use it. Throws `InputError`.
class ArchiveTree {
 public:
  /// Archives of splits that `options` do not need are not read.
  ArchiveTree(const ShardSet& set, const ImageDataOptions& options);

  MountedTree& files() { return files_; }
  /// Where the archives seem to be unpacked.
  const std::filesystem::path& root() const { return root_; }

  ImageData open(const ImageDataOptions& options) const;

 private:
  void list(const std::vector<ObjectPtr>& archives, const ImageDataOptions& options);
  void mount(std::size_t archive, const std::string& folder);
  std::string read(const MountedTree::File& file, std::int64_t cache_bytes) const;

  const ShardSet& set_;
  std::filesystem::path root_;
  std::vector<ListedArchive> archives_;
  MountedTree files_;
};

}  // namespace millrace::detail
