#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <millrace/datasets/image_data.hpp>

#include "datasets/helpers.hpp"
#include "support/files.hpp"

namespace millrace::testing {

using Texts = std::vector<std::string>;
using Numbers = std::vector<int>;
/// Contents by path.
using Files = std::map<std::string, std::string>;

void write_files(const std::filesystem::path& folder, const Files& files);
/// Each file holds its own path, so a record shows where it came from.
void write_tree(const std::filesystem::path& folder, const Texts& paths);
/// The name's ending decides the format.
void write_archive(const std::filesystem::path& file, const Files& files);

Numbers labels_of(const DatasetPtr& dataset);
Texts contents_of(const DatasetPtr& dataset);
Texts names_of(const std::vector<ImageClass>& classes);
/// The name of each sample's class.
Texts classes_of(const ImageData& data, const DatasetPtr& part);
/// Each as "test/ 6".
Texts left_out_of(const ImageData& data);
std::vector<ImageClass> classes_named(const Texts& names);
void check_not_opened(const std::filesystem::path& path, const Texts& parts,
                      const ImageDataOptions& options = {});

/// A CIFAR image that differs with `label`, in each channel, row and column.
std::string cifar_pixels(int label, bool planar);
/// With `coarse`, each record starts with one more label, as CIFAR-100's do.
std::string binary_batch(const Numbers& labels, bool coarse = false);

enum class PickleStyle : std::uint8_t { python2, protocol2, protocol4, protocol5 };

std::string python_batch(const Numbers& labels, PickleStyle style,
                         const std::string& key = "labels");
std::string python_names(const Texts& names, const std::string& key = "label_names");

}  // namespace millrace::testing
