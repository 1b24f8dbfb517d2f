#include <charconv>

#include <fmt/format.h>

#include <millrace/datasets/images/codecs.hpp>

namespace millrace::detail {
namespace {

/// P1 to P3 are a bitmap, grey and colour as text; P4 to P6 are the same in binary.
class PnmReader {
 public:
  explicit PnmReader(const ImageFile& file)
      : file_(file),
        text_(file.bytes),
        binary_(text_[1] >= '4'),
        bitmap_(text_[1] == '1' || text_[1] == '4'),
        channels_(text_[1] == '3' || text_[1] == '6' ? 3 : 1),
        width_(written_number()),
        height_(written_number()),
        white_(bitmap_ ? 1 : written_number()) {
    require(white_ >= 1 && white_ <= 65535, "the largest value is not 1 to 65535");
  }

  std::int64_t height() const { return height_; }
  std::int64_t width() const { return width_; }

  StoredImage read() {
    const std::size_t row_bytes =
        bitmap_ ? (width_ + 7) / 8 : width_ * channels_ * (white_ > 255 ? 2 : 1);
    const std::size_t stored = height_ * (binary_ ? row_bytes : width_ * channels_);
    // One blank ends the header; Windows programs write two.
    at_ += text_.substr(at_).starts_with("\r\n") && text_.size() >= at_ + 2 + stored ? 2 : 1;
    if (text_.size() < at_ + stored) file_.refuse_cut_off();

    StoredImage result = file_.black_image(channels_, static_cast<int>(white_));
    auto& pixels = result.image.pixels;
    if (binary_ && white_ == 255) {
      text_.copy(reinterpret_cast<char*>(pixels.data()), stored, at_);
      return result;
    }
    for (std::int64_t i = 0; i < height_ * width_ * channels_; ++i) {
      const std::int64_t value = bitmap_ ? 1 - ink(i, row_bytes) : sample(i);
      require(value >= 0 && value <= white_, "a value is too large");
      if (white_ > 255) {
        result.deep[i] = value;
      } else {
        pixels[i] = ((value * 255) + (white_ / 2)) / white_;
      }
    }
    return result;
  }

 private:
  void require(bool sound, std::string_view cause) const {
    if (!sound) file_.refuse_damaged(fmt::format("{} at byte {}", cause, at_));
  }

  void skip_blanks_and_comments() {
    constexpr std::string_view blanks = " \t\r\n";
    at_ = text_.find_first_not_of(blanks, at_);
    while (at_ < text_.size() && text_[at_] == '#') {
      at_ = text_.find_first_not_of(blanks, text_.find_first_of("\r\n", at_));
    }
    if (at_ >= text_.size()) file_.refuse_cut_off();
  }

  std::int64_t written_number(std::size_t max_digits = std::string_view::npos) {
    skip_blanks_and_comments();
    const std::string_view digits = text_.substr(at_, max_digits);
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    require(error == std::errc{}, "a number is missing");
    at_ = end - text_.data();
    return value;
  }

  std::int64_t sample(std::size_t index) {
    const std::size_t size = white_ > 255 ? 2 : 1;
    return binary_ ? number_at(text_, at_ + (index * size), size) : written_number();
  }

  std::int64_t ink(std::size_t index, std::size_t row_bytes) {
    if (!binary_) return written_number(1);
    const std::size_t x = index % width_;
    return (number_at(text_, at_ + (index / width_ * row_bytes) + (x / 8), 1) >> (7 - (x % 8))) &
           1U;
  }

  const ImageFile& file_;
  std::string_view text_;
  std::size_t at_ = 2;
  bool binary_;
  bool bitmap_;
  int channels_;
  // In the header's order, since initialising them reads it.
  std::int64_t width_;
  std::int64_t height_;
  std::int64_t white_;
};

}  // namespace

void read_pnm_header(ImageFile& file) {
  const PnmReader reader(file);
  file.set_size(reader.height(), reader.width());
}

StoredImage decode_pnm(const ImageFile& file) {
  return PnmReader(file).read();
}

}  // namespace millrace::detail
