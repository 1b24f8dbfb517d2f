#include <cstdint>
#include <cstring>
#include <span>

#include <millrace/datasets/formats/hdf5/reader.hpp>

namespace millrace::detail::hdf5 {
namespace {

constexpr H5Z_filter_t lzf_filter = 32000;

/// A control byte under 32 announces literals. Any other has a length in its top three bits and
/// the high bits of a distance back into the output. Returns whether `out` was filled exactly.
bool unpack(std::span<const std::uint8_t> in, std::span<std::uint8_t> out) {
  std::size_t filled = 0;
  for (std::size_t at = 0; at < in.size();) {
    const unsigned control = in[at++];
    if (control < 32) {
      const std::size_t count = control + 1;
      if (count > in.size() - at || count > out.size() - filled) return false;
      std::memcpy(&out[filled], &in[at], count);
      at += count;
      filled += count;
      continue;
    }
    std::size_t count = 2 + (control >> 5U);
    if (count == 9 && at < in.size()) count += in[at++];
    if (at == in.size()) return false;
    const std::size_t distance = ((control & 31U) << 8U) + in[at++] + 1;
    if (distance > filled || count > out.size() - filled) return false;
    for (; count > 0; --count, ++filled) out[filled] = out[filled - distance];
  }
  return filled == out.size();
}

/// h5py keeps the size of a chunk as the third setting. Returns 0 for a failure.
std::size_t filter(unsigned flags, std::size_t count, const unsigned* settings, std::size_t size,
                   std::size_t* capacity, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || count < 3) return 0;
  const std::size_t unpacked = settings[2];
  void* out = H5allocate_memory(unpacked, false);
  const bool sound = out != nullptr && unpack({static_cast<const std::uint8_t*>(*buffer), size},
                                              {static_cast<std::uint8_t*>(out), unpacked});
  if (sound) {
    std::swap(*buffer, out);
    *capacity = unpacked;
  }
  H5free_memory(out);
  return sound ? unpacked : 0;
}

}  // namespace

void register_lzf() {
  static constexpr H5Z_class2_t description{.version = H5Z_CLASS_T_VERS,
                                            .id = lzf_filter,
                                            .encoder_present = 0,
                                            .decoder_present = 1,
                                            .name = "lzf",
                                            .filter = filter};
  if (H5Zfilter_avail(lzf_filter) <= 0) H5Zregister(&description);
}

}  // namespace millrace::detail::hdf5
