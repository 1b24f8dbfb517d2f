#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>

#include <libheif/heif.h>

#include <millrace/datasets/image_codec.hpp>
#include <millrace/datasets/images/decoder_module.hpp>

namespace {

using millrace::detail::StoredImage;

template <class Object, auto release>
using Owned = std::unique_ptr<Object, decltype([](Object* object) { release(object); })>;

void check(const heif_error& error) {
  if (error.code == heif_error_Memory_allocation_error &&
      error.subcode != heif_suberror_Security_limit_exceeded) {
    throw std::bad_alloc();
  }
  if (error.code != heif_error_Ok) throw std::runtime_error(error.message);
}

template <class Sample>
void copy_rows(const heif_image* from, const millrace::Image& size, std::vector<Sample>& samples) {
  int stride = 0;
  const std::uint8_t* row = heif_image_get_plane_readonly(from, heif_channel_interleaved, &stride);
  if (row == nullptr) throw std::runtime_error("its colours cannot be made RGB");
  const std::size_t length = static_cast<std::size_t>(size.width) * size.channels;
  samples.resize(length * size.height);
  for (std::size_t at = 0; at < samples.size(); at += length, row += stride) {
    std::memcpy(&samples[at], row, length * sizeof(Sample));
  }
}

void decode_pixels(const heif_image_handle* handle, StoredImage& stored) {
  static_assert(std::endian::native == std::endian::little);
  const bool has_alpha = heif_image_handle_has_alpha_channel(handle) != 0;
  const bool is_deep = heif_image_handle_get_luma_bits_per_pixel(handle) > 8;
  heif_chroma layout = has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
  if (is_deep) {
    layout = has_alpha ? heif_chroma_interleaved_RRGGBBAA_LE : heif_chroma_interleaved_RRGGBB_LE;
  }
  heif_image* decoded = nullptr;
  check(heif_decode_image(handle, &decoded, heif_colorspace_RGB, layout, nullptr));
  const Owned<heif_image, heif_image_release> owner(decoded);

  stored.image = {.height = heif_image_get_height(decoded, heif_channel_interleaved),
                  .width = heif_image_get_width(decoded, heif_channel_interleaved),
                  .channels = has_alpha ? 4 : 3};
  if (heif_image_handle_is_premultiplied_alpha(handle) != 0) {
    stored.alpha = StoredImage::Alpha::premultiplied;
  }
  if (!is_deep) return copy_rows(decoded, stored.image, stored.image.pixels);
  stored.white = (1 << heif_image_get_bits_per_pixel_range(decoded, heif_channel_interleaved)) - 1;
  copy_rows(decoded, stored.image, stored.deep);
}

}  // namespace

void millrace_heif_decode(std::string_view bytes, bool with_pixels, StoredImage& stored,
                          std::string& cause) try {
  [[maybe_unused]] static const heif_error started = heif_init(nullptr);
  const Owned<heif_context, heif_context_free> context(heif_context_alloc());
  // The pipeline already decodes an image on each core.
  heif_context_set_max_decoding_threads(context.get(), 0);
  check(heif_context_read_from_memory_without_copy(context.get(), bytes.data(), bytes.size(),
                                                   nullptr));
  heif_image_handle* handle = nullptr;
  check(heif_context_get_primary_image_handle(context.get(), &handle));
  const Owned<heif_image_handle, heif_image_handle_release> owner(handle);
  stored.image = {.height = heif_image_handle_get_height(handle),
                  .width = heif_image_handle_get_width(handle)};
  if (!with_pixels) return;
  // The coded image may be larger than the header says.
  heif_context_get_security_limits(context.get())->max_image_size_pixels =
      millrace::max_image_pixels;
  decode_pixels(handle, stored);
} catch (const std::bad_alloc&) {
  throw;
} catch (const std::exception& error) {
  cause = error.what();
}
