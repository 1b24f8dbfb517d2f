#include <algorithm>
#include <cmath>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/formats/digit_set.hpp>
#include <millrace/datasets/images/exif.hpp>

namespace millrace::detail {
namespace {

bool is_byte_value(float value) {
  return value >= 0 && value <= 255 && value == static_cast<float>(static_cast<int>(value));
}

}  // namespace

std::optional<int> square_side(std::size_t pixels) {
  const auto side = static_cast<std::size_t>(std::lround(std::sqrt(pixels)));
  if (side < 2 || side * side != pixels) return std::nullopt;
  return static_cast<int>(side);
}

void set_pixels(IdxImages& images, std::span<const float> values, const std::string& place) {
  const bool is_unit =
      std::ranges::all_of(values, [](float value) { return value >= 0 && value <= 1; });
  images.pixels.resize(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!is_unit && !is_byte_value(values[i])) {
      refuse(place,
             "image {} has the value {}; save the pixels as whole numbers from 0 to 255, or all "
             "from 0 to 1",
             (i / (values.size() / images.count)) + 1, values[i]);
    }
    images.pixels[i] =
        static_cast<std::uint8_t>(is_unit ? std::lround(values[i] * 255) : values[i]);
  }
}

std::vector<std::int32_t> to_labels(std::span<const float> values, const std::string& place) {
  if (const auto wrong = std::ranges::find_if_not(values, is_byte_value); wrong != values.end()) {
    refuse(place, "image {} has the label {}; number the classes from 0 to at most 255",
           wrong - values.begin() + 1, *wrong);
  }
  return {values.begin(), values.end()};
}

bool turn_emnist_upright(IdxImages& images, const std::filesystem::path& file) {
  if (!name_has_word(file.filename().string(), {"emnist"})) return false;
  constexpr int transposed = 5;  // as EXIF numbers it
  const std::ptrdiff_t bytes = std::ptrdiff_t{images.height} * images.width * images.channels;
  for (auto first = images.pixels.begin(); first != images.pixels.end(); first += bytes) {
    Image stored{images.height, images.width, images.channels, {first, first + bytes}};
    std::ranges::copy(upright(std::move(stored), transposed).pixels, first);
  }
  std::swap(images.height, images.width);
  return true;
}

}  // namespace millrace::detail
