#include <algorithm>
#include <memory>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/folders/folder_layout.hpp>
#include <millrace/datasets/folders/version_1.hpp>
#include <millrace/datasets/formats/cifar_files.hpp>
#include <millrace/datasets/formats/class_list.hpp>
#include <millrace/datasets/formats/hdf5/arrays.hpp>
#include <millrace/datasets/formats/hdf5/pack_reader.hpp>
#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/io/archive.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/local_path.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/io/text_file.hpp>
#include <millrace/datasets/shards/shard_data.hpp>
#include <millrace/datasets/shards/shard_names.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;
namespace hdf5 = detail::hdf5;
namespace layouts = detail::layouts;
using detail::Folder;
using detail::refuse;

bool is_hdf5(const fs::path& file) {
  const hdf5::Lock lock;
  return H5Fis_accessible(file.c_str(), hdf5::file_access().id()) > 0;
}

/// Opens a pack, or arrays of images and labels. Several files hold the parts of one data set.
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
    refuse(path.parent_path(), "holds several HDF5 files; name one, such as {}", path.string());
  }
  return hdf5::open_arrays(opened, options);
}

/// Throws unless there is something at `path`.
bool is_folder(const fs::path& path) {
  std::error_code error;
  const auto status = fs::status(path, error);
  if (error) {
    detail::refuse_address_or_pattern(path);
    refuse(path, "cannot be opened ({}); check the path", error.message());
  }
  return fs::is_directory(status);
}

/// For data that has its labels in it. A model's options may be meant for its training data.
void refuse_label_table(const fs::path& path, const ImageDataOptions& options) {
  if (options.labels.empty() || !options.classes.empty()) return;
  refuse(path, "has labels of its own; --labels is for folders of image files");
}

ImageData open_file(const fs::path& file, const ImageDataOptions& options) {
  if (!fs::is_regular_file(file)) refuse(file, "is neither a regular file nor a folder");
  const detail::InputFile input(file);
  const std::string_view kind = detail::kind_of_file(input.head());
  const bool may_be_shard = detail::has_shard_name(file.native()) || kind == "a tar archive" ||
                            kind == "a Parquet file" || kind.starts_with("a zip archive");
  if (may_be_shard && !detail::is_cifar_archive(file) && !is_hdf5(file)) {
    return detail::open_shards(file, options);
  }
  refuse_label_table(file, options);
  if (is_hdf5(file)) return open_hdf5({file}, options);
  if (auto cifar = detail::open_cifar(file, options)) return std::move(*cifar);
  refuse(file,
         "is {}{}not a set of images; name a folder, a tar, zip or Parquet file, or an HDF5 file",
         kind, kind.empty() ? "" : ", ");
}

bool has_images_below(const Folder& folder, ReadingRules rules, int depth = 4) {
  return depth > 0 && std::ranges::any_of(folder.folders, [&](const std::string& name) {
           const Folder inner = detail::list_folder(folder.path / name, rules);
           return !inner.images.empty() || has_images_below(inner, rules, depth - 1);
         });
}

ImageData open_folder(const fs::path& path, const ImageDataOptions& options) {
  const ReadingRules rules = options.decoding.rules;
  const bool is_old = rules == ReadingRules::version_1;
  const Folder folder = detail::list_folder(path, rules);
  const bool has_shards = detail::holds_shards(folder, options);
  const auto find_layout = [&] {
    return is_old ? layouts::version_1::find_layout(folder, options)
                  : layouts::find_layout(folder, options);
  };
  const auto layout = has_shards ? layouts::FolderLayout() : find_layout();
  const auto open_folders = is_old ? layouts::version_1::open_folders : layouts::open_folders;
  if (layout.divided) return open_folders(layout, options);
  if (const fs::path cifar = detail::find_cifar(folder); !cifar.empty()) {
    refuse_label_table(cifar, options);
    return is_folder(cifar) ? detail::open_cifar(cifar, options).value()
                            : open_file(cifar, options);
  }
  std::vector<fs::path> arrays;
  std::vector<fs::path> archives;
  for (const auto& name : folder.others) {
    const fs::path file = path / name;
    if (detail::is_one_of(file.extension().string(), {".h5", ".hdf5", ".hdf"}))
      arrays.push_back(file);
    if (detail::has_archive_name(name)) archives.push_back(file);
  }
  if ((!arrays.empty() || !archives.empty()) && !has_images_below(folder, rules)) {
    // A model's weights may lie beside the images and their table.
    const bool is_flat =
        !is_old && !folder.images.empty() &&
        (!options.labels.empty() || std::ranges::any_of(folder.others, layouts::has_table_name));
    if (!arrays.empty() && !is_flat) {
      refuse_label_table(path, options);
      return open_hdf5(arrays, options);
    }
    if (folder.images.empty() && (!has_shards || detail::is_cifar_archive(archives[0]))) {
      return open_file(archives[0], options);
    }
  }
  return has_shards ? detail::open_shards(path, options) : open_folders(layout, options);
}

}  // namespace

ImageData open_image_data(const fs::path& path, const ImageDataOptions& options) {
  const bool is_old = options.decoding.rules == ReadingRules::version_1;
  ImageData data;
  try {
    if (detail::is_shard_list(path)) {
      data = detail::open_shards(path, options);
    } else {
      data = is_folder(path) ? open_folder(path, options) : open_file(path, options);
    }
  } catch (const InputError& error) {
    // Such runs went on without a validation set that they did not need, whatever its fault.
    if (!is_old || options.needs_val || !options.wants_val) throw;
    ImageDataOptions without = options;
    without.wants_val = false;
    data = open_image_data(path, without);
    data.left_out.push_back({"the validation set", 1, error.what()});
  }
  if (data.test && (!data.val || options.prefers_test)) {
    data.val = std::exchange(data.test, nullptr);
    data.val_is_test = !is_old;
  }
  if (data.fingerprint.empty()) data.fingerprint = detail::fingerprint_of();
  return data;
}

std::vector<ImageClass> read_class_list(const fs::path& file, const TextDecoding& decoding) {
  return detail::parse_class_list(
      detail::read_text_file(file, detail::max_class_list_mebibytes, decoding), file);
}

DatasetPtr image_files(const std::vector<fs::path>& paths) {
  const auto files = std::make_shared<detail::FileList>("");
  detail::Ignored ignored;
  for (const auto& path : paths) {
    if (is_folder(path)) {
      files->add_tree(path, ignored);
    } else {
      files->add_files("", {path.string()});
    }
  }
  ignored.report();
  if (paths.empty()) throw InputError("no images were given; name image files, or folders of them");
  if (files->size() == 0) refuse(paths[0], "holds no images; name image files, or folders of them");
  return files;
}

Record read_image_file(std::string path) {
  return detail::read_file_record(std::move(path));
}

fs::path fetch_cifar(int classes) {
  if (classes != 10 && classes != 100) {
    throw InputError(fmt::format("there is no CIFAR-{}; ask for 10 or 100 classes", classes));
  }
  const RemoteFile archive{
      .name = fmt::format("cifar-{}-binary.tar.gz", classes),
      .checksum = classes == 10
                      ? "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
                      : "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
      .max_bytes = classes == 10 ? 170'052'171 : 168'513'733};
  return fetch({.name = fmt::format("cifar{}", classes),
                .servers = {"https://www.cs.toronto.edu/~kriz"},
                .files = {archive}}) /
         archive.name;
}

}  // namespace millrace
