// Preloaded, it lets a process start MOST_THREADS threads and no more. `ulimit -u` would not bind
// root, and counts the user's other processes too.

#include <atomic>
#include <cerrno>
#include <cstdlib>

#include <dlfcn.h>
#include <pthread.h>

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*run)(void*), void* argument) noexcept {
  static std::atomic<long> started = 0;
  const char* most = std::getenv("MOST_THREADS");
  if (most != nullptr && started++ >= std::strtol(most, nullptr, 10)) return EAGAIN;
  const auto create = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, __func__));
  return create(thread, attributes, run, argument);
}
