#include <pthread.h>

#include <millrace/datasets/net/fork_safe_mutex.hpp>

namespace millrace::detail {
namespace {

constinit std::mutex held_during_forks;

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { held_during_forks.lock(); }, [] { held_during_forks.unlock(); },
                   [] { held_during_forks.unlock(); });

}  // namespace

std::mutex& fork_safe_mutex() {
  return held_during_forks;
}

}  // namespace millrace::detail
