#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>

#include <millrace/datasets/text/piece_result.hpp>

namespace millrace::detail {

/// The work on one piece, which any thread may do.
struct PieceJob {
  std::function<PieceResult()> run;
  bool is_last = false;
};

/// Reads the next piece of a shard. One thread calls it at a time.
using ShardReader = std::function<PieceJob()>;

struct ShardWork {
  std::size_t shards = 0;
  /// Must be quick: the reader opens its file when it is first called.
  std::function<ShardReader(std::size_t shard)> reader_of;
  /// Called on the caller's thread, in the order of the text.
  std::function<void(PieceResult)> deliver;
  int threads = 1;
  /// Results that are ahead of their turn wait there, in files without names.
  std::filesystem::path scratch_folder;
};

/// Threads take their pieces from the earliest shard that no other is reading, so as many shards
/// are read at once as it takes to keep them busy. A few pieces for each thread are in memory.
///
/// What a reader or a job throws is thrown in its turn, once all before it has been delivered.
void work_through_shards(const ShardWork& work);

}  // namespace millrace::detail
