#include <algorithm>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/formats/npy.hpp>
#include <millrace/datasets/io/bytes.hpp>

namespace millrace::detail {
namespace {

/// The header is a Python dictionary. This is the text from the first `open` after `key` to
/// `close`.
std::string_view header_value(std::string_view header, std::string_view key, char open,
                              char close) {
  const std::size_t first =
      header.find(open, std::min(header.find(key), header.size()) + key.size());
  if (first == std::string_view::npos) return {};
  return trimmed(header.substr(first + 1, header.find(close, first + 1) - first - 1));
}

}  // namespace

NpyArray parse_npy(std::string_view content, const std::string& place, std::int64_t unread) {
  const auto require = [&](bool sound) {
    if (!sound) refuse(place, "is a NumPy array that is cut off or damaged; copy or save it again");
  };
  require(content.starts_with(npy_magic) && content.size() >= 12);
  const std::size_t start = content[6] == 1 ? 10 : 12;
  const std::size_t length = number_at(content, 8, start - 8, ByteOrder::little);
  require(start + length <= content.size());
  const std::string_view header = content.substr(start, length);

  NpyArray array{.type = std::string(header_value(header, "'descr'", '\'', '\'')),
                 .fortran_order = header_value(header, "'fortran_order'", ':', ',') == "True",
                 .bytes = content.substr(start + length)};
  if (array.type.size() != 3 || std::string_view("biuf").find(array.type[1]) == std::string::npos) {
    refuse(place, "is a NumPy array of type {}; save it as numbers", excerpt(array.type));
  }
  std::int64_t bytes = array.type[2] - '0';
  for (std::string_view rest = header_value(header, "'shape'", '(', ')'); !rest.empty();) {
    const std::size_t comma = std::min(rest.find(','), rest.size());
    // Python 2 ends a long integer with L.
    const auto size = whole_number(trimmed(rest.substr(0, std::min(comma, rest.find('L')))));
    require(size && !__builtin_mul_overflow(bytes, *size, &bytes));
    array.shape.push_back(size.value_or(0));
    rest.remove_prefix(std::min(comma + 1, rest.size()));
  }
  require(bytes == std::ssize(array.bytes) + unread);
  return array;
}

}  // namespace millrace::detail
