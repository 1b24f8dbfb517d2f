#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <millrace/datasets/download.hpp>
#include <millrace/datasets/image_array.hpp>
#include <millrace/datasets/reading.hpp>

namespace millrace {

enum class Split : std::uint8_t { train, test };

struct MnistOptions {
  /// A CSV file's label column, by name or by position from 1; found if empty.
  std::string target;
  /// Whether files that are named as EMNIST's, which holds its images transposed, are turned.
  bool upright = true;
  /// With `ReadingRules::version_1`, QMNIST's label files are not seen.
  TextDecoding decoding;
};

struct MnistPart {
  /// Null if the data has no test split, or one with no labels.
  std::shared_ptr<const ImageArray> images;
  std::vector<LeftOut> left_out;
  /// Whether it came from a CSV file, so that `MnistOptions::target` counted.
  bool has_columns = false;
};

/// Reads one split of MNIST or a relative, from IDX files, a CSV file or an `.npz` file;
/// docs/reference/images.md describes the layouts. Throws InputError.
MnistPart open_mnist(const std::filesystem::path& data, Split split,
                     const MnistOptions& options = {});

/// The images of `open_mnist`. Throws InputError if there are none.
std::shared_ptr<const ImageArray> load_mnist(const std::filesystem::path& data, Split split);

/// Whether `data` holds the split. Half a split of IDX files counts, so that `load_mnist` reports
/// the missing file. Throws InputError if it is unclear which set is meant.
bool has_mnist(const std::filesystem::path& data, Split split);

/// The folder of MNIST in the cache, downloaded first if need be. Throws DownloadError.
std::filesystem::path fetch_mnist();

}  // namespace millrace
