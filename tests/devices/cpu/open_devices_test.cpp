#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sched.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/device.hpp>

namespace millrace {
namespace {

using Catch::Matchers::ContainsSubstring;

void check_refused(const std::string& spec, const std::string& advice,
                   const DeviceOptions& options = {}) {
  INFO(spec);
  CHECK_THROWS_MATCHES(open_devices(spec, options), InputError,
                       Catch::Matchers::MessageMatches(ContainsSubstring(advice)));
}

}  // namespace

TEST_CASE("cpu:N opens N replicas that share the threads") {
  CHECK(open_devices("cpu").size() == 1);
  const Devices devices = open_devices("cpu:3", {.threads = 4});
  REQUIRE(devices.size() == 3);
  CHECK(devices[2]->name() == "cpu:2");
  CHECK(devices[2]->kind() == DeviceKind::cpu);
  CHECK(devices[2]->description().ends_with(", 1 thread"));
}

TEST_CASE("a bad device spec is refused with advice") {
  for (const char* spec : {"", "gpu", "CPU", "cpu2", "auto:1", "cpu,cuda"}) {
    check_refused(spec, "use auto, cpu, cpu:N");
  }
  for (const char* count : {"", "0", "-1", "257", "99999999999999999999", "2x", "1.5", "0,1"}) {
    check_refused(std::string("cpu:") + count, "from 1 to 256");
  }
  for (const char* list : {"", "a", "0,", ",0", "0,,1", "-1", "0-3"}) {
    check_refused(std::string("cuda:") + list, "as in cuda:0,1");
  }
  check_refused("cuda:0,1,0", "GPU 0 is named twice");
  check_refused("cpu", "threads cannot be -1", {.threads = -1});
  CHECK_THROWS_AS(open_devices("cuda:4096"), InputError);
}

TEST_CASE("with no driver, auto takes the CPU without a word") {
  if (backend::may_have_gpu()) SKIP("an NVIDIA driver is installed");
  std::string notices;
  NoticeHandler before = set_notice_handler([&](const std::string& text) { notices += text; });
  const Devices devices = open_devices("auto");
  set_notice_handler(std::move(before));
  CHECK(notices.empty());
  REQUIRE(devices.size() == 1);
  CHECK(devices[0]->kind() == DeviceKind::cpu);
}

TEST_CASE("the usable cores lie within the affinity mask") {
  cpu_set_t mask;
  REQUIRE(sched_getaffinity(0, sizeof(mask), &mask) == 0);
  CHECK(usable_cores() >= 1);
  CHECK(usable_cores() <= CPU_COUNT(&mask));
}

}  // namespace millrace
