#include <algorithm>
#include <cstring>
#include <format>

#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/text.hpp>
#include <millrace/datasets/text/npy_header.hpp>

namespace millrace::detail {
namespace {

/// In the header, which is a Python dictionary: what follows `key` up to one of `ends`.
std::string_view npy_entry(std::string_view header, std::string_view key, std::string_view ends) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(
      std::min(header.find_first_not_of("'\": (", at + key.size()), header.size()));
  return header.substr(0, header.find_first_of(ends));
}

}  // namespace

NpyIds find_npy_ids(std::string_view content, const std::filesystem::path& file) {
  const auto require = [&](bool sound) {
    if (!sound) refuse(file, "is a NumPy array that is cut off or damaged; copy or save it again");
  };
  // The magic, two bytes of the version, the header's length, and the header.
  require(content.size() >= 12);
  const std::size_t length_bytes = content[6] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &content[8], length_bytes);
  content.remove_prefix(8 + length_bytes);
  require(length <= content.size());
  const std::string_view header = content.substr(0, length);
  content.remove_prefix(length);

  const std::string_view type = npy_entry(header, "descr", "'\"");
  if (!is_one_of(type, {"|u1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8"}) || type[1] == 'U') {
    refuse(file, std::format("is a NumPy array of type {}; save token ids as little-endian "
                             "integers, such as uint16",
                             excerpt(type)));
  }
  const auto id_bytes = static_cast<std::uint16_t>(type[2] - '0');

  const std::string_view shape = npy_entry(header, "shape", ")");
  std::uint64_t bytes = id_bytes;
  int dimensions = 0;
  for (std::size_t at = 0, end = 0; at < shape.size(); at = end + 1, ++dimensions) {
    end = std::min(shape.find(',', at), shape.size());
    const auto size = whole_number(trimmed(shape.substr(at, end - at)));
    require(size && !__builtin_mul_overflow(bytes, *size, &bytes));
  }
  const bool by_column = npy_entry(header, "fortran_order", ",}") == "True";
  if (dimensions != 1 && (dimensions != 2 || by_column)) {
    refuse(file, std::format("is a NumPy array of shape ({}){}; save token ids as one sequence, or "
                             "as rows in C order",
                             shape, by_column ? " in Fortran order" : ""));
  }
  require(bytes == content.size());
  return {content, id_bytes};
}

}  // namespace millrace::detail
