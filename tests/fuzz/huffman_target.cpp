// A box of a JPEG file, by our Huffman decoder, against the whole image by libjpeg-turbo's.
// After the mode come four bytes that choose the box.

#include <algorithm>
#include <memory>

#include <turbojpeg.h>

#include <millrace/datasets/images/codecs.hpp>

#include "fuzz/target.hpp"

namespace millrace::fuzz {
namespace {

using TurboJpeg = std::unique_ptr<void, void (*)(tjhandle)>;

/// Larger images only take longer.
constexpr int most_pixels = 128 * 128;

bool parse_jpeg(unsigned mode, std::string_view input) {
  if (input.size() < 5) return false;
  const std::string_view bytes = input.substr(4);
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  const TurboJpeg library(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  tj3DecompressHeader(library.get(), data, bytes.size());
  const std::int64_t width = tj3Get(library.get(), TJPARAM_JPEGWIDTH);
  const std::int64_t height = tj3Get(library.get(), TJPARAM_JPEGHEIGHT);
  if (width < 1 || height < 1 || width * height > most_pixels) return false;

  detail::ImageFile file{.bytes = bytes, .name = "input", .format = "JPEG"};
  detail::read_jpeg_header(file);
  if (!file.has_parts) return !detail::decode_jpeg(file).image.pixels.empty();
  const auto below = [&](int at, int end) { return static_cast<std::uint8_t>(input[at]) % end; };
  Box box{.top = below(0, file.height), .left = below(1, file.width)};
  box.height = file.height - box.top - below(2, file.height - box.top);
  box.width = file.width - box.left - below(3, file.width - box.left);
  const bool exact = mode % 8 < 4;
  const int shrink = exact || std::min(box.height, box.width) < 8 ? 1 : 1 << (mode % 4);
  const Image part = detail::decode_jpeg_part(file, box, exact, shrink);
  expect(std::ssize(part.pixels) == part.height * part.width * 3, "a box has all its pixels");
  if (!exact) return true;

  const Image whole = detail::decode_jpeg(file).image;
  const std::uint8_t* ours = part.pixels.data();
  bool same = true;
  for (int y = box.top; y < box.top + box.height; ++y) {
    const std::uint8_t* row = &whole.pixels[((y * width) + box.left) * whole.channels];
    if (whole.channels == 3) same = same && std::equal(ours, ours + (3 * box.width), row);
    for (int x = 0; whole.channels == 1 && x < box.width; ++x) same = same && ours[3 * x] == row[x];
    ours += 3 * box.width;
  }
  expect(same, "a box has the pixels that libjpeg's own decoder gives");
  return true;
}

std::string jpeg_seed(int subsampling, TJPARAM setting, int value) {
  constexpr int side = 35;
  std::vector<std::uint8_t> pixels(side * side * 3);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = i % 105 < 24 ? i * i * 31 : i / 16;
  const TurboJpeg library(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  tj3Set(library.get(), TJPARAM_QUALITY, 60);
  tj3Set(library.get(), TJPARAM_SUBSAMP, subsampling);
  tj3Set(library.get(), setting, value);
  unsigned char* bytes = nullptr;
  std::size_t size = 0;
  tj3Compress8(library.get(), pixels.data(), side, 0, side, TJPF_RGB, &bytes, &size);
  const TurboJpeg owner(bytes, tj3Free);
  return {bytes, bytes + size};
}

Inputs jpeg_seeds() {
  Inputs seeds;
  for (const int subsampling : {TJSAMP_444, TJSAMP_420, TJSAMP_411, TJSAMP_GRAY}) {
    seeds.push_back(with_mode(0, std::string(4, 0) + jpeg_seed(subsampling, TJPARAM_QUALITY, 100)));
    seeds.push_back(with_mode(5, "\1\2\3\4" + jpeg_seed(subsampling, TJPARAM_OPTIMIZE, 1)));
    seeds.push_back(with_mode(0, "\22\22\1\1" + jpeg_seed(subsampling, TJPARAM_RESTARTBLOCKS, 2)));
  }
  seeds.push_back(with_mode(0, "\1\1\30\1" + jpeg_seed(TJSAMP_420, TJPARAM_PROGRESSIVE, 1)));
  return seeds;
}

}  // namespace

const Target huffman{"huffman", parse_jpeg, jpeg_seeds};

}  // namespace millrace::fuzz
