#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

/// Throws Error unless `index` is in [0, size).
void check_index(std::int64_t index, std::int64_t size);

/// No image file, and no record of any data set, is larger.
constexpr std::int64_t max_record_bytes = std::int64_t{512} << 20U;

/// Gives `record` bytes of its own, which are not initialised, and returns them.
std::span<std::byte> allocate_bytes(Record& record, std::size_t size);

/// A record of the file's bytes, with the path as its name. Throws InputError.
Record read_file_record(std::string path);

/// A hash against mix-ups, not against forgery. Checkpoints store it, so it must never change.
std::string fingerprint_of(std::initializer_list<std::span<const std::byte>> parts);

/// Of a set's size, its labels if it `has_labels`, and evenly spaced samples: some 64 MiB of them,
/// and at most 1,024 files.
std::string fingerprint_of_samples(const Dataset& set, bool has_labels);

/// The name of a table's column that has none; `index` counts from 0.
std::string default_column_name(std::size_t index);

}  // namespace millrace::detail
