#pragma once

#include <stdexcept>
#include <string>

namespace millrace {

/// The root of all that Millrace throws. Something failed while working, and the command exits with
/// status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file, an option or a device that the user named is wrong. The command exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A device has no room for an allocation.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// The process or the machine failed, or ran out of something. The file that was in use may be
/// sound, so it is neither a bad sample nor a damaged checkpoint.
class SystemError : public Error {
 public:
  using Error::Error;
};

/// The file system has refused a write. It may take one later.
class WriteError : public Error {
 public:
  using Error::Error;
};

/// For a call on a file that failed with `number` in errno. Throws `InputError` if the file is the
/// cause, as when it is missing or forbidden, and else `SystemError`, with the limit to raise. The
/// message is `what`, and the cause in brackets.
[[noreturn]] void throw_file_error(const std::string& what, int number);

}  // namespace millrace
