#include <string>
#include <system_error>

#include <millrace/base/detail/write_guard.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/text/cache_entries.hpp>
#include <millrace/datasets/text/user_file.hpp>

namespace millrace::detail {

void write_user_file(const std::filesystem::path& file,
                     const std::function<void(PartialFile&)>& write) {
  std::error_code ignored;
  const auto status = std::filesystem::status(file, ignored);
  if (exists(status) && !is_regular_file(status)) {
    refuse(file, "is a folder or a device; name the file to write");
  }
  std::filesystem::create_directories(file.parent_path(), ignored);
  remove_leftovers(absolute(file, ignored).parent_path());
  try {
    PartialFile partial(file);
    write(partial);
    ask_guards(file);
    partial.publish();
  } catch (const DownloadError& error) {
    // The cure in its message is that for the cache.
    const std::string message = error.what();
    throw InputError(message.substr(0, message.rfind(';')) + "; name a writable place with room");
  }
}

}  // namespace millrace::detail
