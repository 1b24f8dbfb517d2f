#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/formats/digit_set.hpp>
#include <millrace/datasets/formats/npy.hpp>
#include <millrace/datasets/io/archive.hpp>

namespace millrace::detail {
namespace {

/// Where an array stands among the training images and labels, then the test images and labels.
std::optional<int> role_of_array(const std::string& name) {
  const bool is_test = name_has_word(name, {"test"});
  const bool is_labels = name_has_word(name, {"y", "labels", "label", "targets", "target"});
  const bool is_images = name_has_word(name, {"x", "images", "imgs", "data"});
  if (is_labels == is_images || name_has_word(name, {"val", "valid", "validation"})) {
    return std::nullopt;
  }
  return (is_test ? 2 : 0) + (is_labels ? 1 : 0);
}

struct NpzArray {
  std::string place;
  std::vector<std::int64_t> shape;
  std::vector<float> values;
};

template <class Element>
void convert_elements(std::string_view bytes, bool is_swapped, std::vector<float>& values) {
  for (float& value : values) {
    std::array<char, sizeof(Element)> element{};
    bytes.copy(element.data(), element.size());
    if (is_swapped) std::ranges::reverse(element);
    value = static_cast<float>(std::bit_cast<Element>(element));
    bytes.remove_prefix(element.size());
  }
}

/// From the order in which the first axis runs fastest.
std::vector<float> in_row_order(const NpzArray& array) {
  std::vector<std::size_t> sources{0};
  std::size_t stride = array.shape[0];
  for (const std::int64_t size : std::span(array.shape).subspan(1)) {
    std::vector<std::size_t> finer;
    for (const std::size_t source : sources) {
      for (std::int64_t i = 0; i < size; ++i) finer.push_back(source + (i * stride));
    }
    sources = std::move(finer);
    stride *= size;
  }
  std::vector<float> values;
  values.reserve(array.values.size());
  for (std::int64_t row = 0; row < array.shape[0]; ++row) {
    for (const std::size_t source : sources) values.push_back(array.values[row + source]);
  }
  return values;
}

NpzArray read_npz_array(const Bytes& bytes, const std::string& place) {
  using Convert = decltype(&convert_elements<float>);
  static const std::map<std::string, Convert> converters{
      {"b1", convert_elements<std::uint8_t>}, {"u1", convert_elements<std::uint8_t>},
      {"i1", convert_elements<std::int8_t>},  {"u2", convert_elements<std::uint16_t>},
      {"i2", convert_elements<std::int16_t>}, {"u4", convert_elements<std::uint32_t>},
      {"i4", convert_elements<std::int32_t>}, {"u8", convert_elements<std::uint64_t>},
      {"i8", convert_elements<std::int64_t>}, {"f4", convert_elements<float>},
      {"f8", convert_elements<double>}};
  const NpyArray stored = parse_npy(as_text(bytes), place);
  const auto converter = converters.find(stored.type.substr(1));
  if (converter == converters.end()) {
    refuse(place, "has the type {}; save it as uint8", excerpt(stored.type));
  }
  if (stored.shape.empty() || stored.bytes.empty()) refuse(place, "is empty; save it again");

  NpzArray array{place, stored.shape,
                 std::vector<float>(stored.bytes.size() / (stored.type[2] - '0'))};
  converter->second(stored.bytes, stored.type[0] == '>', array.values);
  if (stored.fortran_order) array.values = in_row_order(array);
  return array;
}

IdxImages images_in(const NpzArray& array) {
  std::vector<std::int64_t> sides(array.shape.begin() + 1, array.shape.end());
  std::erase(sides, 1);
  if (const auto side = sides.size() == 1 ? square_side(sides[0]) : std::nullopt) {
    sides = {*side, *side};
  }
  if (sides.size() != 2) {
    refuse(array.place, "is not an array of grey images; save it as (count, height, width)");
  }
  IdxImages images{.count = array.shape[0],
                   .height = static_cast<int>(sides[0]),
                   .width = static_cast<int>(sides[1])};
  set_pixels(images, array.values, array.place);
  return images;
}

/// A number for each image, or a one-hot row.
std::vector<std::int32_t> labels_in(const NpzArray& array, std::int64_t images) {
  if (array.shape[0] != images) {
    refuse(array.place, "holds {} labels for {} images; save one for each", array.shape[0], images);
  }
  const std::int64_t width = std::ssize(array.values) / images;
  if (width == 1) return to_labels(array.values, array.place);
  std::vector<float> hot;
  for (auto row = array.values.begin(); row != array.values.end(); row += width) {
    hot.push_back(static_cast<float>(std::find(row, row + width, 1) - row));
    if (hot.back() == width || std::count(row, row + width, 0) != width - 1) {
      refuse(array.place, "row {} is not one-hot; save one class number for each image",
             hot.size());
    }
  }
  return to_labels(hot, array.place);
}

}  // namespace

DigitSet read_digit_arrays(const std::filesystem::path& file, Split split) {
  Archive archive(file);
  if (!archive.is_archive()) refuse(file, "is a damaged zip archive; download or copy it again");
  const int first = split == Split::train ? 0 : 2;
  DigitSet set;
  std::vector<std::string> names;
  std::array<std::optional<NpzArray>, 2> arrays;
  while (const auto entry = archive.next()) {
    if (!entry->ends_with(".npy")) {
      refuse(file, "is an archive, and not of NumPy's arrays; unpack it first");
    }
    const std::string name = entry->substr(0, entry->size() - 4);
    names.push_back(excerpt(name));
    const std::optional<int> role = role_of_array(name);
    if (!role && split == Split::train) {
      set.left_out.push_back(
          {"array " + names.back(), 1, "it is no training or test array by its name"});
    }
    if (!role || *role / 2 != first / 2) continue;
    auto& array = arrays.at(*role - first);
    if (array) refuse(file, "has a second array like {}; save one of each", names.back());
    array =
        read_npz_array(archive.read(), fmt::format("{}, array {}", file.string(), names.back()));
  }
  if (!arrays[0]) {
    if (split == Split::test && !arrays[1]) return set;
    refuse(file,
           "holds the arrays {}; save them as x_train and y_train, and any test set as x_test and "
           "y_test",
           some_of(names));
  }
  set.images = images_in(*arrays[0]);
  if (arrays[1]) set.labels = labels_in(*arrays[1], set.images.count);
  return set;
}

}  // namespace millrace::detail
