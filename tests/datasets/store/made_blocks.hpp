#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include <fcntl.h>
#include <sys/file.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/store/cached_blocks.hpp>
#include <millrace/datasets/store/host_folder.hpp>

namespace millrace::testing {

/// No two pieces of it are alike, nor those of two seeds.
inline std::string made_content(std::int64_t seed, std::size_t size) {
  std::string content;
  for (int i = 0; content.size() < size; ++i) {
    content +=
        "content of seed " + std::to_string(seed) + ", in its piece " + std::to_string(i) + ";";
  }
  content.resize(size);
  return content;
}

/// Blocks whose content is `made_content` of their number.
struct MadeBlocks {
  std::int64_t size = 20'000;
  /// 0 for the true size.
  std::int64_t estimate = 0;
  bool has_parts = false;
  std::string set = "set";
  /// Half way through a block's making.
  std::function<void(std::int64_t block)> on_making = [](std::int64_t) {};

  detail::BlockRecipe operator()(std::int64_t block) const {
    detail::BlockRecipe recipe{.key = set + ' ' + std::to_string(block),
                               .bytes = estimate > 0 ? estimate : size,
                               .stored_bytes = size,
                               .name = set + ".tar"};
    recipe.produce = [*this, block](const detail::ByteSink& sink) {
      const std::string content = made_content(block, size);
      sink(std::as_bytes(std::span(content)).first(size / 2));
      on_making(block);
      sink(std::as_bytes(std::span(content)).subspan(size / 2));
    };
    if (!has_parts) return recipe;
    recipe.read_part = [*this, block](std::int64_t offset, std::span<std::byte> into) {
      const std::string content = made_content(block, size);
      std::ranges::copy(std::as_bytes(std::span(content)).subspan(offset, into.size()),
                        into.begin());
    };
    return recipe;
  }

  bool reads_right(const detail::CachedBlocks& cache, std::int64_t block, std::int64_t offset = 0,
                   std::int64_t count = -1) const {
    std::string got(count < 0 ? size - offset : count, '\0');
    cache.read(block, offset, std::as_writable_bytes(std::span(got)));
    return got == made_content(block, size).substr(offset, got.size());
  }
};

/// Of all files in the folder of blocks, at one moment.
inline std::int64_t cached_bytes() {
  const std::filesystem::path folder = detail::find_block_folder();
  const detail::FileDescriptor total(folder / "total", O_RDONLY);
  flock(total.number(), LOCK_EX);
  std::int64_t sum = 0;
  for (const auto& file : detail::files_with_prefix(folder, "")) {
    std::error_code gone;
    if (const auto size = file_size(file, gone); !gone) sum += static_cast<std::int64_t>(size);
  }
  return sum;
}

}  // namespace millrace::testing
