#include <new>

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>

#include <millrace/pipeline/threads.hpp>

namespace millrace {

int default_threads() {
  return tbb::info::default_concurrency();
}

void end_worker_threads() {
  tbb::task_scheduler_handle scheduler{tbb::attach{}};
  tbb::finalize(scheduler, std::nothrow);
}

}  // namespace millrace
