#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <millrace/datasets/io/input_file.hpp>

namespace millrace::detail {

struct IdxImages {
  std::int64_t count = 0;
  int height = 0;
  int width = 0;
  int channels = 1;
  Bytes pixels;  // [count, height, width, channels]
};

/// Whether a file that starts with `head` is in the IDX format, with elements of any type.
bool is_idx(std::string_view head);

/// These return at least one item, or throw InputError.
IdxImages read_idx_images(InputFile file);
std::vector<std::int32_t> read_idx_labels(InputFile file);

}  // namespace millrace::detail
