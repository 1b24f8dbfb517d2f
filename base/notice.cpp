#include <iostream>
#include <mutex>
#include <utility>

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
