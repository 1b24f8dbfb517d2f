#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/detail/write_guard.hpp>
#include <millrace/base/error.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

IsOurs starting_with(std::string_view mark) {
  return [mark = std::string(mark)](std::string_view start) { return start.starts_with(mark); };
}

std::string read_start(const fs::path& file, std::size_t most) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (!status_known(status)) throw_file_error(file.string() + ": cannot be read", error.value());
  if (!is_regular_file(status)) return "";
  const OpenFile opened(file);
  std::string start(std::min<std::size_t>(opened.size(), most), '\0');
  opened.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

bool may_replace(const fs::path& file, const IsOurs& is_ours) {
  std::error_code error;  // `read_start` meets it again
  const fs::file_status status = symlink_status(file, error);
  if (exists(status) && !is_regular_file(status)) return false;
  const std::string start = read_start(file);
  return start.empty() || is_ours(start);
}

void check_replaceable(const fs::path& file, const IsOurs& is_ours, const std::string& what,
                       const std::string& cure) {
  if (may_replace(file, is_ours)) return;
  throw InputError(fmt::format(
      "{} is {}; {}", file.string(),
      is_symlink(file) ? "a symbolic link, which Millrace never replaces" : "not " + what, cure));
}

std::shared_ptr<void> claim_output(const fs::path& file, const IsOurs& is_ours,
                                   const std::string& what, const std::string& option) {
  const auto check = [=](const fs::path& /*absolute*/) {
    check_replaceable(file, is_ours, what, "name another file with " + option);
  };
  check(file);
  return guard_writes(file, check);
}

}  // namespace millrace::detail
