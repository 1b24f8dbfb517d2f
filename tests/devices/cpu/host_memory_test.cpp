#include <new>

#include <millrace/base/error.hpp>
#include <millrace/devices/cpu/host_memory.hpp>

#include "devices/support/rig.hpp"
#include "support/files.hpp"

namespace millrace::testing {

TEST_CASE("the memory left is the least of the machine's and each container's") {
  const ScratchFolder folder;
  const auto left = [&](std::int64_t granted) {
    return cpu::memory_left(granted * 1024, folder.path()) / 1024;
  };
  CHECK(left(0) > std::int64_t{1} << 40U);

  write_text(folder / "proc/meminfo",
             "MemTotal: 9000 kB\nMemAvailable:    8000 kB\nSwapFree: 0 kB\n");
  write_text(folder / "proc/self/status", "Name:\tmillrace\nRssAnon:\t  100 kB\n");
  CHECK(left(0) == 8000);
  CHECK(left(600) == 7500);
  CHECK(left(9000) == 0);

  write_text(folder / "proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
  write_text(folder / "sys/fs/cgroup/job/step/memory.max", "max\n");
  CHECK(left(0) == 8000);
  write_text(folder / "sys/fs/cgroup/job/memory.max", "4096000\n");
  CHECK(left(0) == 3900);
  write_text(folder / "sys/fs/cgroup/memory/memory.limit_in_bytes", "2048000\n");
  CHECK(left(600) == 1400);
}

TEST_CASE("a CPU replica refuses more memory than there is, and goes on") {
  const auto device = open_devices("cpu")[0];
  CHECK_THROWS_AS(device->allocate({std::int64_t{1} << 50U}, DType::u8), OutOfMemory);
  // Linux would grant both, since neither is touched.
  const Shape most{cpu::memory_left(0) / 3 * 2};
  const Tensor held = device->allocate(most, DType::u8);
  CHECK_THROWS_AS(device->allocate(most, DType::u8), OutOfMemory);
  CHECK_NOTHROW(device->allocate({1 << 20}, DType::u8));
  CHECK_NOTHROW(device->synchronize());
}

TEST_CASE("an op that runs out of memory fails its device with OutOfMemory") {
  const auto device = open_devices("cpu")[0];
  device->compute_stream().run(ops::Custom{.cpu = [] { throw std::bad_alloc(); }});
  CHECK_THROWS_AS(device->synchronize(), OutOfMemory);
}

}  // namespace millrace::testing
