#include <string>

#include <fmt/format.h>

#include <millrace/datasets/formats/hdf5/arrays.hpp>
#include <millrace/datasets/formats/hdf5/pack_reader.hpp>
#include <millrace/datasets/formats/hdf5_data.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

bool is_hdf5(const fs::path& file) {
  const hdf5::Lock lock;
  return H5Fis_accessible(file.c_str(), hdf5::file_access().id()) > 0;
}

ImageData open_hdf5(const std::vector<fs::path>& files, const ImageDataOptions& options) {
  const hdf5::Lock lock;
  std::vector<hdf5::File> opened;
  for (const auto& path : files) {
    const hdf5::File& file = opened.emplace_back(path, options.decoding);
    const auto format = file.texts_of_attribute("format");
    if (format == std::vector<std::string>{"millrace-checkpoint"}) {
      refuse(path, "is a checkpoint, not a set of images; name the data");
    }
    if (format != std::vector<std::string>{hdf5::pack_format}) continue;
    if (files.size() == 1) return hdf5::open_pack(file, options);
    refuse(path.parent_path(),
           fmt::format("holds several HDF5 files; name one, such as {}", path.string()));
  }
  return hdf5::open_arrays(opened, options);
}

}  // namespace millrace::detail
