#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/formats/digit_set.hpp>
#include <millrace/datasets/formats/mnist_folder.hpp>
#include <millrace/datasets/io/local_path.hpp>
#include <millrace/datasets/mnist.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;

void check_folder(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator listing(folder, error);
  if (!error) return;
  detail::refuse_address_or_pattern(folder);
  detail::refuse(folder,
                 "cannot be opened ({}); name a CSV file, an .npz file, or the folder that holds "
                 "train-images-idx3-ubyte.gz",
                 error.message());
}

bool is_one_file(const fs::path& data) {
  std::error_code error;
  return fs::exists(data, error) && !fs::is_directory(data, error);
}

void check_complete(const detail::MnistFiles& files, Split split) {
  const bool no_images = files.images(split).empty();
  if (!no_images && !files.labels(split).empty()) return;
  const bool is_qmnist = files.prefix.starts_with("qmnist");
  const std::string_view test = files.prefix.starts_with("emnist") || is_qmnist ? "test" : "t10k";
  const std::string_view labels = is_qmnist ? "labels-idx2-int" : "labels-idx1-ubyte";
  detail::refuse(
      files.folder,
      "{}{}-{} is missing (with or without .gz{}); put it there or name the folder that holds it",
      files.prefix, split == Split::train ? "train" : test,
      no_images ? "images-idx3-ubyte" : labels, files.empty() ? ", also under MNIST/raw" : "");
}

detail::DigitSet read_idx_pair(const detail::MnistFiles& files, Split split) {
  check_complete(files, split);
  detail::DigitSet set{.images = detail::read_idx_images(detail::InputFile(files.images(split))),
                       .labels = detail::read_idx_labels(detail::InputFile(files.labels(split)))};
  if (std::ssize(set.labels) != set.images.count) {
    detail::refuse(
        files.labels(split),
        "holds {} labels, but {} holds {} images; use files of one data set and one split",
        set.labels.size(), files.images(split).string(), set.images.count);
  }
  return set;
}

/// `file` is the one that holds the images.
MnistPart part_of(detail::DigitSet set, const fs::path& file, Split split, bool upright) {
  detail::IdxImages& images = set.images;
  if (images.count == 0) return {.left_out = std::move(set.left_out)};
  if (set.labels.empty()) {
    if (split == Split::train) {
      detail::refuse(file,
                     "has images and no labels; name labelled data, or give a CSV file to predict");
    }
    return {.left_out = {{"the test images of " + file.filename().string(), images.count,
                          "they have no labels"}}};
  }
  if (upright && detail::turn_emnist_upright(images, file) && split == Split::train) {
    notice("EMNIST stores its images transposed; they are read upright.");
  }
  return {.images = std::make_shared<ImageArray>(images.height, images.width, images.channels,
                                                 std::move(images.pixels), std::move(set.labels)),
          .left_out = std::move(set.left_out)};
}

/// An `.npz` file has both splits; a table is the one that it was named or found for.
MnistPart open_mnist_file(const fs::path& file, Split split, const MnistOptions& options,
                          Split split_of_table) {
  const std::string head(detail::InputFile(file).head());
  if (detail::is_idx(head)) {
    detail::refuse(
        file, "is not a folder; name the folder that holds the IDX files of images and labels");
  }
  if (head.starts_with("PK\3\4")) {
    return part_of(detail::read_digit_arrays(file, split), file, split, false);
  }
  if (split != split_of_table) return {};
  MnistPart part = part_of(detail::read_digit_table(file, options), file, split, options.upright);
  part.has_columns = true;
  return part;
}

}  // namespace

MnistPart open_mnist(const fs::path& data, Split split, const MnistOptions& options) {
  if (is_one_file(data)) return open_mnist_file(data, split, options, Split::train);
  check_folder(data);
  const auto files = detail::find_mnist_files(data, options.decoding.rules);
  if (files.empty()) {
    const detail::DigitFiles others = detail::find_digit_files(data);
    const fs::path& file = split == Split::train ? others.train : others.test;
    if (!file.empty()) {
      MnistPart part = open_mnist_file(file, split, options, split);
      for (const fs::path& unused :
           split == Split::train ? others.unused : std::vector<fs::path>{}) {
        part.left_out.push_back(
            {unused.filename().string(), 1, "it is named neither train nor test"});
      }
      return part;
    }
  }
  if (split == Split::test && !files.has(split)) return {};
  return part_of(read_idx_pair(files, split), files.images(split), split, options.upright);
}

std::shared_ptr<const ImageArray> load_mnist(const fs::path& data, Split split) {
  auto images = open_mnist(data, split).images;
  if (!images) detail::refuse(data, "has no labelled test images; name data that has them");
  return images;
}

bool has_mnist(const fs::path& data, Split split) {
  if (!is_one_file(data)) {
    const auto files = detail::find_mnist_files(data, ReadingRules::version_2);
    if (!files.empty()) return files.has(split);
    const detail::DigitFiles others = detail::find_digit_files(data);
    if ((split == Split::train ? others.train : others.test).empty()) return false;
  }
  return open_mnist(data, split).images != nullptr;
}

fs::path fetch_mnist() {
  return fetch({
      .name = "mnist",
      .servers = {"https://ossci-datasets.s3.amazonaws.com/mnist",
                  "https://storage.googleapis.com/cvdf-datasets/mnist"},
      .files =
          {{.name = "train-images-idx3-ubyte.gz",
            .checksum = "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            .max_bytes = 9'912'422},
           {.name = "train-labels-idx1-ubyte.gz",
            .checksum = "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            .max_bytes = 28'881},
           {.name = "t10k-images-idx3-ubyte.gz",
            .checksum = "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            .max_bytes = 1'648'877},
           {.name = "t10k-labels-idx1-ubyte.gz",
            .checksum = "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            .max_bytes = 4'542}},
  });
}

}  // namespace millrace
