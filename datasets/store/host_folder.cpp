#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include <linux/magic.h>
#include <sys/vfs.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/datasets/store/host_folder.hpp>
#include <millrace/datasets/store/total_file.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

bool is_on_own_disk(fs::path path) {
  constexpr std::uint32_t xfs = 0x58465342;
  constexpr std::uint32_t zfs = 0x2fc12fc1;
  constexpr std::array<std::uint32_t, 7> local{EXT4_SUPER_MAGIC,
                                               BTRFS_SUPER_MAGIC,
                                               F2FS_SUPER_MAGIC,
                                               OVERLAYFS_SUPER_MAGIC,
                                               TMPFS_MAGIC,
                                               xfs,
                                               zfs};
  struct statfs system{};
  while (statfs(path.c_str(), &system) != 0 && path.has_relative_path()) path = path.parent_path();
  return std::ranges::count(local, static_cast<std::uint32_t>(system.f_type)) > 0;
}

}  // namespace

fs::path find_block_folder() {
  if (find_cache_folder().empty()) return {};
  const fs::path blocks = absolute(find_cache_folder()) / "blocks";
  if (is_on_own_disk(blocks)) return blocks / "local";
  const fs::path own = blocks / ("host-" + host_name());
  for (const fs::path& other : files_with_prefix(blocks, "host-")) {
    std::error_code error;
    const auto used = last_write_time(other / total_file_name, error);
    if (other != own && !error && used + std::chrono::days(1) < fs::file_time_type::clock::now()) {
      remove_all(other, error);
    }
  }
  return own;
}

}  // namespace millrace::detail
