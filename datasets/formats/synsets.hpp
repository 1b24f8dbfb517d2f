#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string_view>

#include <millrace/datasets/image_data.hpp>

namespace millrace::detail {

inline constexpr std::int64_t max_devkit_file_bytes = 64 << 20;

/// The classes in the `meta.mat` of ImageNet's development kit, by its own numbers: the entries of
/// `synsets` that have no children. The name is the WordNet id. Throws `InputError`.
std::map<std::int64_t, ImageClass> read_synsets(std::string_view bytes,
                                                const std::filesystem::path& file);

}  // namespace millrace::detail
