#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <utility>

#include <fmt/format.h>
#include <iconv.h>

#include <millrace/base/detail/encoding.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/base/error.hpp>

namespace millrace::detail {

Utf8Converter::Utf8Converter(const std::string& encoding)
    : handle_(nullptr, [](void* handle) { iconv_close(static_cast<iconv_t>(handle)); }) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(opened) != -1) handle_.reset(opened);
}

Utf8Converter::Result Utf8Converter::append(std::string_view bytes, std::string& text) {
  char* in = const_cast<char*>(bytes.data());  // NOLINT: iconv does not write to it.
  std::size_t unread = bytes.size();
  std::array<char, 4096> block{};
  int cause = E2BIG;
  while (cause == E2BIG && unread > 0) {
    char* out = block.data();
    std::size_t room = block.size();
    const std::size_t status =
        iconv(static_cast<iconv_t>(handle_.get()), &in, &unread, &out, &room);
    cause = status == static_cast<std::size_t>(-1) ? errno : 0;
    text.append(block.data(), out);
  }
  return {.taken = bytes.size() - unread, .bad = cause == EILSEQ};
}

void Utf8Converter::finish(std::string& text) {
  std::array<char, 64> block{};
  char* out = block.data();
  std::size_t room = block.size();
  iconv(static_cast<iconv_t>(handle_.get()), nullptr, nullptr, &out, &room);
  text.append(block.data(), out);
}

const char* marked_encoding(std::string_view bytes) {
  if (bytes.starts_with(std::string_view("\xff\xfe\0\0", 4))) return "UTF-32LE";
  if (bytes.starts_with(std::string_view("\0\0\xfe\xff", 4))) return "UTF-32BE";
  if (bytes.starts_with("\xff\xfe")) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff")) return "UTF-16BE";
  return bytes.starts_with(byte_order_mark) ? "UTF-8" : nullptr;
}

std::string encoding_name(const std::string& spelling) {
  std::string name = lower_case(trimmed(spelling));
  std::string letters = name;
  std::erase_if(letters, [](char letter) { return letter == '-' || letter == '_'; });
  if (is_one_of(letters, {"", "utf8", "utf8sig"})) return "UTF-8";
  if (letters == "latin1") return "iso-8859-1";
  // Without a mark, iconv's own choice of byte order differs between systems.
  if (is_one_of(letters, {"utf16", "utf16le"})) return "UTF-16LE";
  if (letters == "utf16be") return "UTF-16BE";
  if (letters == "utf32") return "UTF-32LE";
  // A suffix such as //IGNORE would hide bad bytes.
  const auto is_known = [&] {
    return name.find('/') == std::string::npos && Utf8Converter(name).known();
  };
  if (!is_known()) std::ranges::replace(name, '_', '-');
  if (is_known()) return name;
  throw InputError(fmt::format(
      "the encoding {} is unknown; pass --encoding with a name that `iconv -l` lists, such as gbk",
      excerpt(spelling)));
}

FileDecoder::FileDecoder(std::filesystem::path file, std::string_view head,
                         const std::string& encoding)
    : file_(std::move(file)),
      encoding_(encoding_name(encoding)),
      is_marked_(marked_encoding(head) != nullptr) {
  if (is_marked_) encoding_ = marked_encoding(head);
  if (encoding_ != "UTF-8" && !converter_.emplace(encoding_).known()) {
    throw Error(fmt::format("this system's iconv cannot read {}", encoding_));
  }
}

std::size_t FileDecoder::append(std::string_view bytes, bool at_end, std::string& text) {
  const std::size_t start = text.size();
  Utf8Converter::Result result;
  if (converter_) {
    result = converter_->append(bytes, text);
    if (at_end) converter_->finish(text);
  } else {
    result.taken = valid_utf8_length(bytes);
    result.bad = !starts_as_utf8(bytes.substr(result.taken));
    text += bytes.substr(0, result.taken);
  }
  if (offset_ == 0 && text.compare(start, 3, byte_order_mark) == 0) text.erase(start, 3);
  offset_ += static_cast<std::int64_t>(result.taken);
  line_ += std::ranges::count(std::string_view(text).substr(start), '\n');
  if (!result.bad && (!at_end || result.taken == bytes.size())) return result.taken;

  refuse(file_, fmt::format("is not valid {} at byte {} (0x{:02x}, line {}){}; {}", encoding_,
                            offset_, static_cast<std::uint8_t>(bytes[result.taken]), line_,
                            result.bad ? "" : ", where it ends within a character",
                            is_marked_ ? "its byte order mark names that encoding, whatever "
                                         "--encoding says, so repair the file"
                                       : "name its encoding with --encoding, or repair the file"));
}

void refuse_zero_bytes(const std::filesystem::path& file) {
  refuse(file,
         "is not text (it holds zero bytes); name a text file, or for text in an encoding such as "
         "UTF-16 with no byte order mark, name that with --encoding");
}

}  // namespace millrace::detail
