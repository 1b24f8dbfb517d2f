#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include <millrace/base/environment.hpp>
#include <millrace/base/error.hpp>

namespace millrace::detail {

/// A new folder under TMPDIR, which goes with this object.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    const std::string within = environment("TMPDIR", "/tmp");
    std::string name = within + "/millrace-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      throw InputError("cannot make a folder in " + within + ": " +
                       std::generic_category().message(errno) + "; set TMPDIR to another");
    }
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace millrace::detail
