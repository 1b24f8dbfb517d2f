#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

struct NamedColour {
  std::string_view name;
  Colour colour;
};

/// A drawing in any colours shows on one of these.
inline constexpr std::array trial_backgrounds{NamedColour{"white", {255, 255, 255}},
                                              NamedColour{"black", {0, 0, 0}},
                                              NamedColour{"grey", {128, 128, 128}}};

/// How much of its image a record keeps when it is decoded.
struct Contrast {
  /// Samples of more than 8 bits, in the file's own values.
  struct Span {
    /// Without the outermost thousandth, such as a sensor's dead pixels.
    int darkest = 0, brightest = 0;
    int white = 0;
  };

  /// As stored.
  std::int64_t pixels = 0;
  /// The darkest value of each channel, if none varies by more than rounding does.
  std::optional<Colour> flat_colour;
  /// Whether the image lies in the alpha channel and does not show.
  bool is_hidden = false;
  /// For each of `trial_backgrounds`, whether it would show there.
  std::array<bool, trial_backgrounds.size()> shows_on{true, true, true};
  std::optional<Span> deep;
};

/// Throws `InputError` as decoding does.
Contrast measure_contrast(const Record& record);

}  // namespace millrace::detail
