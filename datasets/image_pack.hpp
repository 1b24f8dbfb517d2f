#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include <millrace/datasets/image_data.hpp>

namespace millrace {

/// Writes one HDF5 file that `open_image_data` reads with random access (see
/// docs/reference/images.md). Its memory does not grow with the images. Until `finish`, nothing is
/// at `file`; a writer that is destroyed before that leaves nothing behind.
class PackWriter {
 public:
  enum class Part : std::uint8_t { train, val, test };

  /// Throws `InputError` if `file` exists, or cannot be made.
  PackWriter(const std::filesystem::path& file, std::vector<ImageClass> classes);
  PackWriter(PackWriter&&) noexcept;
  PackWriter& operator=(PackWriter&&) noexcept;
  ~PackWriter();

  /// Keeps the record's bytes, label, name and raw size as they are.
  void add(Part part, const Record& record);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
