#include "datasets/archive_writer.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <catch2/catch_test_macros.hpp>

namespace millrace::testing {

std::string archive_of(const Members& members, const std::string& format, const std::string& filter,
                       const std::string& options) {
  std::string bytes;
  archive* out = archive_write_new();
  REQUIRE(archive_write_set_format_by_name(out, format.c_str()) == ARCHIVE_OK);
  if (!filter.empty()) REQUIRE(archive_write_add_filter_by_name(out, filter.c_str()) == ARCHIVE_OK);
  REQUIRE(archive_write_set_options(out, options.c_str()) == ARCHIVE_OK);
  archive_write_set_bytes_in_last_block(out, 1);
  const auto append = [](archive*, void* text, const void* data, std::size_t size) -> la_ssize_t {
    static_cast<std::string*>(text)->append(static_cast<const char*>(data), size);
    return static_cast<la_ssize_t>(size);
  };
  REQUIRE(archive_write_open(out, &bytes, nullptr, append, nullptr) == ARCHIVE_OK);
  for (const auto& [name, content] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_mode(entry, (name.ends_with('/') ? AE_IFDIR : AE_IFREG) | 0755U);
    if (content.starts_with("-> ")) {
      archive_entry_set_filetype(entry, AE_IFLNK);
      archive_entry_set_symlink(entry, &content[3]);
    } else if (content.starts_with("=> ")) {
      archive_entry_set_hardlink(entry, &content[3]);
    } else {
      archive_entry_set_size(entry, std::ssize(content));
    }
    if (archive_write_header(out, entry) < ARCHIVE_WARN) FAIL(archive_error_string(out));
    archive_write_data(out, content.data(), archive_entry_size(entry));
    archive_entry_free(entry);
  }
  REQUIRE(archive_write_free(out) == ARCHIVE_OK);
  return bytes;
}

}  // namespace millrace::testing
