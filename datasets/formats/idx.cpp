#include <algorithm>
#include <string>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/datasets/formats/idx.hpp>
#include <millrace/datasets/io/file_kind.hpp>

namespace millrace::detail {
namespace {

constexpr char unsigned_bytes = 0x08;
constexpr char four_byte_integers = 0x0c;
constexpr std::int64_t max_bytes = std::int64_t{4} << 30U;
constexpr std::int64_t max_side = 16384;
constexpr std::int64_t max_channels = 4;
constexpr std::string_view get_again = "download or copy the file again";

using IdxSizes = std::vector<std::int64_t>;

std::size_t header_bytes(std::size_t rank) {
  return 4 * (rank + 1);
}

std::string to_text(const IdxSizes& sizes) {
  return fmt::format("{}", fmt::join(sizes, " x "));
}

/// The header is two zero bytes, the type, the rank, then a big-endian 32-bit size for each axis.
IdxSizes read_header(const InputFile& file, char type = unsigned_bytes) {
  const std::string_view head = file.head();
  if (!is_idx(head)) {
    const std::string_view kind = kind_of_file(head);
    refuse(file.path(), "is {}an IDX file{}; {}",
           kind.empty() ? "not " : std::string(kind) + ", not ",
           kind.empty() ? " (it does not start with 00 00 08)" : "", get_again);
  }
  if (head[2] != type) {
    refuse(file.path(), "holds IDX type 0x{:02x}; save it as unsigned bytes (0x08)",
           static_cast<int>(head[2]));
  }
  IdxSizes sizes(static_cast<std::uint8_t>(head[3]));
  if (head.size() < header_bytes(sizes.size())) {
    refuse(file.path(), "ends early, inside its header ({} bytes); {}", head.size(), get_again);
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = static_cast<std::int64_t>(number_at(head, header_bytes(i), 4));
  }
  return sizes;
}

Bytes read_elements(InputFile& file, const IdxSizes& sizes, int element_bytes = 1) {
  std::int64_t count = element_bytes;
  for (const auto size : sizes) {
    if (size == 0) {
      refuse(file.path(), "holds no data: its header says {}; {}", to_text(sizes), get_again);
    }
    if (size > max_bytes / count) {
      refuse(file.path(),
             "its header claims {} bytes, over the limit of 4 GiB; if it is damaged, {}",
             to_text(sizes), get_again);
    }
    count *= size;
  }
  const auto header = static_cast<std::int64_t>(header_bytes(sizes.size()));
  const auto check_length = [&](std::int64_t length) {
    if (length == header + count) return;
    refuse(
        file.path(), "{}: its header ({}) calls for {} bytes; {}",
        length < header + count ? fmt::format("ends early, after {} bytes", length) : "is too long",
        to_text(sizes), header + count, get_again);
  };
  if (file.known_size() >= 0) check_length(file.known_size());
  Bytes content = file.read_up_to(header + count);
  check_length(std::ssize(content));
  content.erase(content.begin(), content.begin() + header);
  return content;
}

[[noreturn]] void refuse_role(const InputFile& file, const IdxSizes& sizes,
                              std::string_view wanted) {
  std::string_view found = "an array";
  if (sizes.size() == 1) found = "labels";
  if (sizes.size() == 3 || sizes.size() == 4) found = "images";
  refuse(file.path(), "holds {} ({}), not {}; check that no files were swapped or renamed", found,
         to_text(sizes), wanted);
}

/// QMNIST's labels: a row of 8 numbers for each image, of which the first is the class.
std::vector<std::int32_t> read_wide_labels(InputFile& file) {
  const IdxSizes sizes = read_header(file, four_byte_integers);
  const bool is_qmnist = sizes.size() == 2 && sizes[1] == 8;
  if (sizes.size() != 1 && !is_qmnist) refuse_role(file, sizes, "labels");
  const Bytes rows = read_elements(file, sizes, 4);
  std::vector<std::int32_t> labels;
  for (std::size_t at = 0; at < rows.size(); at += rows.size() / sizes[0]) {
    if (rows[at] != 0 || rows[at + 1] != 0 || rows[at + 2] != 0) {
      refuse(file.path(), "label {} is not from 0 to 255; if the file is damaged, {}",
             labels.size() + 1, get_again);
    }
    labels.push_back(rows[at + 3]);
  }
  return labels;
}

}  // namespace

bool is_idx(std::string_view head) {
  constexpr char last_type = 0x0e;
  constexpr char max_rank = 8;
  return head.size() >= 4 && head[0] == 0 && head[1] == 0 && head[2] >= unsigned_bytes &&
         head[2] <= last_type && head[3] >= 1 && head[3] <= max_rank;
}

IdxImages read_idx_images(InputFile file) {
  const IdxSizes sizes = read_header(file);
  if (sizes.size() != 3 && sizes.size() != 4) refuse_role(file, sizes, "images");
  const std::int64_t channels = sizes.size() == 4 ? sizes[3] : 1;
  if (std::max(sizes[1], sizes[2]) > max_side || channels > max_channels) {
    refuse(file.path(),
           "its header claims {}, over the limit of {} pixels a side and {} channels; if it is "
           "damaged, {}",
           to_text(sizes), max_side, max_channels, get_again);
  }
  return {.count = sizes[0],
          .height = static_cast<int>(sizes[1]),
          .width = static_cast<int>(sizes[2]),
          .channels = static_cast<int>(channels),
          .pixels = read_elements(file, sizes)};
}

std::vector<std::int32_t> read_idx_labels(InputFile file) {
  if (is_idx(file.head()) && file.head()[2] == four_byte_integers) return read_wide_labels(file);
  const IdxSizes sizes = read_header(file);
  if (sizes.size() != 1) refuse_role(file, sizes, "labels");
  const Bytes labels = read_elements(file, sizes);
  return {labels.begin(), labels.end()};
}

}  // namespace millrace::detail
