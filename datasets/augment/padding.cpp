#include <algorithm>

#include <millrace/datasets/augment/boxes.hpp>
#include <millrace/datasets/augment/padding.hpp>

namespace millrace::detail {
namespace {

/// The place in [0, length) that `at` repeats.
int folded(int at, int length, PaddingMode mode) {
  if (at >= 0 && at < length) return at;
  if (mode == PaddingMode::edge || length == 1) return std::clamp(at, 0, length - 1);
  const int doubled_ends = mode == PaddingMode::symmetric ? 1 : 0;
  const int period = 2 * (length - 1 + doubled_ends);
  const int phase = ((at % period) + period) % period;
  return phase < length ? phase : period - doubled_ends - phase;
}

/// The axis has `before` and `after` more places at its ends. What lies beyond those repeats them
/// too.
std::vector<int> sources_of(int first, int count, int length, int before, int after,
                            PaddingMode mode) {
  std::vector<int> sources(count);
  for (int i = 0; i < count; ++i) {
    const int padded = folded(first + i + before, before + length + after, mode);
    sources[i] = folded(padded - before, length, mode);
  }
  return sources;
}

}  // namespace

PaddedBox::PaddedBox(const RandomCrop& crop, Size image, const Box& box)
    : box_(box), inside_(overlap(box, image.height, image.width)), fill_(crop.fill) {
  const PaddingMode mode = crop.padding_mode;
  if (mode == PaddingMode::constant || inside_ == box) {
    // Reading a pixel makes a bad file fail whatever is drawn.
    needed_ = inside_.height > 0 ? inside_ : Box{.height = 1, .width = 1};
    return;
  }
  const auto [left, top, right, bottom] = crop.v2 ? std::array<int, 4>{} : sides_of(crop);
  rows_ = sources_of(box.top, box.height, image.height, top, bottom, mode);
  columns_ = sources_of(box.left, box.width, image.width, left, right, mode);
  const auto [first_row, last_row] = std::ranges::minmax(rows_);
  const auto [first_column, last_column] = std::ranges::minmax(columns_);
  needed_ = {first_row, first_column, last_row + 1 - first_row, last_column + 1 - first_column};
}

Image PaddedBox::apply(const Pixels& source) const {
  if (rows_.empty()) {
    return cut(source, {box_.top - needed_.top, box_.left - needed_.left, box_.height, box_.width},
               fill_);
  }
  const int channels = source.channels;
  Image result = black_image(box_.height, box_.width, channels);
  std::uint8_t* to = result.pixels.data();
  for (const int row : rows_) {
    const std::uint8_t* from = source.row(row - needed_.top);
    for (int x = 0; x < box_.width;) {
      const int run = box_.left + x == inside_.left ? std::max(inside_.width, 1) : 1;
      to = std::copy_n(from + ((columns_[x] - needed_.left) * channels), run * channels, to);
      x += run;
    }
  }
  return result;
}

}  // namespace millrace::detail
