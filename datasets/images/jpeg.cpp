#include <algorithm>
#include <cstddef>
#include <exception>
#include <limits>
#include <memory>
#include <new>
#include <vector>

#include <millrace/datasets/images/codecs.hpp>
#include <millrace/datasets/images/huffman_scan.hpp>
#include <millrace/datasets/images/libjpeg.hpp>

// After jpeglib.h, whose version decides the codes.
#include <jerror.h>

namespace millrace::detail {
namespace {

/// How libjpeg's `jpeg_entropy_decoder` begins in every libjpeg-turbo up to version 3. The header
/// that declares it is not installed, so a later version is left to decode for itself.
struct EntropyDecoder {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_unit)(j_decompress_ptr, JBLOCKROW*);
};
constexpr bool knows_entropy_decoder = LIBJPEG_TURBO_VERSION_NUMBER < 4'000'000;

enum class Huffman : std::uint8_t { ours, libjpeg };

/// JPEG files hold inverted inks, so 255 is none.
void append_inks_as_rgb(const JSAMPLE* inks, int count, std::vector<std::uint8_t>& pixels) {
  for (const JSAMPLE* end = inks + (4 * count); inks != end; inks += 4) {
    for (int ink = 0; ink < 3; ++ink) pixels.push_back(((inks[ink] * inks[3]) + 127) / 255);
  }
}

/// A thread uses one for several files. A new one asks the processor for its instruction sets,
/// which in a virtual machine takes a sixth as long as a small image.
struct Decompressor {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct info{.err = jpeg_std_error(&errors)};
  int files = 0;

  Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(&info); }

  void prepare() {
    if (files++ == 0) jpeg_create_decompress(&info);
  }

  /// Returns whether it should be used again. A file that lacks a table must not find the last
  /// file's, but the memory of those is freed only with the whole object.
  bool forget_file() {
    jpeg_abort_decompress(&info);
    std::ranges::fill(info.quant_tbl_ptrs, nullptr);
    std::ranges::fill(info.dc_huff_tbl_ptrs, nullptr);
    std::ranges::fill(info.ac_huff_tbl_ptrs, nullptr);
    return files < 64;
  }
};

thread_local std::unique_ptr<Decompressor> spare_decompressor;

/// One pass of libjpeg over one file. Its errors are thrown through it, which it is built for: it
/// keeps all that it owns in pools. Its warnings are ignored, as Pillow ignores them.
class JpegReader {
 public:
  explicit JpegReader(const ImageFile& file) : file_(file) {
    info_.client_data = this;
    info_.err->error_exit = [](j_common_ptr info) {
      if (info->err->msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
      owner(info).file_.refuse_damaged(libjpeg_message(info));
    };
    info_.err->emit_message = [](j_common_ptr info, int /*level*/) {
      if (info->err->msg_code == JWRN_HIT_MARKER) owner(info).ran_out_ = true;
    };
    progress_.progress_monitor = [](j_common_ptr info) { owner(info).watch_scan(); };
    decompressor_->prepare();
    info_.progress = &progress_;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() {
    if (std::uncaught_exceptions() == 0 && decompressor_->forget_file())
      spare_decompressor = std::move(decompressor_);
  }

  Image read_part(const Box& box, bool exact, int shrink, Huffman huffman) {
    read_header();
    if (info_.out_color_space != JCS_CMYK) info_.out_color_space = JCS_RGB;
    info_.do_fancy_upsampling = static_cast<boolean>(exact);
    info_.scale_num = 1;
    info_.scale_denom = shrink;
    if (info_.progressive_mode != 0 && info_.arith_code == 0) {
      // Upsampling looks one row of blocks ahead, and smoothing an unfinished image two more.
      last_block_row_ = ((box.top + box.height) / (DCTSIZE * info_.max_v_samp_factor)) + 3;
    }
    jpeg_start_decompress(&info_);

    const auto scaled = [&](int at) { return (at + (shrink / 2)) / shrink; };
    const int top = scaled(box.top);
    const int left = scaled(box.left);
    Image image =
        empty_image(scaled(box.top + box.height) - top, scaled(box.left + box.width) - left, 3);
    const int first_column = crop_columns(left, left + image.width);
    if (huffman == Huffman::ours) take_over_huffman(first_column, shrink);
    jpeg_skip_scanlines(&info_, top);
    read_rows(left - first_column, image);
    return image;
  }

  StoredImage read_whole() {
    read_header();
    jpeg_start_decompress(&info_);
    if (info_.output_components == 2 || info_.output_components > 4) {
      file_.refuse_damaged("its colour space is unknown");
    }
    const int channels = std::min(info_.output_components, 3);
    if (info_.data_precision != 8) return read_deep_rows(channels);
    StoredImage stored{.image = empty_image(file_.height, file_.width, channels)};
    read_rows(0, stored.image);
    return stored;
  }

  bool is_complete() {
    read_header();
    // Only the end marker tells that no scan is missing, or where arithmetic coding stops.
    if (jpeg_has_multiple_scans(&info_) != 0 || info_.arith_code != 0) return false;
    jpeg_abort_decompress(&info_);
    read_whole();
    return !ran_out_;
  }

 private:
  static JpegReader& owner(j_common_ptr info) {
    return *static_cast<JpegReader*>(info->client_data);
  }

  static Image empty_image(int height, int width, int channels) {
    Image image{.height = height, .width = width, .channels = channels};
    image.pixels.reserve(static_cast<std::size_t>(height) * width * channels);
    return image;
  }

  void read_header() {
    jpeg_mem_src(&info_, reinterpret_cast<const JOCTET*>(file_.bytes.data()), file_.bytes.size());
    jpeg_read_header(&info_, TRUE);
    if (static_cast<int>(info_.image_height) != file_.height ||
        static_cast<int>(info_.image_width) != file_.width) {
      file_.refuse_damaged("it states two sizes");
    }
  }

  /// Narrows the output to these columns and a margin, and returns its first column. libjpeg takes
  /// a crop's edges for the image's when it interpolates chroma or smooths blocks, and stops
  /// interpolating in a very narrow one.
  int crop_columns(int left, int right) {
    constexpr int least_width = 16;
    const int whole = static_cast<int>(info_.output_width);
    int margin = info_.max_h_samp_factor > 1 ? 1 : 0;
    if (info_.progressive_mode != 0) margin += 2 * DCTSIZE * info_.max_h_samp_factor;
    left = std::max(0, std::min(left - margin, whole - least_width));
    right = std::min(whole, std::max(right + margin, left + least_width));
    JDIMENSION first = left;
    JDIMENSION count = right - left;
    jpeg_crop_scanline(&info_, &first, &count);
    return static_cast<int>(first);
  }

  void take_over_huffman(int first_column, int shrink) {
    if (!knows_entropy_decoder || info_.arith_code != 0 || jpeg_has_multiple_scans(&info_) != 0) {
      return;
    }
    const int unit_width =
        (info_.num_components == 1 ? 1 : info_.max_h_samp_factor) * DCTSIZE / shrink;
    first_unit_column_ = first_column / unit_width;
    last_unit_column_ = (first_column + info_.output_width - 1) / unit_width;
    scan_ = std::make_unique<HuffmanScan>(info_);
    reinterpret_cast<EntropyDecoder*>(info_.entropy)->decode_unit = decode_unit;
  }

  /// libjpeg asks for every unit in turn, with no `blocks` in the rows that it skips.
  static boolean decode_unit(j_decompress_ptr info, JBLOCKROW* blocks) {
    JpegReader& self = *static_cast<JpegReader*>(info->client_data);
    const JDIMENSION unit = self.next_unit_++;
    if (blocks == nullptr) return TRUE;
    const JDIMENSION column = unit % info->MCUs_per_row;
    if (column >= self.first_unit_column_ && column <= self.last_unit_column_) {
      self.scan_->decode(unit, blocks);
    }
    return TRUE;
  }

  /// Rows pass through a strip that stays in the cache, so `image` is written only once.
  void read_rows(int first_column, Image& image) {
    const int channels = info_.output_components;
    const int strip_rows = info_.max_v_samp_factor;
    // libjpeg's colour conversion writes past the cache when a row is aligned.
    constexpr int misalignment = 8;
    JSAMPARRAY strip =
        info_.mem->alloc_sarray(reinterpret_cast<j_common_ptr>(&info_), JPOOL_IMAGE,
                                (info_.output_width * channels) + misalignment, strip_rows);
    for (int y = 0; y < strip_rows; ++y) strip[y] += misalignment;
    for (int left = image.height; left > 0;) {
      const auto count = jpeg_read_scanlines(&info_, strip, std::min(left, strip_rows));
      if (count == 0) file_.refuse_cut_off();
      for (JDIMENSION y = 0; y < count; ++y, --left) {
        const JSAMPLE* row = strip[y] + (first_column * channels);
        if (channels == 4) {
          append_inks_as_rgb(row, image.width, image.pixels);
        } else {
          image.pixels.insert(image.pixels.end(), row, row + (image.width * channels));
        }
      }
    }
  }

  StoredImage read_deep_rows(int channels) {
    if (info_.data_precision != 12 || info_.output_components != channels) {
      file_.refuse_damaged("only 8 bits a sample, or 12 in grey and RGB, are supported");
    }
    StoredImage stored = file_.black_image(channels, MAXJ12SAMPLE);
    stored.truncates = true;
    const std::size_t stride = static_cast<std::size_t>(file_.width) * channels;
    for (int y = 0; y < file_.height; ++y) {
      auto* row = reinterpret_cast<J12SAMPROW>(&stored.deep[y * stride]);
      jpeg12_read_scanlines(&info_, &row, 1);
    }
    return stored;
  }

  /// Called before each row of blocks of each scan.
  void watch_scan() {
    // Each scan costs a pass over the image, however few bytes it has.
    constexpr int max_scans = 500;
    if (info_.input_scan_number > max_scans) file_.refuse_damaged("it has over 500 scans");
    if (info_.input_iMCU_row > last_block_row_) skip_rest_of_scan();
  }

  /// libjpeg does no more work on a scan once it meets the marker after it.
  void skip_rest_of_scan() {
    const auto is_restart = [](int marker) {
      return marker >= JPEG_RST0 && marker < JPEG_RST0 + 8;
    };
    if (info_.unread_marker != 0 && !is_restart(info_.unread_marker)) return;
    jpeg_source_mgr& source = *info_.src;
    const JOCTET* end = source.next_input_byte + source.bytes_in_buffer;
    const JOCTET* marker = std::adjacent_find(source.next_input_byte, end, [&](int a, int b) {
      return a == 0xff && b != 0 && !is_restart(b);
    });
    source.next_input_byte = marker;
    source.bytes_in_buffer = end - marker;
    info_.unread_marker = 0;
  }

  const ImageFile& file_;
  std::unique_ptr<Decompressor> decompressor_ =
      spare_decompressor ? std::move(spare_decompressor) : std::make_unique<Decompressor>();
  jpeg_decompress_struct& info_ = decompressor_->info;
  jpeg_progress_mgr progress_{};
  JDIMENSION last_block_row_ = std::numeric_limits<JDIMENSION>::max();
  bool ran_out_ = false;

  std::unique_ptr<HuffmanScan> scan_;
  JDIMENSION first_unit_column_ = 0;
  JDIMENSION last_unit_column_ = 0;
  JDIMENSION next_unit_ = 0;
};

}  // namespace

StoredImage decode_jpeg(const ImageFile& file) {
  return JpegReader(file).read_whole();
}

Image decode_jpeg_part(const ImageFile& file, const Box& box, bool exact, int shrink) try {
  return JpegReader(file).read_part(box, exact, shrink, Huffman::ours);
} catch (const IrregularScan&) {
  // libjpeg makes the best of damaged data, and Pillow shows that.
  return JpegReader(file).read_part(box, exact, shrink, Huffman::libjpeg);
}

bool jpeg_is_complete(const ImageFile& file) {
  return JpegReader(file).is_complete();
}

}  // namespace millrace::detail
