#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <millrace/models/parameters.hpp>

namespace millrace {

struct WeightFile {
  Weights weights;
  /// Integer scalars, such as PyTorch's "bn1.num_batches_tracked".
  std::map<std::string, std::int64_t> counters;
  std::map<std::string, std::string> metadata;
  /// Arrays of integers or truth values, such as masks, which are neither read nor written.
  std::vector<std::string> skipped;
};

/// Reads F32, F16, BF16 and F64 tensors as f32. Throws `InputError` for a file that is missing,
/// damaged or of another kind, naming the tensor where one is at fault. A file whose name ends
/// in ".index.json" is an index, and all the shards that it names are read.
WeightFile read_safetensors(const std::filesystem::path& file);

/// `file` is replaced only once the new one is on the disk.
void write_safetensors(const std::filesystem::path& file, const WeightFile& content);

}  // namespace millrace
