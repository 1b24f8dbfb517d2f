#include <fmt/format.h>

#include <millrace/datasets/formats/npy.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/io/text.hpp>
#include <millrace/datasets/text/npy_header.hpp>

namespace millrace::detail {

NpyIds find_npy_ids(std::string_view head, std::int64_t size, const std::filesystem::path& file) {
  const NpyArray array = parse_npy(head, file.string(), size - std::ssize(head));
  const std::string& type = array.type;
  if (!is_one_of(type, {"|u1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8"})) {
    refuse(file, fmt::format("is a NumPy array of type {}; save token ids as little-endian "
                             "integers, such as uint16",
                             excerpt(type)));
  }
  if (array.shape.size() != 1 && (array.shape.size() != 2 || array.fortran_order)) {
    std::vector<std::string> sizes;
    sizes.reserve(array.shape.size());
    for (const std::int64_t extent : array.shape) sizes.push_back(std::to_string(extent));
    refuse(file, fmt::format("is a NumPy array of shape ({}){}; save token ids as one sequence, or "
                             "as rows in C order",
                             some_of(sizes), array.fortran_order ? " in Fortran order" : ""));
  }
  return {array.bytes.data() - head.data(), static_cast<std::uint16_t>(type[2] - '0')};
}

}  // namespace millrace::detail
