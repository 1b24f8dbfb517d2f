#include <cerrno>
#include <system_error>

#include <millrace/base/error.hpp>

namespace millrace {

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

}  // namespace millrace
