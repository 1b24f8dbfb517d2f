#include <catch2/catch_test_macros.hpp>
#include <sched.h>

#include <millrace/base/detail/core_claim.hpp>
#include <millrace/base/detail/task_thread.hpp>

namespace millrace::detail {
namespace {

int own_cores() {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  return CPU_COUNT(&cores);
}

TEST_CASE(
    "a task thread keeps off a claimed core, but never off its last, and hands none of it on") {
  const int all = own_cores();
  const int others = all > 1 ? all - 1 : 1;
  TaskThread thread("test");
  CHECK(thread.submit(own_cores).get() == all);

  claim_core(std::chrono::hours(1));
  CHECK(own_cores() == all);
  CHECK(thread.submit(own_cores).get() == others);
  const auto of_a_new_thread = [] {
    TaskThread inner("inner");
    claim_core({});
    return inner.submit(own_cores).get();
  };
  CHECK(thread.submit(of_a_new_thread).get() == all);

  claim_core(std::chrono::hours(1));
  CHECK(thread.submit(own_cores).get() == others);
  claim_core({});
  CHECK(thread.submit(own_cores).get() == all);
}

}  // namespace
}  // namespace millrace::detail
