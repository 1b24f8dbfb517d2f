#include <iostream>
#include <memory>
#include <mutex>
#include <utility>

#include <pthread.h>

#include <millrace/base/notice.hpp>
#include <millrace/base/printable.hpp>

namespace millrace {
namespace {

struct Notices {
  std::mutex mutex;
  NoticeHandler handler;
};

Notices& notices() {
  static Notices instance;
  return instance;
}

// A forked child lacks the thread that may hold the mutex. The fork cannot wait for that one, since
// a handler may need a lock of the thread that forks, such as Python's.
[[maybe_unused]] const int frees_notices_in_child =
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&notices().mutex); });

}  // namespace

void notice(const std::string& message) {
  const std::scoped_lock lock(notices().mutex);
  if (notices().handler) {
    notices().handler(message);
  } else {
    std::cerr << printable_message(message) + '\n';
  }
}

NoticeHandler set_notice_handler(NoticeHandler handler) {
  const std::scoped_lock lock(notices().mutex);
  return std::exchange(notices().handler, std::move(handler));
}

}  // namespace millrace
