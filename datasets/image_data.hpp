#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/datasets/reading.hpp>

namespace millrace {

struct ImageClass {
  /// What the data calls it, such as a folder's name: "n01440764", "airplane", "7".
  std::string name;
  /// From a class list, such as "tench, Tinca tinca"; may be empty.
  std::string description;

  bool operator==(const ImageClass&) const = default;
};

struct ImageDataOptions {
  /// The classes of a saved model, which names in the data map to. A name that is not among them is
  /// an error. If empty, they come from the class list, else from the training set.
  std::vector<ImageClass> classes;
  /// A file with a line for each class. If empty, a `synset_words.txt` or `LOC_synset_mapping.txt`
  /// that lies with the data is used.
  std::filesystem::path class_list;
  /// The labels of a flat validation folder. If empty, the usual files are looked for.
  std::filesystem::path val_labels;
  /// A part that is not wanted is null, and is read only as far as the others need it.
  /// `wants_val` is for the test set too.
  bool wants_train = true;
  bool wants_val = true;
  /// Of a validation and a test folder, `val` is then the second.
  bool prefers_test = false;
  /// A table of labels for flat folders, and its column. If empty, they are looked for.
  std::filesystem::path labels;
  std::string label_column;
  /// "text" or "number": how the data's own classes are sorted if they are numbered. If empty,
  /// folders sort as text.
  std::string class_order;
  TextDecoding decoding;
  /// For HDF5 arrays of pixels, which become 8-bit RGB as they are read.
  PixelReading pixel_reading;
  /// Whether a validation folder with no labels is an error. Otherwise it is left out, as such a
  /// test folder always is.
  bool needs_val = true;
  /// The disk that fetched and unpacked shards may take on this host.
  std::int64_t shard_cache_bytes = default_shard_cache_bytes;
};

/// Labelled images. A record is an image file's bytes, or raw pixels.
struct ImageData {
  /// Either is null if the data has no such part. Data that is not divided at all is `train`, also
  /// if only `val` was wanted. A test set with no validation set beside it, such as CIFAR's, is
  /// `val`.
  DatasetPtr train, val;
  std::vector<ImageClass> classes;
  /// 16 hexadecimal digits that tell one training set from another, wherever it lies.
  std::string fingerprint;
  /// A labelled test set beside `val`; else null.
  DatasetPtr test;
  std::vector<LeftOut> left_out;
  /// Whether `val` is what the data calls its test set.
  bool val_is_test = false;
};

/// Opens CIFAR-10 or CIFAR-100, class folders, ImageNet, HDF5 arrays, a pack or shards, for which
/// `path` may be a list or an address (see docs/reference/images.md). Progress goes to `notice`.
/// Throws `InputError`.
ImageData open_image_data(const std::filesystem::path& path, const ImageDataOptions& options = {});

/// Reads a class list as `ImageDataOptions::class_list` does. Throws `InputError`.
std::vector<ImageClass> read_class_list(const std::filesystem::path& file,
                                        const TextDecoding& decoding = {});

/// These files in this order, with no labels. A folder stands for the images in it and below it,
/// sorted. Throws `InputError` if one is not there, or if there are none.
DatasetPtr image_files(const std::vector<std::filesystem::path>& paths);

/// One file's bytes, with its path as the name and no label. Throws `InputError`.
Record read_image_file(std::string path);

/// The archive of CIFAR-10 or CIFAR-100 in the cache, downloaded first if need be, for
/// `open_image_data`. Throws `DownloadError`.
std::filesystem::path fetch_cifar(int classes = 10);

}  // namespace millrace
