#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include <archive.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <unistd.h>
#include <zlib.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/input_file.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t input_head_bytes = 512;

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

}  // namespace

class InputFile::Unpacker {
 public:
  /// `head` has been read from `file` already.
  Unpacker(const Compression& compression, std::string head, gzFile file, fs::path path)
      : name_(compression.name),
        path_(std::move(path)),
        file_(file),
        block_(std::move(head)),
        archive_(archive_read_new(), archive_read_free) {
    compression.enable(archive_.get());
    archive_read_support_format_raw(archive_.get());
    archive_read_support_format_empty(archive_.get());
    if (archive_read_open(archive_.get(), this, nullptr, supply, nullptr) != ARCHIVE_OK) fail();
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    at_end_ = status == ARCHIVE_EOF;
    if (status < ARCHIVE_OK) fail();
  }

  std::size_t read(char* into, std::size_t count) {
    std::size_t filled = 0;
    while (filled < count && !at_end_) {
      const la_ssize_t got = archive_read_data(archive_.get(), into + filled, count - filled);
      if (got < 0) fail();
      filled += got;
      at_end_ = got == 0;
    }
    return filled;
  }

 private:
  static la_ssize_t supply(archive* reader, void* context, const void** block) {
    auto& self = *static_cast<Unpacker*>(context);
    if (std::exchange(self.gave_head_, true)) {
      self.block_.resize(std::size_t{1} << 16U);
      const int got = gzread(self.file_, self.block_.data(), self.block_.size());
      if (got < 0) {
        archive_set_error(reader, errno, "it cannot be read");
        return -1;
      }
      self.block_.resize(got);
    }
    *block = self.block_.data();
    return std::ssize(self.block_);
  }

  [[noreturn]] void fail() const {
    const char* cause = archive_error_string(archive_.get());
    refuse(path_,
           "the {} data is damaged or cut off ({}); download or copy the file again, or unpack it "
           "first",
           name_, cause != nullptr ? cause : "no cause is known");
  }

  const char* name_;
  fs::path path_;
  gzFile file_;
  std::string block_;
  bool gave_head_ = false;
  bool at_end_ = false;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

bool is_compressed(std::string_view head) {
  return compression_of(head) != nullptr;
}

void refuse_to_open(const fs::path& file, int cause) {
  try {
    throw_file_error(file.string() + ": cannot be opened", cause);
  } catch (const InputError& error) {
    throw InputError(std::string(error.what()) + "; check the path and its permissions");
  }
}

InputFile::InputFile(fs::path path) : path_(std::move(path)), file_(nullptr, gzclose) {
  std::error_code error;
  if (fs::is_directory(path_, error)) refuse(path_, "is a folder; name a file in it");
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) refuse_to_open(path_, errno);
  file_.reset(gzdopen(descriptor_, "rb"));
  if (!file_) {
    close(descriptor_);
    refuse_to_open(path_, ENOMEM);
  }
  state_ = FileState::of(descriptor_, path_);
  head_.resize(input_head_bytes);
  head_.resize(read(head_.data(), head_.size()));
  gzipped_ = gzdirect(file_.get()) == 0;
  if (const Compression* compression = compression_of(head_); compression != nullptr && !gzipped_) {
    unpacker_ = std::make_unique<Unpacker>(*compression, head_, file_.get(), path_);
    head_.resize(input_head_bytes);
    head_.resize(read(head_.data(), head_.size()));
  }
}

InputFile::InputFile(InputFile&& other) noexcept = default;
InputFile::~InputFile() = default;

void InputFile::check_unchanged() const {
  if (FileState::of(descriptor_, path_).shows_no_write_since(state_)) return;
  refuse(path_, "changed while it was being read; try again once nothing writes to it");
}

std::size_t InputFile::read(void* into, std::size_t count) {
  const std::size_t got = unpacker_ ? unpacker_->read(static_cast<char*>(into), count)
                                    : read_gzip_or_plain(into, count);
  if (got < count) check_unchanged();
  return got;
}

std::size_t InputFile::read_gzip_or_plain(void* into, std::size_t count) {
  const std::size_t got = gzfread(into, 1, count, file_.get());
  const int cause = errno;
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw_file_error(path_.string() + ": cannot be read", cause);
  if (status != Z_OK) {
    check_unchanged();
    refuse(path_, "the gzip data {} byte {}; download or copy the file again",
           status == Z_BUF_ERROR ? "ends early, at" : "is damaged before", gzoffset(file_.get()));
  }
  return got;
}

Bytes InputFile::unpack_at_once(std::size_t size) const {
  // Deflate packs at most 1032 to 1, and a gzip member ends with its unpacked size.
  constexpr int best_ratio = 1032;
  if (!gzipped_ || state_.size < 4 || std::cmp_greater(size / best_ratio, state_.size)) return {};
  std::ifstream in(path_, std::ios::binary);
  std::string trailer(4, '\0');
  in.seekg(state_.size - 4).read(trailer.data(), 4);
  if (number_at(trailer, 0, 4, ByteOrder::little) != size) return {};

  std::string packed(state_.size, '\0');
  in.seekg(0).read(packed.data(), state_.size);
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> unpacker(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!in || !unpacker) return {};
  Bytes content(size);
  std::size_t used = 0;
  const auto result = libdeflate_gzip_decompress_ex(unpacker.get(), packed.data(), packed.size(),
                                                    content.data(), size, &used, nullptr);
  if (result != LIBDEFLATE_SUCCESS || used != packed.size()) return {};
  return content;
}

Bytes InputFile::read_up_to(std::size_t limit) {
  // libdeflate is the faster; zlib streams, joins members and says where the damage is.
  if (Bytes content = unpack_at_once(limit); !content.empty()) return content;

  Bytes content(head_.begin(), head_.end());
  std::size_t filled = content.size();
  std::size_t room = std::max<std::int64_t>(state_.size + 1, 1 << 16);
  for (; filled == content.size() && filled <= limit; room *= 2) {
    content.resize(std::min(room, limit + 1));
    filled += read(&content[filled], content.size() - filled);
  }
  content.resize(std::min(filled, limit + 1));
  return content;
}

Bytes InputFile::read_all(int mebibytes) {
  const std::size_t limit = static_cast<std::size_t>(mebibytes) << 20U;
  if (std::cmp_less_equal(state_.size, limit)) {
    if (Bytes content = read_up_to(limit); content.size() <= limit) return content;
  }
  refuse(path_, "is larger than the limit of {} MiB; use a smaller file", mebibytes);
}

}  // namespace millrace::detail
