#include <algorithm>
#include <fstream>
#include <utility>

#include <libdeflate.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/input_file.hpp>

namespace millrace::detail {

InputFile::InputFile(std::filesystem::path path)
    : raw_(std::make_unique<RawInput>(std::move(path))) {
  start();
}

InputFile::InputFile(ObjectPtr object, std::size_t fetch_bytes)
    : raw_(std::make_unique<RawInput>(std::move(object), fetch_bytes)) {
  start();
}

void InputFile::start() {
  const auto read_head = [&] {
    head_.resize(512);
    head_.resize(read(head_.data(), head_.size()));
  };
  read_head();
  gzipped_ = is_gzipped(head_);
  unpacker_ = Unpacker::open(head_, *raw_);
  if (unpacker_) read_head();
}

std::size_t InputFile::read(void* into, std::size_t count) {
  char* bytes = static_cast<char*>(into);
  const std::size_t got = unpacker_ ? unpacker_->read(bytes, count) : raw_->read(bytes, count);
  if (got < count) raw_->check_unchanged();
  return got;
}

Bytes InputFile::unpack_at_once(std::size_t size) const {
  // Deflate packs at most 1032 to 1, and a gzip member ends with its unpacked size.
  constexpr int best_ratio = 1032;
  if (!gzipped_ || !raw_->is_file()) return {};
  if (raw_->size() < 4 || std::cmp_greater(size / best_ratio, raw_->size())) return {};
  std::ifstream in(path(), std::ios::binary);
  std::string trailer(4, '\0');
  in.seekg(raw_->size() - 4).read(trailer.data(), 4);
  if (number_at(trailer, 0, 4, ByteOrder::little) != size) return {};

  std::string packed(raw_->size(), '\0');
  in.seekg(0).read(packed.data(), raw_->size());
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
  std::size_t room = std::max<std::int64_t>(raw_->size() + 1, 1 << 16);
  for (; filled == content.size() && filled <= limit; room *= 2) {
    content.resize(std::min(room, limit + 1));
    filled += read(&content[filled], content.size() - filled);
  }
  content.resize(std::min(filled, limit + 1));
  return content;
}

Bytes InputFile::read_all(int mebibytes) {
  const std::size_t limit = static_cast<std::size_t>(mebibytes) << 20U;
  if (std::cmp_less_equal(raw_->size(), limit)) {
    if (Bytes content = read_up_to(limit); content.size() <= limit) return content;
  }
  refuse(path(), "is larger than the limit of {} MiB; use a smaller file", mebibytes);
}

}  // namespace millrace::detail
