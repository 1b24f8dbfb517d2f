#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/formats/npy.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/text/token_file.hpp>

namespace millrace::detail {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(TokenHeader) == 64 && sizeof(TokenTrailer) == 32);

// llm.c's header is 256 integers: a date, a version and the number of tokens, then zeros.
constexpr std::size_t llmc_header_bytes = 1024;
constexpr std::uint32_t llmc_16_bits = 20240520;
constexpr std::uint32_t llmc_32_bits = 20240801;
/// NumPy itself reads no header of over 10,000 bytes.
constexpr std::int64_t longest_header_bytes = 16384;

template <class Value>
Value stored_value(std::string_view bytes, std::size_t index = 0) {
  Value value;
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

/// The date at the start of any file of llm.c, or 0.
std::uint32_t llmc_magic(std::string_view bytes) {
  if (bytes.size() < 12) return 0;
  const auto date = stored_value<std::uint32_t>(bytes);
  return date / 10000 == 2024 && stored_value<std::uint32_t>(bytes, 1) < 256 ? date : 0;
}

/// Read as 16 bits, wider ids would silently alternate with zeros.
bool has_wide_ids(std::string_view bytes) {
  const std::size_t count = std::min<std::size_t>(bytes.size() / 4, 256);
  std::size_t used = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto pair = stored_value<std::uint32_t>(bytes, i);
    if (pair > 0xffff) return false;
    used += pair != 0 ? 1 : 0;
  }
  return count >= 32 && used > count / 4;
}

void check_npy_ids(const NpyArray& array, const std::filesystem::path& file) {
  if (!is_one_of(array.type, {"|u1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8"})) {
    refuse(file,
           "is a NumPy array of type {}; save token ids as little-endian integers, such as uint16",
           excerpt(array.type));
  }
  if (array.shape.size() == 1 || (array.shape.size() == 2 && !array.fortran_order)) return;
  refuse(file,
         "is a NumPy array of shape ({}){}; save token ids as one sequence, or as rows in C order",
         fmt::join(array.shape, ", "), array.fortran_order ? " in Fortran order" : "");
}

/// Returns the highest.
template <class Stored>
std::uint64_t widen_ids(std::string_view bytes, std::span<std::int32_t> ids) {
  Stored highest = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const auto id = stored_value<Stored>(bytes, i);
    ids[i] = static_cast<std::int32_t>(id);
    highest = std::max(highest, id);
  }
  return highest;
}

}  // namespace

bool is_token_file(const std::filesystem::path& path) {
  return starts_as_token_file(peek_start(path, 512), path);
}

bool starts_as_token_file(std::string_view head, const std::filesystem::path& name) {
  if (head.starts_with(token_file_magic) || head.starts_with(npy_magic) || llmc_magic(head) != 0) {
    return true;
  }
  const auto is_control = [](unsigned char byte) { return byte < '\t'; };
  return same_letters(name.extension().native(), ".bin") &&
         (std::ranges::any_of(head, is_control) || !starts_as_utf8(head));
}

TokenFile::TokenFile(std::filesystem::path path, std::string cure)
    : path_(std::move(path)), file_(path_, std::move(cure)) {
  const std::string head = file_.read(0, std::min(file_.size(), longest_header_bytes));
  if (head.starts_with(token_file_magic)) {
    parse_millrace();
  } else {
    parse_foreign(head);
  }
}

void TokenFile::require(bool sound) const {
  if (sound) return;
  refuse(
      path_,
      "is a token file that is cut off or damaged ({} bytes); copy it or tokenize the text again",
      file_.size());
}

void TokenFile::parse_millrace() {
  std::uint64_t at = 0;
  const auto take = [&](std::uint64_t count, std::size_t each) {
    require(count <= (file_.size() - at) / each);
    return static_cast<std::int64_t>(std::exchange(at, at + (count * each)));
  };
  header_ = stored_value<TokenHeader>(file_.read(take(1, sizeof header_), sizeof header_));
  if (header_.version != token_file_version) {
    refuse(path_,
           "is a token file of version {}, and this Millrace reads version {}; tokenize the text "
           "again",
           header_.version, token_file_version);
  }
  require(header_.id_bytes == 2 || header_.id_bytes == 4);
  trailer_ =
      stored_value<TokenTrailer>(file_.read(file_.size() - sizeof trailer_, sizeof trailer_));
  take(header_.tokenizer_bytes, 1);
  ids_at_ = take(trailer_.tokens, header_.id_bytes);
  take(trailer_.conversations, sizeof(std::int64_t));
  require(file_.size() - at == sizeof trailer_ && trailer_.train_tokens <= trailer_.tokens &&
          trailer_.unknown_tokens <= trailer_.tokens);
}

void TokenFile::parse_foreign(std::string_view head) {
  if (head.starts_with(npy_magic)) {
    const NpyArray array = parse_npy(head, path_.string(), file_.size() - std::ssize(head));
    check_npy_ids(array, path_);
    header_.id_bytes = array.type[2] - '0';
    ids_at_ = array.bytes.data() - head.data();
  } else if (const std::uint32_t magic = llmc_magic(head); magic != 0) {
    if (magic != llmc_16_bits && magic != llmc_32_bits) {
      refuse(path_, "is a file of llm.c, but not of training tokens; name or keep only those");
    }
    header_.id_bytes = magic == llmc_16_bits ? 2 : 4;
    const std::int64_t stated = stored_value<std::uint32_t>(head, 2);
    ids_at_ = llmc_header_bytes;
    require(file_.size() == ids_at_ + (stated * header_.id_bytes));
  } else {
    // The signature of gzip is only two bytes, which are also an id.
    const std::string_view kind = kind_of_file(head.substr(0, 512));
    if (!kind.empty() && !kind.starts_with("gzipped")) {
      refuse(path_, "is {}; name text or a token file", kind);
    }
    if (has_wide_ids(head)) {
      refuse(path_, "seems to hold ids of more than 16 bits each; save them as uint16");
    }
    require(file_.size() % 2 == 0);
  }
  trailer_.tokens = trailer_.train_tokens = (file_.size() - ids_at_) / header_.id_bytes;
}

std::string TokenFile::tokenizer_text() const {
  return file_.read(sizeof header_, header_.tokenizer_bytes);
}

std::vector<std::int64_t> TokenFile::conversation_starts() const {
  std::vector<std::int64_t> starts(trailer_.conversations);
  file_.read(ids_at_ + (size() * header_.id_bytes), std::as_writable_bytes(std::span(starts)));
  for (std::size_t i = 0; i < starts.size(); ++i) {
    require(starts[i] < size() && (i == 0 ? starts[i] == 0 : starts[i] > starts[i - 1]));
  }
  return starts;
}

void TokenFile::read(std::int64_t first, std::span<std::int32_t> ids, std::int32_t limit) const {
  const std::size_t width = header_.id_bytes;
  const std::string bytes = file_.read(ids_at_ + (first * width), ids.size() * width);
  const std::uint64_t highest = width == 2   ? widen_ids<std::uint16_t>(bytes, ids)
                                : width == 4 ? widen_ids<std::uint32_t>(bytes, ids)
                                : width == 8 ? widen_ids<std::uint64_t>(bytes, ids)
                                             : widen_ids<std::uint8_t>(bytes, ids);
  if (std::cmp_less(highest, limit)) return;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    std::int64_t id = 0;
    std::memcpy(&id, &bytes[i * width], width);
    if (id >= 0 && id < limit) continue;
    refuse(path_,
           "token {} has the id {}, which is out of range for a vocabulary of {}; use the "
           "tokenizer that made the file",
           first + i, id, limit);
  }
}

}  // namespace millrace::detail
