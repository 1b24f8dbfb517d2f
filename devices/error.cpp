#include <cerrno>
#include <iostream>
#include <mutex>
#include <system_error>
#include <utility>

#include <millrace/devices/error.hpp>
#include <millrace/devices/printable.hpp>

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

void throw_file_error(const std::string& what, int number) {
  const std::string message = what + " (" + std::generic_category().message(number) + ")";
  switch (number) {
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
    case EACCES:
    case EPERM:
    case ELOOP:
    case ENAMETOOLONG:
    case ENXIO:
      throw InputError(message);
    case EMFILE:
      throw SystemError(message + "; raise the limit on open files, ulimit -n");
    case ENFILE:
      throw SystemError(message + "; raise the machine's limit on open files, fs.file-max");
    default:
      throw SystemError(message);
  }
}

void notice(const std::string& message) {
  const std::scoped_lock lock(notices().mutex);
  if (notices().handler) {
    notices().handler(message);
  } else {
    std::cerr << detail::printable_message(message) + '\n';
  }
}

NoticeHandler set_notice_handler(NoticeHandler handler) {
  const std::scoped_lock lock(notices().mutex);
  return std::exchange(notices().handler, std::move(handler));
}

}  // namespace millrace
