#include <algorithm>
#include <array>
#include <cerrno>
#include <exception>
#include <new>
#include <utility>

#include <archive.h>
#include <zlib.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/unpacker.hpp>

namespace millrace::detail {
namespace {

constexpr std::size_t packed_block_bytes = std::size_t{1} << 16U;

/// A compression that libarchive unpacks. gzip is left to zlib, which compares its checksum.
struct Compression {
  const char* name;
  std::size_t offset;
  std::string_view signature;
  int (*enable)(archive*);
};

const Compression* compression_of(std::string_view head) {
  static constexpr auto known = std::to_array<Compression>({
      {"bzip2", 4, "1AY&SY", archive_read_support_filter_bzip2},
      {"bzip2", 4, "\x17\x72\x45\x38\x50\x90", archive_read_support_filter_bzip2},  // of nothing
      {"xz", 0, "\xfd\x37zXZ", archive_read_support_filter_xz},
      {"zstd", 0, "\x28\xb5\x2f\xfd", archive_read_support_filter_zstd},
      {"zstd", 0, "\x50\x2a\x4d\x18", archive_read_support_filter_zstd},  // of pzstd
  });
  for (const Compression& each : known) {
    if (head.size() > each.offset && head.substr(each.offset).starts_with(each.signature)) {
      return &each;
    }
  }
  return nullptr;
}

class ArchiveUnpacker : public Unpacker {
 public:
  ArchiveUnpacker(const Compression& compression, std::string head, RawInput& input)
      : name_(compression.name),
        input_(input),
        block_(std::move(head)),
        archive_(archive_read_new(), archive_read_free) {
    compression.enable(archive_.get());
    archive_read_support_format_raw(archive_.get());
    archive_read_support_format_empty(archive_.get());
    if (archive_read_open(archive_.get(), this, nullptr, supply, nullptr) != ARCHIVE_OK) fail();
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    at_end_ = status == ARCHIVE_EOF;
    if (status < ARCHIVE_OK || fault_) fail();
  }

  std::size_t read(char* into, std::size_t count) override {
    std::size_t filled = 0;
    while (filled < count && !at_end_) {
      const la_ssize_t got = archive_read_data(archive_.get(), into + filled, count - filled);
      if (got < 0 || fault_) fail();
      filled += got;
      at_end_ = got == 0;
    }
    return filled;
  }

 private:
  static la_ssize_t supply(archive* /*reader*/, void* context, const void** block) {
    auto& self = *static_cast<ArchiveUnpacker*>(context);
    try {
      if (std::exchange(self.gave_head_, true)) {
        self.block_.resize(packed_block_bytes);
        self.block_.resize(self.input_.read(self.block_.data(), self.block_.size()));
      }
    } catch (...) {
      self.fault_ = std::current_exception();
    }
    *block = self.block_.data();
    return self.fault_ ? -1 : std::ssize(self.block_);
  }

  [[noreturn]] void fail() const {
    if (fault_) std::rethrow_exception(fault_);
    const char* cause = archive_error_string(archive_.get());
    refuse(input_.path(),
           "the {} data is damaged or cut off ({}); download or copy the file again, or unpack it "
           "first",
           name_, cause != nullptr ? cause : "no cause is known");
  }

  const char* name_;
  RawInput& input_;
  std::string block_;
  bool gave_head_ = false;
  bool at_end_ = false;
  /// What the input threw, which must not pass through libarchive.
  std::exception_ptr fault_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

class GzipUnpacker : public Unpacker {
 public:
  GzipUnpacker(std::string head, RawInput& input) : input_(input), block_(std::move(head)) {
    constexpr int gzip_only = 16;
    if (inflateInit2(&stream_, MAX_WBITS + gzip_only) != Z_OK) throw std::bad_alloc();
    offer_block();
  }
  GzipUnpacker(const GzipUnpacker&) = delete;
  GzipUnpacker& operator=(const GzipUnpacker&) = delete;
  ~GzipUnpacker() override { inflateEnd(&stream_); }

  std::size_t read(char* into, std::size_t count) override {
    std::size_t filled = 0;
    while (filled < count && !at_end_) {
      if (stream_.avail_in == 0) refill();
      const uInt room = std::min(count - filled, std::size_t{1} << 30U);
      stream_.next_out = reinterpret_cast<Bytef*>(into + filled);
      stream_.avail_out = room;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      filled += room - stream_.avail_out;
      if (status == Z_STREAM_END) {
        start_next_member();
      } else if (status != Z_OK) {
        fail(status);
      }
    }
    return filled;
  }

 private:
  std::string_view unread() const {
    return std::string_view(block_).substr(block_.size() - stream_.avail_in);
  }

  void offer_block() {
    stream_.next_in = reinterpret_cast<Bytef*>(block_.data());
    stream_.avail_in = block_.size();
  }

  void refill() {
    const std::size_t kept = stream_.avail_in;
    block_.erase(0, block_.size() - kept);
    block_.resize(packed_block_bytes);
    block_.resize(kept + input_.read(&block_[kept], block_.size() - kept));
    offer_block();
  }

  /// As in the gzip program, whatever else follows a member is padding.
  void start_next_member() {
    if (stream_.avail_in < 2) refill();
    at_end_ = !is_gzipped(unread());
    inflateReset(&stream_);
  }

  [[noreturn]] void fail(int status) const {
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    input_.check_unchanged();
    refuse(input_.path(), "the gzip data {} byte {}; download or copy the file again",
           status == Z_BUF_ERROR ? "ends early, at" : "is damaged before",
           input_.offset() - stream_.avail_in);
  }

  RawInput& input_;
  std::string block_;
  z_stream stream_{};
  bool at_end_ = false;
};

}  // namespace

std::unique_ptr<Unpacker> Unpacker::open(const std::string& head, RawInput& input) {
  if (is_gzipped(head)) return std::make_unique<GzipUnpacker>(head, input);
  const Compression* compression = compression_of(head);
  if (compression == nullptr) return nullptr;
  return std::make_unique<ArchiveUnpacker>(*compression, head, input);
}

bool is_gzipped(std::string_view head) {
  return head.starts_with("\x1f\x8b");
}

bool is_compressed(std::string_view head) {
  return compression_of(head) != nullptr;
}

}  // namespace millrace::detail
