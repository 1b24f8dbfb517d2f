#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include <millrace/datasets/mnist.hpp>

namespace millrace::detail {

/// The files of one data set in MNIST's format. The path of a missing file is empty.
struct MnistFiles {
  std::filesystem::path folder;
  /// What stands before the usual names, such as `emnist-digits-`.
  std::string prefix;
  /// Training images and labels, then test images and labels.
  std::array<std::filesystem::path, 4> paths;

  const std::filesystem::path& images(Split split) const {
    return paths[split == Split::train ? 0 : 2];
  }
  const std::filesystem::path& labels(Split split) const {
    return paths[split == Split::train ? 1 : 3];
  }
  /// Half a split counts.
  bool has(Split split) const { return !images(split).empty() || !labels(split).empty(); }
  bool empty() const { return !has(Split::train) && !has(Split::test); }
};

/// The most complete set in or under `folder`, so that the two splits never come from different
/// sets. Throws InputError if several are as good.
MnistFiles find_mnist_files(const std::filesystem::path& folder, ReadingRules rules);

/// The CSV or `.npz` files of one data set. The path of a missing split is empty.
struct DigitFiles {
  std::filesystem::path train, test;
  std::vector<std::filesystem::path> unused;
};

/// Among the files directly in `folder`. Throws InputError if several are for one split.
DigitFiles find_digit_files(const std::filesystem::path& folder);

}  // namespace millrace::detail
