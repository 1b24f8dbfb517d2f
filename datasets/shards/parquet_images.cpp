#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/datasets/io/on_demand.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/shards/parquet_images.hpp>
#include <millrace/datasets/shards/parquet_places.hpp>

namespace millrace::detail {
namespace {

/// It is its own store if the images are read in place.
class ParquetImages final : public LabelledDataset, private BlockStore {
 public:
  ParquetImages(std::vector<ObjectPtr> shards, std::vector<ParquetBlock> blocks,
                std::vector<std::int32_t> labels, std::int64_t cache_bytes)
      : LabelledDataset(std::move(labels)),
        shards_(std::move(shards)),
        blocks_(std::move(blocks)),
        files_(shards_.size()),
        places_(blocks_.size()),
        paths_(blocks_.size()) {
    std::int64_t rows = 0;
    for (const ParquetBlock& block : blocks_) ends_.push_back(rows += block.rows);
    for (const ObjectPtr& shard : shards_) origins_.push_back(origin_of(*shard));
    const bool is_remote = std::ranges::any_of(shards_, &Object::is_remote);
    if (is_remote || !std::ranges::all_of(blocks_, &ParquetBlock::is_plain)) {
      cache_ = cache_blocks([this](std::int64_t block) { return recipe_of(blocks_[block]); },
                            cache_bytes, is_remote);
    }
  }

  BlockPlace block_of(std::int64_t index) const override {
    check_index(index, size());
    const std::int64_t number = std::ranges::upper_bound(ends_, index) - ends_.begin();
    const ParquetBlock& block = blocks_[number];
    return {.store = cache_ ? cache_.get() : static_cast<const BlockStore*>(this),
            .block = number,
            .origin = origins_[block.shard] + block.first_row + block.rows - ends_[number] + index};
  }

  Record get(std::int64_t index) const override {
    const std::int64_t number = block_of(index).block;
    const ParquetBlock& block = blocks_[number];
    const Object& shard = *shards_[block.shard];
    const std::int64_t row = index - (ends_[number] - block.rows);
    const ImagePlaces& places = places_[number].get([&] {
      return cache_ ? places_in_block(*cache_, number, block.rows)
                    : places_in_file(file_of(block), block);
    });
    const std::string name = fmt::format("{}, row {}", shard.name(), block.first_row + row + 1);
    if (places.sizes[row] > max_record_bytes) {
      refuse(name, "is larger than the limit of {} MiB for an image", max_record_bytes >> 20U);
    }
    Record record{.name = name};
    if (places.sizes[row] == 0) {
      record =
          read_named_file(paths_[number].get([&] { return paths_of(block); })[row], shard, name);
    } else if (cache_) {
      cache_->read(number, places.offsets[row], allocate_bytes(record, places.sizes[row]));
    } else {
      shard.read(places.offsets[row], allocate_bytes(record, places.sizes[row]));
    }
    record.label = labels_[index];
    return record;
  }

 private:
  std::int64_t block_bytes(std::int64_t block) const override {
    return image_block_bytes(blocks_[block]);
  }

  const ParquetFile& file_of(const ParquetBlock& block) const {
    return files_[block.shard].get([&] {
      ParquetFile file(shards_[block.shard]);
      file.forget_metadata();
      return file;
    });
  }

  BlockRecipe recipe_of(const ParquetBlock& block) const {
    const Object& shard = *shards_[block.shard];
    return {
        .key = fmt::format("parquet images 1\n{}\n{}\n{} {}", shard.name(), shard.version(),
                           block.row_group, block.column),
        .bytes = image_block_bytes(block),
        .stored_bytes = block.stored_bytes,
        .produce = [this, &block](
                       const ByteSink& sink) { write_image_block(file_of(block), block, sink); },
        .name = fmt::format("{}, row group {}", shard.name(), block.row_group)};
  }

  std::vector<std::string> paths_of(const ParquetBlock& block) const {
    const ParquetFile& file = file_of(block);
    std::vector<std::string> paths;
    if (const auto column = file.find_column(file.columns()[block.column].field + ".path")) {
      const auto cursor = file.read(block.row_group, *column);
      while (const ParquetBatch* batch = cursor->next()) {
        paths.insert(paths.end(), batch->bytes.begin(), batch->bytes.end());
      }
    }
    paths.resize(block.rows);
    return paths;
  }

  /// `datasets` stores only the path of an image that it has not embedded.
  static Record read_named_file(const std::string& path, const Object& shard,
                                const std::string& name) {
    if (path.empty()) refuse(name, "has no image; remove the row");
    const std::filesystem::path beside = std::filesystem::path(shard.name()).parent_path() / path;
    for (const std::string& place : {beside.native(), path}) {
      std::error_code ignored;
      if (!shard.is_remote() && std::filesystem::is_regular_file(place, ignored)) {
        return read_file_record(place);
      }
    }
    refuse(name, "has no image but the path {}, which {}; save the data with the images' bytes",
           printable(data_without_credentials(path)),
           shard.is_remote() ? "only a local shard may name" : "is not there");
  }

  std::vector<ObjectPtr> shards_;
  std::vector<std::uint64_t> origins_;
  std::vector<ParquetBlock> blocks_;
  /// The count of samples up to the end of each block.
  std::vector<std::int64_t> ends_;
  std::vector<OnDemand<ParquetFile>> files_;
  std::vector<OnDemand<ImagePlaces>> places_;
  std::vector<OnDemand<std::vector<std::string>>> paths_;
  /// Last, since its threads use the others.
  std::unique_ptr<CachedBlocks> cache_;
};

}  // namespace

DatasetPtr open_parquet_images(std::vector<ObjectPtr> shards, std::vector<ParquetBlock> blocks,
                               std::vector<std::int32_t> labels, std::int64_t cache_bytes) {
  return std::make_shared<ParquetImages>(std::move(shards), std::move(blocks), std::move(labels),
                                         cache_bytes);
}

}  // namespace millrace::detail
