#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

/// No image file, and no record of any data set, is larger.
constexpr std::int64_t max_record_bytes = std::int64_t{512} << 20U;

/// Gives `record` bytes of its own, which are not initialised, and returns them.
std::span<std::byte> allocate_bytes(Record& record, std::size_t size);

/// A record of the file's bytes, with the path as its name. Throws InputError.
Record read_file_record(std::string path);

}  // namespace millrace::detail
