#include <algorithm>
#include <array>
#include <clocale>
#include <exception>
#include <memory>
#include <vector>

#include <archive.h>
#include <archive_entry.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/size_text.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/shards/tar_reader.hpp>

namespace millrace::detail {
namespace {

/// libarchive converts a pax name to the thread's character set, but leaves its bytes in this one.
class ScopedCLocale {
 public:
  ScopedCLocale() = default;
  ScopedCLocale(const ScopedCLocale&) = delete;
  ScopedCLocale& operator=(const ScopedCLocale&) = delete;
  ~ScopedCLocale() {
    uselocale(before_);
    if (plain_ != nullptr) freelocale(plain_);
  }

 private:
  locale_t plain_ = newlocale(LC_ALL_MASK, "C", nullptr);
  locale_t before_ = uselocale(plain_);
};

/// libarchive gets one record at a time, so that it never reads ahead into a member's content.
class TarWalk {
 public:
  TarWalk(ShardStream& stream, const TarRange& range)
      : stream_(stream),
        range_(range),
        at_(range.start),
        archive_(archive_read_new(), archive_read_free) {
    archive_read_support_format_tar(archive_.get());
    const auto skip = [](archive*, void* self, la_int64_t count) {
      auto& walk = *static_cast<TarWalk*>(self);
      walk.at_ += std::min<std::int64_t>(count, walk.range_.end - walk.at_);
      return count;
    };
    if (archive_read_open2(archive_.get(), this, nullptr, supply, skip, nullptr) != ARCHIVE_OK) {
      refuse_start();
    }
  }

  bool next(TarEntry& member) {
    for (archive_entry* entry = nullptr;;) {
      const int status = archive_read_next_header(archive_.get(), &entry);
      if (status == ARCHIVE_EOF) return false;
      if (status != ARCHIVE_OK && status != ARCHIVE_WARN) fail();
      if (describe(entry, member)) return true;
    }
  }

  /// Zeros in the middle of a file look like the end marker, so the rest must be mere padding.
  std::int64_t finish() {
    constexpr std::int64_t most_padding = 4 << 20;
    if (!is_blank_record_) fail();
    const std::int64_t marker_end = at_;
    std::vector<std::byte> rest(16 << 10);
    while (const std::size_t got = read_on(rest)) {
      if (as_text(std::span(rest).first(got)).find_first_not_of('\0') != std::string_view::npos) {
        refuse(range_.name,
               "has more data after its end marker at byte {}; download or copy it again, or, if "
               "tars were joined with cat, name the parts",
               marker_end - range_.start);
      }
      if (at_ - marker_end > most_padding) {
        refuse(range_.name,
               "ends in over {} of zeros, as an unfinished download does; download it again",
               readable_size(most_padding));
      }
    }
    return at_;
  }

 private:
  std::size_t read_on(std::span<std::byte> into) {
    const std::size_t got =
        stream_.read(at_, into.first(std::min(std::ssize(into), range_.end - at_)));
    at_ += static_cast<std::int64_t>(got);
    return got;
  }

  static la_ssize_t supply(archive* /*reader*/, void* context, const void** block) {
    auto& self = *static_cast<TarWalk*>(context);
    try {
      const std::size_t got = self.read_on(self.record_);
      if (self.head_.empty()) self.head_ = as_text(std::span(self.record_).first(got));
      self.has_run_out_ = got < self.record_.size();
      if (self.has_run_out_) return 0;
      self.is_blank_record_ = self.record_ == decltype(record_){};
      *block = self.record_.data();
      return tar_header_bytes;
    } catch (...) {
      self.failure_ = std::current_exception();
      return -1;
    }
  }

  /// Returns false for devices, pipes and the top folder.
  bool describe(archive_entry* entry, TarEntry& member) {
    using enum MemberPlace::Kind;
    const char* stored = archive_entry_pathname(entry);
    const char* same_as = archive_entry_hardlink(entry);
    const auto type = archive_entry_filetype(entry);
    const std::int64_t size = archive_entry_size(entry);
    const std::int64_t offset = range_.start + archive_filter_bytes(archive_.get(), 0);
    member.name = member_path(stored != nullptr ? stored : "");
    member.same_as = member_path(same_as != nullptr ? same_as : "");
    member.place = {.offset = offset, .stored_bytes = size, .bytes = size};
    member.is_named_in_header = name_in_tar_header(as_text(record_)) == member.name;
    last_name_ = member.name;
    if (same_as != nullptr || type == AE_IFLNK) {
      member.place.kind = link;
    } else if (type == AE_IFDIR) {
      member.place.kind = folder;
    } else if (type != AE_IFREG) {
      return false;
    } else if (archive_entry_sparse_count(entry) > 0 || offset != at_) {
      member.place.kind = sparse;
    } else if (size < 0 || size > range_.end - offset) {
      has_run_out_ = true;
      fail();
    }
    return !member.name.empty();
  }

  [[noreturn]] void refuse_start() const {
    if (failure_) std::rethrow_exception(failure_);
    if (head_.empty()) {
      refuse(range_.name, "has no bytes, so it is cut off; download or copy it again");
    }
    if (head_.starts_with("\x89HDF")) {
      refuse(range_.name,
             "is an HDF5 file, such as a pack, and those are read only from a disk, and not in a "
             "list; name a local copy with --data");
    }
    const std::string_view kind = kind_of_file(head_);
    if (kind == "a tar archive") fail();
    refuse(range_.name, "is {}{}not a tar archive; download or copy it again, or remove it", kind,
           kind.empty() ? "" : ", ");
  }

  [[noreturn]] void fail() const {
    if (failure_) std::rethrow_exception(failure_);
    const std::string where = last_name_.empty() ? "" : " at or after " + last_name_;
    if (has_run_out_) {
      refuse(range_.name, "is cut off{}: it has no end marker; download or copy it again", where);
    }
    const char* cause = archive_error_string(archive_.get());
    refuse(range_.name, "is damaged{} ({}); download or copy it again", where,
           cause != nullptr ? cause : "no cause is known");
  }

  ScopedCLocale locale_;
  ShardStream& stream_;
  const TarRange& range_;
  std::int64_t at_;
  std::array<std::byte, tar_header_bytes> record_{};
  std::string head_, last_name_;
  bool is_blank_record_ = false;
  bool has_run_out_ = false;
  std::exception_ptr failure_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace

std::int64_t read_tar(ShardStream& stream, const TarRange& range,
                      const std::function<void(TarEntry&)>& visit) {
  TarWalk walk(stream, range);
  for (TarEntry entry; walk.next(entry);) visit(entry);
  return walk.finish();
}

std::string name_in_tar_header(std::string_view header) {
  constexpr std::size_t name_bytes = 100;
  return member_path(header.substr(0, std::min(header.find('\0'), name_bytes)));
}

}  // namespace millrace::detail
