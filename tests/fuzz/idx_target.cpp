// IDX files of images or labels. Each is read as it is and gzipped, which must give the same.

#include <optional>

#include <zlib.h>

#include <millrace/datasets/formats/idx.hpp>

#include "fuzz/target.hpp"

namespace millrace::fuzz {
namespace {

/// A member of one block that is stored as it is.
std::string gzip_member(std::string_view bytes) {
  const auto checksum = crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return little_endian(0x088b1f, 8) + little_endian(0x010300, 3) + little_endian(bytes.size(), 2) +
         little_endian(~bytes.size(), 2) + std::string(bytes) + little_endian(checksum, 4) +
         little_endian(bytes.size(), 4);
}

std::optional<std::string> elements_in(std::string_view bytes, bool are_labels) {
  std::optional<std::string> elements;
  takes([&] {
    detail::InputFile file(as_file("input.idx", bytes));
    if (are_labels) {
      const auto classes = detail::read_idx_labels(std::move(file));
      elements.emplace(classes.begin(), classes.end());
    } else {
      const auto all = detail::read_idx_images(std::move(file));
      expect(std::ssize(all.pixels) == all.count * all.height * all.width * all.channels,
             "the pixels fit the sizes");
      elements = detail::as_text(all.pixels);
    }
  });
  return elements;
}

bool parse_idx(unsigned mode, std::string_view bytes) {
  const bool are_labels = mode % 2 == 1;
  const auto elements = elements_in(bytes, are_labels);
  expect(!elements || !elements->empty(), "a file has an item");
  if (!detail::is_idx(bytes) || bytes.size() > 0xffff) return elements.has_value();
  expect(!elements || bytes[2] != 8 || bytes.ends_with(*elements), "the elements are the file's");
  const std::size_t cut = mode / 2 % bytes.size();
  const std::string first = cut > 0 ? gzip_member(bytes.substr(0, cut)) : "";
  expect(elements_in(first + gzip_member(bytes.substr(cut)), are_labels) == elements,
         "gzip changes nothing");
  return elements.has_value();
}

std::string idx_seed(char type, const std::vector<int>& sizes, const std::string& elements) {
  std::string bytes{0, 0, type, static_cast<char>(sizes.size())};
  for (const int size : sizes) bytes += little_endian(__builtin_bswap32(size), 4);
  return bytes + elements;
}

Inputs idx_seeds() {
  return {with_mode(0, idx_seed(8, {2, 2, 3}, "abcdefghijkl")),
          with_mode(10, idx_seed(8, {1, 16, 16, 3}, std::string(768, 'x'))),
          with_mode(0, gzip_member(idx_seed(8, {1, 1, 2}, "ab"))),
          with_mode(1, idx_seed(8, {3}, "\1\2\3")),
          with_mode(1, idx_seed(12, {2}, little_endian(0x0100000007000000, 8))),
          with_mode(1, idx_seed(12, {1, 8}, std::string(32, 0)))};
}

}  // namespace

const Target idx{"idx", parse_idx, idx_seeds};

}  // namespace millrace::fuzz
