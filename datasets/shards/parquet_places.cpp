// A block is a series of batches. Each has a header, an offset and a size for each row, and then
// the images that no earlier row has. So it is written in one pass, with one page in memory.

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include <libdeflate.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/shards/parquet_places.hpp>

namespace millrace::detail {
namespace {

struct ImageBatchHeader {
  std::int64_t rows = 0, next_batch = 0;
};

constexpr std::int64_t bytes_of_a_place = sizeof(std::int64_t) + sizeof(std::uint32_t);

}  // namespace

ImagePlaces places_in_file(const ParquetFile& file, const ParquetBlock& block) {
  const ParquetChunk& chunk = file.row_groups().at(block.row_group).chunks.at(block.column);
  const std::shared_ptr<const char> mapped = file.object().map(chunk.offset, chunk.stored_bytes);
  const std::string copy = mapped ? "" : bytes_at(file.object(), chunk.offset, chunk.stored_bytes);
  const std::string_view stored(mapped ? mapped.get() : copy.data(), chunk.stored_bytes);

  ImagePlaces places;
  places.offsets.reserve(block.rows);
  places.sizes.reserve(block.rows);
  const auto cursor = file.read(block.row_group, block.column, stored);
  while (const ParquetBatch* batch = cursor->next()) {
    for (const std::string_view image : batch->bytes) {
      const std::uintptr_t at = image.empty() ? 0
                                              : reinterpret_cast<std::uintptr_t>(image.data()) -
                                                    reinterpret_cast<std::uintptr_t>(stored.data());
      if (at > stored.size()) {
        throw InputError(file.name() + ": its pages are not encoded as its footer says");
      }
      places.offsets.push_back(chunk.offset + static_cast<std::int64_t>(at));
      places.sizes.push_back(static_cast<std::uint32_t>(image.size()));
    }
  }
  return places;
}

void write_image_block(const ParquetFile& file, const ParquetBlock& block, const ByteSink& sink) {
  // The size and two unrelated hashes.
  std::map<std::tuple<std::size_t, std::size_t, std::uint32_t>, std::int64_t> written;
  std::int64_t end = 0;
  const auto cursor = file.read(block.row_group, block.column);
  while (const ParquetBatch* batch = cursor->next()) {
    const std::int64_t rows = std::ssize(batch->bytes);
    end += static_cast<std::int64_t>(sizeof(ImageBatchHeader)) + (rows * bytes_of_a_place);
    ImagePlaces places;
    std::vector<std::string_view> images;
    for (const std::string_view image : batch->bytes) {
      std::int64_t offset = end;
      if (!block.is_plain && !image.empty()) {
        const std::tuple key(image.size(), std::hash<std::string_view>()(image),
                             libdeflate_crc32(0, image.data(), image.size()));
        offset = written.try_emplace(key, end).first->second;
      }
      places.offsets.push_back(offset);
      places.sizes.push_back(static_cast<std::uint32_t>(image.size()));
      if (offset != end || image.empty()) continue;
      images.push_back(image);
      end += std::ssize(image);
    }
    const ImageBatchHeader header{.rows = rows, .next_batch = end};
    sink(std::as_bytes(std::span(&header, 1)));
    sink(std::as_bytes(std::span(places.offsets)));
    sink(std::as_bytes(std::span(places.sizes)));
    for (const std::string_view image : images) sink(std::as_bytes(std::span(image)));
  }
}

ImagePlaces places_in_block(const CachedBlocks& cache, std::int64_t block, std::int64_t rows) {
  ImagePlaces places{std::vector<std::int64_t>(rows), std::vector<std::uint32_t>(rows)};
  ImageBatchHeader header;
  for (std::int64_t row = 0; row < rows; row += header.rows) {
    std::int64_t at = header.next_batch;
    const auto read = [&](auto part) {
      cache.read(block, at, std::as_writable_bytes(part));
      at += static_cast<std::int64_t>(part.size_bytes());
    };
    read(std::span(&header, 1));
    if (header.rows < 1 || header.rows > rows - row) {
      throw Error("a block of the shard cache is not as it was written; empty the cache");
    }
    read(std::span(places.offsets).subspan(row, header.rows));
    read(std::span(places.sizes).subspan(row, header.rows));
  }
  return places;
}

std::int64_t image_block_bytes(const ParquetBlock& block) {
  return block.bytes + (block.rows * bytes_of_a_place);
}

}  // namespace millrace::detail
