#include <cstdio>
#include <filesystem>
#include <mutex>
#include <new>
#include <string_view>
#include <system_error>

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <millrace/base/detail/control_group.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/devices/cpu/host_memory.hpp>
#include <millrace/pipeline/detail/executor.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/training/detail/shortage.hpp>

namespace millrace::detail {
namespace {

// The system gives one error number for all of these limits, so each that is set is named.
std::string thread_limits() {
  const auto limit_of = [](auto resource) {
    rlimit limit{};
    getrlimit(resource, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? 0 : static_cast<std::int64_t>(limit.rlim_cur);
  };
  std::string limits;
  if (const std::int64_t tasks = control_group_limit("pids", "pids.max"); tasks < unlimited) {
    limits += fmt::format("the job's or container's pids.max ({}), or ", tasks);
  }
  if (const std::int64_t bytes = limit_of(RLIMIT_AS); bytes > 0) {
    limits += fmt::format("ulimit -v ({}), or ", as_size(bytes));
  }
  if (const std::int64_t bytes = limit_of(RLIMIT_DATA); bytes > 0) {
    limits += fmt::format("ulimit -d ({}), or ", as_size(bytes));
  }
  const std::int64_t tasks = limit_of(RLIMIT_NPROC);
  return limits + fmt::format("ulimit -u ({})", tasks > 0 ? std::to_string(tasks) : "unlimited");
}

}  // namespace

std::string what_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return known.what();
  }
}

bool lacks_thread(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(root_cause(error));
  } catch (const std::filesystem::filesystem_error&) {
    return false;
  } catch (const std::system_error& failure) {
    // That of `std::thread` has no words of its own.
    return failure.code() == std::errc::resource_unavailable_try_again &&
           failure.what() == failure.code().message();
  } catch (const std::exception& failure) {
    return std::string_view(failure.what()).starts_with("pthread_create");
  } catch (...) {
    return false;
  }
}

std::string explained(const std::exception_ptr& error) {
  if (lacks_thread(error)) {
    return "cannot start a thread; lower --threads, or raise " + thread_limits();
  }
  std::string text = what_of(error);
  if (!is_caused_by<std::bad_alloc>(error)) return text;
  // What is left names the stage and the item.
  text.resize(text.size() - what_of(root_cause(error)).size());
  return fmt::format("{}out of host memory; raise {}", text, cpu::host_room().limit);
}

void end_on_shortage(void (*end_process)(const std::exception_ptr&)) {
  static const auto end = end_process;
  static const std::terminate_handler otherwise = std::set_terminate([] {
    static std::recursive_mutex one_thread;
    one_thread.lock();
    try {
      const std::exception_ptr error = std::current_exception();
      if (error && (is_caused_by<std::bad_alloc>(error) || lacks_thread(error))) end(error);
    } catch (const std::bad_alloc&) {
      std::fputs("millrace: out of host memory; see ulimit -v\n", stderr);
      _exit(1);
    }
    otherwise();
  });
  terminate_on_scheduler_errors();
}

}  // namespace millrace::detail
