#pragma once

// A block on disk is a row of 4 KiB pages, of which the last may be shorter. Each ends in a CRC-32
// of the block's key, the page's number and its content, and every read checks those that it
// touches. So nothing needs to be synced, and no damage to the file reaches a sample.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

struct BlockName {
  explicit BlockName(std::string_view key);

  std::string file;
  std::uint32_t seed;
};

/// The size of the file that holds so much content.
std::int64_t block_file_bytes(std::int64_t content_bytes);

/// Turns content into pages, and hands them on many at a time.
class PageWriter {
 public:
  using Output = std::function<void(std::span<const std::byte>)>;

  PageWriter(const BlockName& name, Output output);

  void append(std::span<const std::byte> content);
  void finish();

 private:
  void end_page();

  std::uint32_t seed_;
  Output output_;
  std::vector<std::byte> pages_;
  std::int64_t page_number_ = 0;
};

/// False if the file is damaged or too short, or cannot be read.
bool read_pages(int descriptor, const BlockName& name, std::int64_t offset,
                std::span<std::byte> into);

}  // namespace millrace::detail
