#include <bit>
#include <csetjmp>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include <png.h>

#include <millrace/datasets/images/codecs.hpp>

namespace millrace::detail {
namespace {

/// libpng's simplified interface would apply gamma, which changes the stored values.
class PngReader {
 public:
  explicit PngReader(const ImageFile& file)
      : file_(file),
        unread_(file.bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {
    png_set_read_fn(png_, this, supply);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage read() {
    if (info_ == nullptr) throw std::bad_alloc();
    // libpng reports errors by longjmp, so what changes from here on lives in members.
    if (setjmp(png_jmpbuf(png_)) != 0) {  // NOLINT
      if (unread_.empty()) file_.refuse_cut_off();
      file_.refuse_damaged(error_);
    }
    png_set_user_limits(png_, file_.width, file_.height);
    // Pillow does not check the checksums of the pixel chunks; the one in their zlib stream stays.
    png_set_crc_action(png_, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    const bool is_deep = png_get_bit_depth(png_, info_) == 16;
    const bool is_grey = png_get_color_type(png_, info_) == PNG_COLOR_TYPE_GRAY;
    if (std::endian::native == std::endian::little) png_set_swap(png_);
    png_set_expand(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    stored_ = file_.black_image(png_get_channels(png_, info_), is_deep ? 65535 : 255);
    // Of 16 bits Pillow keeps the high byte, except in plain grey, which it would clip.
    stored_.truncates = !is_grey;
    png_bytep rows =
        is_deep ? reinterpret_cast<png_bytep>(stored_.deep.data()) : stored_.image.pixels.data();
    const std::size_t stride = png_get_rowbytes(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < file_.height; ++y) png_read_row(png_, rows + (y * stride), nullptr);
    }
    return std::move(stored_);
  }

 private:
  static void fail(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void supply(png_structp png, png_bytep into, std::size_t count) {
    auto& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    const std::size_t copied = unread.copy(reinterpret_cast<char*>(into), count);
    unread.remove_prefix(copied);
    if (copied < count) png_error(png, "it ends early");
  }

  const ImageFile& file_;
  std::string_view unread_;
  std::string error_;
  StoredImage stored_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

StoredImage decode_png(const ImageFile& file) {
  return PngReader(file).read();
}

}  // namespace millrace::detail
