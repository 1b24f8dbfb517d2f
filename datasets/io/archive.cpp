#include <algorithm>

#include <archive.h>
#include <archive_entry.h>

#include <millrace/datasets/io/archive.hpp>

namespace millrace::detail {
namespace {

constexpr std::size_t block_bytes = 1U << 18U;
constexpr std::int64_t max_unpacked_bytes = std::int64_t{2} << 30U;

}  // namespace

Archive::Archive(const std::filesystem::path& file)
    : input_(file), archive_(archive_read_new(), archive_read_free) {
  for (const auto support : {archive_read_support_format_tar, archive_read_support_format_zip,
                             archive_read_support_format_7zip, archive_read_support_filter_bzip2,
                             archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
    support(archive_.get());
  }
  const int status = input_.gzipped()
                         ? open_gzipped()
                         : archive_read_open_filename(archive_.get(), file.c_str(), block_bytes);
  if (input_error_) fail();
  is_archive_ = status >= ARCHIVE_WARN;
}

/// libarchive does not compare gzip's checksum, so `InputFile` unpacks that layer.
int Archive::open_gzipped() {
  const auto supply = [](archive*, void* context, const void** block) -> la_ssize_t {
    auto& self = *static_cast<Archive*>(context);
    try {
      if (self.block_.empty()) {
        self.block_.resize(block_bytes);
        *block = self.input_.head().data();
        return std::ssize(self.input_.head());
      }
      *block = self.block_.data();
      return static_cast<la_ssize_t>(self.input_.read(self.block_.data(), block_bytes));
    } catch (...) {
      self.input_error_ = std::current_exception();
      return -1;
    }
  };
  return archive_read_open(archive_.get(), this, nullptr, supply, nullptr);
}

void Archive::fail() const {
  if (input_error_) std::rethrow_exception(input_error_);
  const char* cause = archive_error_string(archive_.get());
  refuse(input_.path(), "is a damaged or cut-off archive ({}); download or copy it again",
         cause != nullptr ? cause : "no cause is known");
}

void Archive::check_size(std::int64_t more) {
  if (more < 0 || more > max_unpacked_bytes - unpacked_) {
    refuse(input_.path(), "holds more than the limit of 2 GiB for an archive; unpack it first");
  }
  unpacked_ += more;
}

std::optional<std::string> Archive::next() {
  archive_entry* entry = nullptr;
  for (int status = 0;
       (status = archive_read_next_header(archive_.get(), &entry)) != ARCHIVE_EOF;) {
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) fail();
    stated_size_ = archive_entry_size(entry);
    check_size(stated_size_);
    const char* name = archive_entry_pathname(entry);
    if (archive_entry_filetype(entry) == AE_IFREG && name != nullptr) return name;
  }
  // The checksum stands at the very end.
  while (input_.gzipped() && input_.read(block_.data(), block_bytes) > 0) check_size(block_bytes);
  return std::nullopt;
}

Bytes Archive::read() {
  Bytes content;
  content.reserve(stated_size_ + block_bytes);
  for (la_ssize_t got = 1; got > 0;) {
    const std::int64_t filled = std::ssize(content);
    content.resize(filled + block_bytes);
    got = archive_read_data(archive_.get(), &content[filled], block_bytes);
    if (got < 0) fail();
    content.resize(filled + got);
    check_size(std::clamp<std::int64_t>(filled + got - stated_size_, 0, got));
  }
  return content;
}

}  // namespace millrace::detail
