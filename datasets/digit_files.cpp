#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/digit_files.hpp>
#include <millrace/datasets/formats/digit_set.hpp>
#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/images/digit.hpp>
#include <millrace/datasets/images/exif.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/memory_claim.hpp>

namespace millrace {
namespace {

Image digit_in_file(std::string_view bytes, std::string name, int height, int width) {
  const detail::ImageFile file = detail::open_image(bytes, std::move(name));
  // Beside decoding, `as_digit` makes grey copies of the whole image.
  const std::int64_t pixels = std::int64_t{file.height} * file.width;
  claim_memory(detail::decoding_bytes(file, pixels) + (2 * pixels));
  const Image image = detail::upright(detail::to_8_bits(file.decode(file)), file.orientation);
  return detail::as_digit(image, height, width);
}

class DigitFolder final : public Dataset {
 public:
  DigitFolder(DatasetPtr files, int height, int width)
      : files_(std::move(files)), height_(height), width_(width) {}

  std::int64_t size() const override { return files_->size(); }

  Record get(std::int64_t index) const override {
    const Record file = files_->get(index);
    const auto digit = std::make_shared<const Image>(
        digit_in_file(detail::as_text(file.bytes), file.name, height_, width_));
    return {.bytes = std::as_bytes(std::span(digit->pixels)),
            .owner = digit,
            .height = height_,
            .width = width_,
            .channels = 1,
            .name = file.name};
  }

 private:
  DatasetPtr files_;
  int height_;
  int width_;
};

void check_digit_size(int height, int width) {
  if (height < 1 || width < 1) throw Error(fmt::format("{}x{} is not a size", height, width));
}

}  // namespace

DatasetPtr digit_folder(const std::filesystem::path& folder, int height, int width) {
  check_digit_size(height, width);
  return std::make_shared<DigitFolder>(image_files({folder}), height, width);
}

std::vector<Image> read_digit_images(const std::filesystem::path& file, int height, int width,
                                     const MnistOptions& options) {
  check_digit_size(height, width);
  detail::IdxImages all;
  if (detail::is_named_as_table(file)) {
    all = detail::read_digit_table(file, options).images;
  } else if (detail::InputFile input(file); detail::is_idx(input.head())) {
    all = detail::read_idx_images(std::move(input));
  } else {
    constexpr int max_mebibytes = 512;
    const detail::Bytes bytes = input.read_all(max_mebibytes);
    return {digit_in_file(detail::as_text(bytes), file.string(), height, width)};
  }
  if (options.upright) detail::turn_emnist_upright(all, file);
  constexpr std::int64_t max_images = 1'000'000;
  if (all.count > max_images) {
    detail::refuse(file, "holds {} images, over the limit of {}; split it", all.count, max_images);
  }
  // A data set of the right size is what the model was trained on, whatever its background.
  const bool ready = all.height == height && all.width == width && all.channels == 1;
  const std::int64_t bytes = std::ssize(all.pixels) / all.count;
  std::vector<Image> images;
  for (auto first = all.pixels.begin(); first != all.pixels.end(); first += bytes) {
    Image image{.height = all.height,
                .width = all.width,
                .channels = all.channels,
                .pixels = {first, first + bytes}};
    images.push_back(ready ? std::move(image) : detail::as_digit(image, height, width));
  }
  return images;
}

}  // namespace millrace
