#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include <fmt/format.h>

#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/formats/hdf5/array_labels.hpp>

namespace millrace::detail::hdf5 {
namespace {

Labels labels_of_texts(const std::vector<std::string>& texts) {
  std::map<std::string, std::int32_t> positions;
  for (const auto& text : texts) positions[text];
  Labels labels;
  for (auto& [name, position] : positions) {
    position = static_cast<std::int32_t>(labels.names.size());
    labels.names.push_back({.name = name});
  }
  for (const auto& text : texts) labels.values.push_back(positions[text]);
  return labels;
}

}  // namespace

Labels read_labels(const Array& array, const Array& images, const std::vector<ImageClass>& names) {
  const std::int64_t count = images.rows();
  const bool one_hot = array.is_numeric() && array.extents.size() == 2 && array.rows() == count &&
                       array.extents[1] > 1;
  if (!one_hot && array.elements != count) {
    refuse(array.file.path(), fmt::format("{} is not one label for each image of {}; save the two "
                                          "with the same first extent",
                                          array.description(), images.description()));
  }
  if (array.kind == Array::Kind::text) return labels_of_texts(array.texts());
  const std::vector<double> stored = array.reals();
  const std::int64_t width = std::ssize(stored) / count;
  const std::int64_t classes = names.empty() ? max_classes : std::ssize(names);
  Labels labels{.values = std::vector<std::int32_t>(count), .names = names};
  for (std::int64_t i = 0; i < count; ++i) {
    const auto row = std::span(stored).subspan(i * width, width);
    const auto hot = std::ranges::find(row, 1.0);
    if (one_hot && (hot == row.end() || std::ranges::count(row, 0.0) != width - 1)) {
      refuse(array.place(), fmt::format("row {} is not one-hot; save one class for each image", i));
    }
    const double label = one_hot ? static_cast<double>(hot - row.begin()) : row[0];
    if (!(label >= 0 && label < static_cast<double>(classes)) || label != std::floor(label)) {
      refuse(array.place(),
             fmt::format("image {} has the label {}; save whole numbers from 0 to {}", i, label,
                         classes - 1));
    }
    labels.values[i] = static_cast<std::int32_t>(label);
  }
  return labels;
}

}  // namespace millrace::detail::hdf5
