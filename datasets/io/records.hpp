#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

/// Throws Error unless `index` is in [0, size).
void check_index(std::int64_t index, std::int64_t size);

/// A data set that holds its labels in memory.
class LabelledDataset : public Dataset {
 public:
  explicit LabelledDataset(std::vector<std::int32_t> labels) : labels_(std::move(labels)) {}

  std::int64_t size() const final { return std::ssize(labels_); }
  std::int32_t label(std::int64_t index) const final {
    check_index(index, size());
    return labels_[index];
  }

 protected:
  std::vector<std::int32_t> labels_;
};

/// No image file, and no record of any data set, is larger.
constexpr std::int64_t max_record_bytes = std::int64_t{512} << 20U;

/// Gives `record` bytes of its own, which are not initialised, and returns them.
std::span<std::byte> allocate_bytes(Record& record, std::size_t size);

/// A record of the file's bytes, with the path as its name. Throws InputError.
Record read_file_record(std::string path);

/// A hash against mix-ups, not against forgery. Checkpoints store it, so it must never change.
std::string fingerprint_of_bytes(std::initializer_list<std::span<const std::byte>> parts);
/// The same for contiguous ranges of any elements.
std::string fingerprint_of(const auto&... parts) {
  return fingerprint_of_bytes({std::as_bytes(std::span(parts))...});
}

/// Of a set's size, its labels if it `has_labels`, and evenly spaced samples: some 64 MiB of them,
/// and at most 1,024 files.
std::string fingerprint_of_samples(const Dataset& set, bool has_labels);

/// The name of a table's column that has none; `index` counts from 0.
std::string default_column_name(std::size_t index);

}  // namespace millrace::detail
