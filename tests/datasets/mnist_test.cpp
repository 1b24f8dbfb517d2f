#include <array>

#include <millrace/datasets/mnist.hpp>

#include "datasets/helpers.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

const std::string images = idx({2, 2, 3}, "abcdefghijkl");
const std::string labels = idx({2}, "\x1a\x03");
const std::string images_name = "train-images-idx3-ubyte";
const std::string labels_name = "train-labels-idx1-ubyte";

void write_split(const fs::path& folder, const std::string& prefix = "") {
  write_text(folder / (prefix + images_name), images);
  write_text(folder / (prefix + labels_name), labels);
}

void check_loads(const fs::path& folder, Split split = Split::train) {
  CHECK(has_mnist(folder, split));
  const auto loaded = load_mnist(folder, split);
  REQUIRE(loaded->size() == 2);
  CHECK(std::array{loaded->height(), loaded->width(), loaded->channels()} == std::array{2, 3, 1});
  CHECK(loaded->classes() == 27);
  CHECK(bytes_of(loaded->get(1)) == "ghijkl");
  CHECK(loaded->get(1).label == 3);
}

TEST_CASE("IDX files are found under the names and in the places that people have them") {
  const std::vector<std::array<std::string, 2>> namings{
      {images_name, labels_name},
      {images_name + ".gz", labels_name + ".gz"},
      {"train-images.idx3-ubyte", "train-labels.idx1-ubyte.gz"},
      {"TRAIN-IMAGES-IDX3-UBYTE.GZ", "train_labels_idx1_ubyte"},
      {images_name + "/" + images_name, labels_name + "/train-labels.idx1-ubyte"},
      {"kmnist-" + images_name, "kmnist-" + labels_name}};
  for (const fs::path place : {"", "MNIST/raw", "FashionMNIST/raw", "raw"}) {
    for (const auto& names : namings) {
      for (const bool packed : {false, true}) {
        CAPTURE(place, names, packed);
        const ScratchFolder folder;
        write_text(folder / place / names[0], packed ? gzipped(images) : images);
        write_text(folder / place / names[1], packed ? gzipped(labels) : labels);
        write_text(folder / place / ("._" + images_name), "resource fork");
        check_loads(folder.path());
        CHECK_FALSE(has_mnist(folder.path(), Split::test));
      }
    }
  }
}

TEST_CASE("the test split is called t10k or test") {
  for (const std::string name : {"t10k", "test"}) {
    const ScratchFolder folder;
    write_text(folder / (name + "-images-idx3-ubyte"), images);
    write_text(folder / (name + "-labels-idx1-ubyte"), labels);
    check_loads(folder.path(), Split::test);
  }
}

TEST_CASE("gzip files of several members, or with padding, load") {
  const ScratchFolder folder;
  write_text(folder / images_name, gzipped(images.substr(0, 7)) + gzipped(images.substr(7)));
  write_text(folder / labels_name, gzipped(labels) + std::string(100, '\0'));
  check_loads(folder.path());
}

TEST_CASE("one data set is chosen for both splits, or none") {
  const ScratchFolder folder;
  write_split(folder / "FashionMNIST/raw");
  write_split(folder / "KMNIST/raw");
  check_refused([&] { load_mnist(folder.path(), Split::train); }, {"several", "KMNIST", "Fashion"});

  write_split(folder / "MNIST/raw");
  write_text(folder / "FashionMNIST/raw" / images_name, "not this one");
  write_text(folder / "t10k-images-idx3-ubyte", images);
  check_loads(folder.path());
  CHECK_FALSE(has_mnist(folder.path(), Split::test));

  write_split(folder / "emnist", "emnist-digits-");
  write_split(folder / "emnist", "emnist-letters-");
  check_refused([&] { load_mnist(folder / "emnist", Split::train); },
                {"emnist-digits-", "letters"});
}

TEST_CASE("what is missing is named") {
  const ScratchFolder folder;
  const auto load = [](const fs::path& path) { return [=] { load_mnist(path, Split::train); }; };
  check_refused(load(folder / "typo"), {"typo", "cannot be opened"});
  CHECK_FALSE(has_mnist(folder / "typo", Split::train));
  check_refused(load(folder.path()), {folder.path(), images_name + " is missing"});

  write_text(folder / images_name, images);
  CHECK(has_mnist(folder.path(), Split::train));
  check_refused(load(folder.path()), {labels_name + " is missing"});
  check_refused(load(folder / images_name), {"is not a folder"});
  fs::create_symlink("nowhere", folder / labels_name);
  check_refused(load(folder.path()), {labels_name, "cannot be opened"});
}

TEST_CASE("a bad IDX file is refused with its name and the cause") {
  struct Case {
    std::string name;
    std::string content;
    std::string cause;
  };
  std::string floats = images;
  floats[2] = 0x0d;
  const std::vector<Case> cases{
      {images_name, "", "is empty"},
      {images_name, images.substr(0, 10), "inside its header"},
      {images_name, images.substr(0, 27), "ends early, after 27 bytes"},
      {images_name, images + "x", "is too long"},
      {images_name, labels, "holds labels"},
      {labels_name, images, "holds images"},
      {labels_name, idx({3}, "abc"), "holds 3 labels"},
      {images_name, "\n<!DOCTYPE html><title>403</title>", "web page"},
      {images_name, "version https://git-lfs.example/spec/v1", "Git LFS"},
      {images_name, "label,pixel0\n", "not an IDX file"},
      {images_name, floats, "type 0x0d"},
      {images_name, idx({0, 2, 3}, ""), "holds no data"},
      {images_name, idx({0xffffffff, 28, 28}, "abc"), "over the limit"},
      {images_name, idx({1, 0xffffffff, 0xffffffff}, "abc"), "over the limit"},
      {images_name, idx({5'000'000, 28, 28}, "abc"), "ends early"}};
  for (const auto& [name, content, cause] : cases) {
    for (const bool packed : {false, true}) {
      const ScratchFolder folder;
      write_split(folder.path());
      write_text(folder / name, packed ? gzipped(content) : content);
      check_refused([&] { load_mnist(folder.path(), Split::train); }, {folder / name, cause});
    }
  }
}

TEST_CASE("damaged gzip data is refused, also far from its start") {
  const ScratchFolder folder;
  write_split(folder.path());
  const std::string sound = gzipped(idx({2, 500, 500}, std::string(500'000, 'x')));
  const auto refused = [&](const std::string& content, const std::string& cause) {
    write_text(folder / images_name, content);
    check_refused([&] { load_mnist(folder.path(), Split::train); }, {images_name, cause});
  };
  refused(sound.substr(0, sound.size() / 2), "ends early");
  refused(sound.substr(0, sound.size() - 2), "ends early");
  refused(gzipped(sound), "gzipped twice");
  std::string wrong_sum = sound;
  ++wrong_sum[sound.size() - 6];
  refused(wrong_sum, "damaged");
}

TEST_CASE("real MNIST loads") {
  const auto train = load_mnist(test_data("mnist"), Split::train);
  const auto test = load_mnist(test_data("mnist"), Split::test);
  CHECK(train->size() == 60'000);
  CHECK(test->size() == 10'000);
  CHECK(train->get(0).label == 5);
  CHECK(test->get(9'999).label == 6);
  // Checkpoints store it, so it must stay.
  CHECK(train->fingerprint() == "7d24de5fa3c0b3af");
}

}  // namespace
}  // namespace millrace::testing
