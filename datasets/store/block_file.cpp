#include <algorithm>
#include <cstring>
#include <utility>

#include <libdeflate.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/store/block_file.hpp>

namespace millrace::detail {
namespace {

constexpr std::int64_t block_page = 4096;
constexpr std::int64_t page_crc_bytes = sizeof(std::uint32_t);
constexpr std::int64_t page_content = block_page - page_crc_bytes;
constexpr std::int64_t pages_at_once = 64;
/// Fewer, as dozens of threads each have such a buffer.
constexpr std::int64_t pages_in_a_write = 16;

std::uint32_t page_crc(std::uint32_t seed, std::int64_t number,
                       std::span<const std::byte> content) {
  return libdeflate_crc32(libdeflate_crc32(seed, &number, sizeof number), content.data(),
                          content.size());
}

}  // namespace

BlockName::BlockName(std::string_view key)
    : file(short_digest(key)), seed(libdeflate_crc32(0, key.data(), key.size())) {}

std::int64_t block_file_bytes(std::int64_t content_bytes) {
  return content_bytes + ((content_bytes + page_content - 1) / page_content * page_crc_bytes);
}

PageWriter::PageWriter(const BlockName& name, Output output)
    : seed_(name.seed), output_(std::move(output)) {
  pages_.reserve(pages_in_a_write * block_page);
}

void PageWriter::append(std::span<const std::byte> content) {
  while (!content.empty()) {
    const auto count =
        std::min(std::ssize(content), page_content - (std::ssize(pages_) % block_page));
    pages_.insert(pages_.end(), content.begin(), content.begin() + count);
    content = content.subspan(count);
    if (pages_.size() % block_page == page_content) end_page();
    if (pages_.size() == pages_in_a_write * block_page) finish();
  }
}

void PageWriter::end_page() {
  const std::uint32_t crc =
      page_crc(seed_, page_number_++, std::span(pages_).last(pages_.size() % block_page));
  pages_.resize(pages_.size() + sizeof crc);
  std::memcpy(&pages_[pages_.size() - sizeof crc], &crc, sizeof crc);
}

void PageWriter::finish() {
  if (pages_.size() % block_page != 0) end_page();
  output_(pages_);
  pages_.clear();
}

bool read_pages(int descriptor, const BlockName& name, std::int64_t offset,
                std::span<std::byte> into) {
  thread_local std::vector<std::byte> buffer(pages_at_once * block_page);
  std::int64_t number = offset / page_content;
  std::int64_t skipped = offset % page_content;
  while (!into.empty()) {
    const auto pages =
        std::min(((skipped + std::ssize(into) - 1) / page_content) + 1, pages_at_once);
    const std::int64_t got =
        read_at(descriptor, std::span(buffer).first(pages * block_page), number * block_page);
    for (std::int64_t at = 0; at < pages * block_page; at += block_page, ++number, skipped = 0) {
      const std::int64_t size = std::min(got - at, block_page) - page_crc_bytes;
      const std::int64_t count = std::min(std::ssize(into), page_content - skipped);
      if (size < skipped + count) return false;
      const std::uint32_t crc = page_crc(name.seed, number, std::span(buffer).subspan(at, size));
      if (std::memcmp(&crc, &buffer[at + size], sizeof crc) != 0) return false;
      std::memcpy(into.data(), &buffer[at + skipped], count);
      into = into.subspan(count);
    }
  }
  return true;
}

}  // namespace millrace::detail
