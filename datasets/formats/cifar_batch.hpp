#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/io/bytes.hpp>

namespace millrace::detail {

constexpr int cifar_side = 32;
constexpr int cifar_channels = 3;

struct CifarBatch {
  Bytes pixels;  // [count, 32, 32, 3]
  /// None is negative.
  std::vector<std::int32_t> labels;
};

// Each of these reads the bytes of `file`, and gives at least one item or throws InputError.

/// A record is `label_bytes` of labels, of which the last counts, and three planes.
CifarBatch read_binary_batch(std::string_view bytes, int label_bytes,
                             const std::filesystem::path& file);
CifarBatch read_python_batch(std::string_view bytes, const std::filesystem::path& file);
/// From lines of text, or from a pickle.
std::vector<ImageClass> read_cifar_names(std::string_view bytes, const std::filesystem::path& file,
                                         const TextDecoding& decoding);

}  // namespace millrace::detail
