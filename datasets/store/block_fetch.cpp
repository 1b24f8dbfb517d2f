#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>

#include <fmt/format.h>

#include <millrace/base/size_text.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/net/giving_up.hpp>
#include <millrace/datasets/store/block_fetch.hpp>
#include <millrace/datasets/store/block_file.hpp>

namespace millrace::detail {
namespace {

void check_block_fits(const BlockFolder& folder, const BlockRecipe& recipe,
                      std::int64_t file_bytes) {
  constexpr std::int64_t mebibyte = 1 << 20;
  const std::int64_t needed = BlockFolder::capacity_for(file_bytes);
  if (needed <= folder.capacity()) return;
  throw Error(
      fmt::format("{}{}a block of {} is read as a whole, and the cache holds only {}; pass "
                  "--shard-cache {}M or "
                  "more",
                  recipe.name, recipe.name.empty() ? "" : ": ", readable_size(file_bytes),
                  readable_size(folder.capacity()), (needed + mebibyte - 1) / mebibyte));
}

/// Returns the file's size. If the part is lost on the way, it is null afterwards, and the rest is
/// only counted. So it gives its room back, and the next try can reserve all at once.
std::int64_t write_block(std::unique_ptr<BlockFolder::Part>& part, const BlockRecipe& recipe) {
  std::int64_t file_bytes = 0;
  std::exception_ptr failure;
  PageWriter writer(BlockName(recipe.key), [&](std::span<const std::byte> pages) {
    file_bytes += std::ssize(pages);
    try {
      if (part && !part->append(pages)) part.reset();
    } catch (const CacheUnusable&) {
      failure = std::current_exception();
      throw;
    }
  });
  try {
    recipe.produce([&](std::span<const std::byte> content) {
      throw_if_cancelled();
      writer.append(content);
    });
    writer.finish();
  } catch (...) {
    // `produce` may have turned the cache's failure into one of its own.
    if (!failure) throw;
  }
  if (failure) std::rethrow_exception(failure);
  return file_bytes;
}

}  // namespace

void fetch_block(BlockFolder& folder, const BlockRecipe& recipe,
                 const std::function<bool()>& is_awaited) {
  using Claim = BlockFolder::Claim;
  const BlockName name(recipe.key);
  std::int64_t file_bytes = block_file_bytes(recipe.bytes);
  std::chrono::milliseconds pause(0);
  const auto start = std::chrono::steady_clock::now();
  for (int losses = 0; losses < 8;) {
    check_block_fits(folder, recipe, file_bytes);
    std::unique_ptr<BlockFolder::Part> part;
    const Claim claim = folder.claim(name.file, file_bytes, part);
    if (claim == Claim::is_there || (claim == Claim::is_being_written && !is_awaited())) return;
    if (claim != Claim::granted) {
      pause = std::min(pause + std::chrono::milliseconds(1), std::chrono::milliseconds(20));
      give_up_if_stopping(std::chrono::steady_clock::now() - start);
      sleep_or_cancel(pause);
      continue;
    }
    file_bytes = write_block(part, recipe);
    if (part) return part->publish();
    ++losses;
  }
  throw CacheUnusable(fmt::format("something keeps deleting {}", folder.path().string()));
}

}  // namespace millrace::detail
