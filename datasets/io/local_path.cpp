#include <string>
#include <system_error>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/io/local_path.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

void require_local_path(const std::filesystem::path& path, std::string_view taker) {
  std::error_code error;
  if (path.native().find("://") == std::string::npos || exists(path, error)) return;
  refuse(data_without_credentials(path.native()), "is an address, but {} takes only a local path",
         taker);
}

void refuse_address_or_pattern(const std::filesystem::path& path) {
  require_local_path(path, "this input");
  std::error_code error;
  if (path.native().find_first_of("*?") == std::string::npos || exists(path, error)) return;
  refuse(path,
         "does not exist, and * and ? are not expanded; name the folder, or give --data a list in "
         "braces, such as train-{000..146}");
}

}  // namespace millrace::detail
