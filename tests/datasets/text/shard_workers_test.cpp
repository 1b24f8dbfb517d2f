#include <atomic>
#include <future>
#include <string>

#include <millrace/datasets/text/shard_workers.hpp>

#include "datasets/text/texts.hpp"

namespace millrace::testing {
namespace {

TEST_CASE("a shard that waits holds up no other, whose results wait on the disk") {
  constexpr int pieces = 300;
  const ScratchFolder folder;
  std::promise<void> last_is_read;
  std::atomic<int> made = 0;
  std::uintmax_t most_on_disk = 0;
  const auto reader_of = [&](std::size_t shard) -> detail::ShardReader {
    return [&, shard, piece = 0]() mutable {
      if (shard == 0 && piece == 0) last_is_read.get_future().wait();
      const std::string name = std::to_string((shard * pieces) + piece++) + ' ';
      if (shard == 2 && piece == pieces) last_is_read.set_value();
      const auto run = [&made, name] {
        ++made;
        return detail::PieceResult{.data = name, .extra = "+"};
      };
      return detail::PieceJob{run, piece == pieces};
    };
  };
  std::string delivered;
  const auto deliver = [&](const detail::PieceResult& result) {
    if (delivered.empty()) {
      CHECK(made >= (2 * pieces) - 2);
      for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code error;
        if (!read_symlink(open, error).string().starts_with(canonical(folder.path()).string()))
          continue;
        most_on_disk = std::max(most_on_disk, file_size(open.path()));
      }
    }
    delivered += result.data + result.extra;
  };
  detail::work_through_shards({3, reader_of, deliver, 2, folder.path()});

  std::string expected;
  for (int i = 0; i < 3 * pieces; ++i) expected += std::to_string(i) + " +";
  CHECK((delivered == expected));
  CHECK(most_on_disk > (pieces - 10) * sizeof(detail::PieceFacts));
  CHECK(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace millrace::testing
