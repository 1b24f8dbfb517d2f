#pragma once

// The forms other than IDX in which MNIST and its relatives come.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <millrace/datasets/formats/idx.hpp>
#include <millrace/datasets/mnist.hpp>

namespace millrace::detail {

/// One split. It has no images if the data lacks it, and no labels if it is unlabelled.
struct DigitSet {
  IdxImages images;
  std::vector<std::int32_t> labels;
  std::vector<LeftOut> left_out;
};

/// A CSV file with a square image in each row. Throws InputError.
DigitSet read_digit_table(const std::filesystem::path& file, const MnistOptions& options);

/// From the arrays of an `.npz` file. Throws InputError.
DigitSet read_digit_arrays(const std::filesystem::path& file, Split split);

/// The side of a square image of that many pixels; there is none under 2.
std::optional<int> square_side(std::size_t pixels);

/// Whole numbers up to 255 as they are, or numbers from 0 to 1 scaled to that. `images` has the
/// sizes. Both throw InputError, which starts with `place`.
void set_pixels(IdxImages& images, std::span<const float> values, const std::string& place);
std::vector<std::int32_t> to_labels(std::span<const float> values, const std::string& place);

/// Transposes the images if `file` is named as EMNIST's are, and returns whether it is.
bool turn_emnist_upright(IdxImages& images, const std::filesystem::path& file);

}  // namespace millrace::detail
