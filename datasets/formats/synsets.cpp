// Just enough of MATLAB's level 5 files, little-endian, for one struct array of numbers and texts.
// A file is a header and then elements, each with a type and a size. An array is an element of
// elements: its flags, dimensions and name, then its values, or a struct's field names and fields.

#include <algorithm>
#include <bit>
#include <memory>
#include <string>

#include <libdeflate.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/formats/synsets.hpp>
#include <millrace/datasets/io/bytes.hpp>

namespace millrace::detail {
namespace {

enum class MatType : std::uint8_t {
  int8 = 1,
  uint8 = 2,
  int16 = 3,
  uint16 = 4,
  int32 = 5,
  uint32 = 6,
  float64 = 9,
  int64 = 12,
  uint64 = 13,
  array = 14,
  compressed = 15,
  utf8 = 16,
  utf16 = 17
};

struct MatElement {
  MatType type;
  std::string_view data;
};

class SynsetReader {
 public:
  explicit SynsetReader(const std::filesystem::path& file) : file_(file) {}

  std::map<std::int64_t, ImageClass> read(std::string_view bytes) {
    constexpr std::size_t header_bytes = 128;
    require(bytes.size() >= header_bytes && bytes.substr(header_bytes - 3, 3) == "\1IM",
            "it is no little-endian MATLAB file of level 5");
    for (bytes.remove_prefix(header_bytes); !bytes.empty();) {
      MatElement variable = next(bytes);
      std::string inflated;
      if (variable.type == MatType::compressed) {
        inflated = inflate(variable.data);
        std::string_view content = inflated;
        variable = next(content);
      }
      if (enter_array(variable) == "synsets") return read_struct(variable.data);
    }
    fail("it has no synsets");
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const {
    refuse(file_,
           "is not the list of ImageNet's classes ({}); download the development kit again, or "
           "pass --val-labels",
           cause);
  }

  void require(bool holds, std::string_view cause) const {
    if (!holds) fail(cause);
  }

  /// Takes it off the front. One of up to 4 bytes shares a word with its tag.
  MatElement next(std::string_view& bytes) const {
    require(bytes.size() >= 8, "it ends early");
    const std::size_t short_size = number_at(bytes, 2, 2, ByteOrder::little);
    const std::size_t start = short_size > 0 ? 4 : 8;
    const std::size_t size =
        short_size > 0 ? short_size : number_at(bytes, 4, 4, ByteOrder::little);
    require(size <= bytes.size() - start, "it ends early");
    const MatElement element{static_cast<MatType>(bytes[0]), bytes.substr(start, size)};
    const std::size_t end = start + size;
    bytes.remove_prefix(
        std::min(element.type == MatType::compressed ? end : (end + 7) / 8 * 8, bytes.size()));
    return element;
  }

  std::string inflate(std::string_view packed) {
    const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
        libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    if (!inflater) throw std::bad_alloc();
    for (std::string plain(8 * (packed.size() + 1), '\0');; plain.resize(4 * plain.size())) {
      require((room_ -= std::ssize(plain)) >= 0, "it unpacks to far too much");
      std::size_t size = 0;
      const libdeflate_result result = libdeflate_zlib_decompress(
          inflater.get(), packed.data(), packed.size(), plain.data(), plain.size(), &size);
      if (result == LIBDEFLATE_INSUFFICIENT_SPACE) continue;
      require(result == LIBDEFLATE_SUCCESS, "its compressed data is damaged");
      plain.resize(size);
      return plain;
    }
  }

  /// Returns its name, and leaves what follows that.
  std::string_view enter_array(MatElement& array) const {
    require(array.type == MatType::array, "a value is no array");
    next(array.data);
    next(array.data);
    return next(array.data).data;
  }

  MatElement values_of(MatElement array) const {
    enter_array(array);
    return next(array.data);
  }

  /// MATLAB stores a number in the smallest type that holds it.
  std::int64_t number_in(const MatElement& values) const {
    constexpr double most = 1 << 30;
    require(!values.data.empty() && values.data.size() <= 8, "a number is missing");
    const std::uint64_t bits = number_at(values.data, 0, values.data.size(), ByteOrder::little);
    const bool is_integer = (values.type >= MatType::int8 && values.type <= MatType::uint32) ||
                            values.type == MatType::int64 || values.type == MatType::uint64;
    require(is_integer || values.type == MatType::float64, "a number is missing");
    const double value = is_integer ? static_cast<double>(bits) : std::bit_cast<double>(bits);
    require(value >= 0 && value < most, "a number is out of range");
    return static_cast<std::int64_t>(value);
  }

  /// On one line. ImageNet's are all ASCII, so other wide characters become question marks.
  std::string text_in(const MatElement& values) const {
    const bool is_wide = values.type == MatType::uint16 || values.type == MatType::utf16;
    require(is_wide || values.type == MatType::utf8 || values.type <= MatType::uint8,
            "a text is missing");
    const bool is_utf8 = !is_wide && valid_utf8_length(values.data) == values.data.size();
    const std::size_t width = is_wide ? 2 : 1;
    std::string text;
    for (std::size_t at = 0; at < values.data.size(); at += width) {
      const std::size_t code =
          std::max<std::size_t>(number_at(values.data, at, width, ByteOrder::little), ' ');
      text += code < 0x80 || is_utf8 ? static_cast<char>(code) : '?';
    }
    return text;
  }

  /// The fields are the number, the WordNet id, the words, a gloss, the count of children, and
  /// more.
  std::map<std::int64_t, ImageClass> read_struct(std::string_view content) const {
    const std::int64_t name_bytes = number_in(next(content));
    const std::size_t fields = next(content).data.size() / std::max<std::int64_t>(name_bytes, 1);
    require(fields >= 5, "its synsets have too few fields");
    std::map<std::int64_t, ImageClass> classes;
    while (!content.empty()) {
      const std::int64_t number = number_in(values_of(next(content)));
      const ImageClass one{text_in(values_of(next(content))), text_in(values_of(next(content)))};
      next(content);
      const bool is_leaf = number_in(values_of(next(content))) == 0;
      for (std::size_t field = 5; field < fields; ++field) next(content);
      require(!is_leaf || classes.emplace(number, one).second, "two classes have one number");
    }
    require(!classes.empty(), "it has no classes");
    return classes;
  }

  const std::filesystem::path& file_;
  std::int64_t room_ = max_devkit_file_bytes;
};

}  // namespace

std::map<std::int64_t, ImageClass> read_synsets(std::string_view bytes,
                                                const std::filesystem::path& file) {
  return SynsetReader(file).read(bytes);
}

}  // namespace millrace::detail
