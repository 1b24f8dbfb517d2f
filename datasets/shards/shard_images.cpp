#include <algorithm>
#include <filesystem>
#include <memory>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/shards/archive_tree.hpp>
#include <millrace/datasets/shards/indexed_shards.hpp>
#include <millrace/datasets/shards/sample_label.hpp>
#include <millrace/datasets/shards/shard_data.hpp>
#include <millrace/datasets/shards/shard_images.hpp>
#include <millrace/datasets/shards/tar_index.hpp>
#include <millrace/datasets/shards/zip_reader.hpp>

namespace millrace::detail {
namespace {

DatasetPtr images_in_archives(const std::vector<ObjectPtr>& shards,
                              const ImageDataOptions& options) {
  std::vector<ObjectPtr> tars = shards;
  std::erase_if(tars, [](const ObjectPtr& shard) { return is_zip(*shard); });
  std::vector<TarIndex> indexes = index_tars(tars, options.label_column);
  std::vector<ListedArchive> archives;
  std::vector<MemberNumber> chosen;
  for (std::size_t tar = 0; const ObjectPtr& shard : shards) {
    if (tar < tars.size() && tars[tar] == shard) {
      TarIndex& index = indexes[tar++];
      archives.push_back(
          {{shard, index.is_compressed, index.content_bytes}, std::move(index.members)});
    } else {
      archives.push_back({{shard, false, shard->size()}, read_zip_directory(*shard)});
    }
    const std::vector<Member>& members = archives.back().members;
    for (std::size_t i = 0; i < members.size(); ++i) {
      using enum MemberPlace::Kind;
      const MemberPlace::Kind kind = members[i].place.kind;
      if (kind == folder || !is_image_member(members[i])) continue;
      if (kind == link || kind == sparse) {
        refuse(shard->name(), "has {} as a link or a sparse file; unpack it, and name the folder",
               members[i].name);
      }
      chosen.push_back({archives.size() - 1, i});
    }
  }
  return std::make_shared<MemberSamples>(
      archives, chosen, std::vector<std::int32_t>(chosen.size(), -1), options.shard_cache_bytes);
}

}  // namespace

bool names_shards(const std::string& data) {
  std::error_code error;
  if (std::filesystem::is_directory(data, error)) {
    const Folder folder = list_folder(data);
    return folder.images.empty() && holds_shards(folder, {});
  }
  return has_shard_name(data_without_credentials(data)) ||
         (data.starts_with("s3://") && data.ends_with('/'));
}

DatasetPtr images_in_shards(const std::string& data, std::int64_t cache_bytes) {
  const ImageDataOptions options{.label_column = std::string(labels_by_folders),
                                 .shard_cache_bytes = cache_bytes};
  const std::vector<ObjectPtr> shards = list_objects(data, has_shard_name);
  const auto parquet = std::ranges::count_if(
      shards, [](const ObjectPtr& shard) { return is_parquet_name(shard->name()); });
  DatasetPtr images;
  if (parquet == 0) {
    images = images_in_archives(shards, options);
  } else if (parquet == std::ssize(shards)) {
    IndexedShards indexed = index_parquet_images(shards, options);
    images = indexed.open(std::move(indexed.labels));
  } else {
    refuse(data_without_credentials(data),
           "has both archives and Parquet files; name those of one kind");
  }
  if (images->size() == 0) {
    refuse(data_without_credentials(data), "holds no images; they must be files such as .jpg");
  }
  return images;
}

}  // namespace millrace::detail
