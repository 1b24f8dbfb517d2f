#pragma once

// Where the images of a row group lie: in the file itself, or in a block of the cache.

#include <cstdint>
#include <vector>

#include <millrace/datasets/shards/parquet_images.hpp>
#include <millrace/datasets/store/cached_blocks.hpp>

namespace millrace::detail {

/// One for each row. A row that has no bytes has the size 0.
struct ImagePlaces {
  std::vector<std::int64_t> offsets;
  std::vector<std::uint32_t> sizes;
};

/// For a plain chunk of a local file. It reads little but the length before each image.
ImagePlaces places_in_file(const ParquetFile& file, const ParquetBlock& block);

/// A block's content, in which equal images of a dictionary are stored once.
void write_image_block(const ParquetFile& file, const ParquetBlock& block, const ByteSink& sink);
ImagePlaces places_in_block(const CachedBlocks& cache, std::int64_t block, std::int64_t rows);
/// An estimate.
std::int64_t image_block_bytes(const ParquetBlock& block);

}  // namespace millrace::detail
