#include <catch2/generators/catch_generators.hpp>

#include "datasets/image_data/hdf5_file.hpp"
#include "datasets/image_data/samples.hpp"

namespace millrace::testing {
namespace {
using Storage = Hdf5File::Storage;

/// Three images of 1 by 2 pixels, with channels last.
const Texts images{"abcdef", "ghijkl", "mnopqr"};
const std::string pixels = "abcdefghijklmnopqr";

struct Arrays : ScratchFolder {
  std::filesystem::path file = path() / "data.h5";

  void put_images(const std::string& name) const {
    Hdf5File(file).put(name, H5T_NATIVE_UINT8, {3, 1, 2, 3}, pixels.data(), {});
  }
};

TEST_CASE("an array that changes while it is in use is no bad sample") {
  const Arrays arrays;
  Hdf5File(arrays.file).put("labels", {1, 0, 2});
  arrays.put_images("images");
  last_write_time(arrays.file, last_write_time(arrays.file) - std::chrono::hours(1));
  const DatasetPtr train = open_image_data(arrays.file).train;
  std::string bytes = read_text(arrays.file);
  write_text(arrays.file, bytes.replace(bytes.find(pixels), 3, "xyz"));
  try {
    train->get(0);
    FAIL("other pixels were read");
  } catch (const Error& error) {
    CHECK(dynamic_cast<const InputError*>(&error) == nullptr);
    CHECK(std::string(error.what()).starts_with(arrays.file.string() + ": changed while"));
  }
}

TEST_CASE("images come with channels last, however they are stored") {
  const Arrays arrays;
  Hdf5File(arrays.file).put("labels", {1, 0, 2});
  const auto put = [&](hid_t type, const std::vector<hsize_t>& shape, const void* values,
                       const Storage& storage = {}) {
    Hdf5File(arrays.file).put("images", type, shape, values, storage);
  };
  SECTION("bytes") {
    put(H5T_NATIVE_UINT8, {3, 1, 2, 3}, pixels.data(),
        GENERATE(Storage{}, Storage{{2, 1, 2, 3}}, Storage{{2, 1, 1, 2}},
                 Storage{{2, 1, 2, 3}, true}));
  }
  SECTION("planes") {
    put(H5T_NATIVE_UINT8, {3, 3, 1, 2}, "adbecfgjhkilmpnqor");
  }
  SECTION("alpha") {
    put(H5T_NATIVE_UINT8, {3, 1, 2, 4}, "abc_def_ghi_jkl_mno_pqr_");
  }
  SECTION("reals to 1 or to 255") {
    const double white = GENERATE(1, 255);
    std::vector<double> values;
    for (const char pixel : pixels) values.push_back(pixel * white / 255);
    put(H5T_NATIVE_DOUBLE, {3, 1, 2, 3}, values.data());
  }
  SECTION("wider integers") {
    const int factor = GENERATE(1, 257);
    Numbers values;
    for (const char pixel : pixels) values.push_back(pixel * factor);
    put(H5T_NATIVE_INT, {3, 1, 2, 3}, values.data());
  }
  const ImageData data = open_image_data(arrays.path());
  CHECK(contents_of(data.train) == images);
  CHECK(labels_of(data.train) == Numbers{1, 0, 2});
  CHECK(names_of(data.classes) == Texts{"0", "1", "2"});
  const Record record = data.train->get(2);
  CHECK(Numbers{record.height, record.width, record.channels} == Numbers{1, 2, 3});
  static const std::string fingerprint = data.fingerprint;
  CHECK(data.fingerprint == fingerprint);
}

TEST_CASE("arrays take a background and a range of pixels") {
  const Arrays arrays;
  const std::vector<std::uint8_t> with_alpha{'a', 'b', 'c', 255, 'a', 'b', 'c', 0};
  Hdf5File(arrays.file)
      .put("labels", {1, 0})
      .put("images", H5T_NATIVE_UINT8, {2, 1, 1, 4}, with_alpha.data(), {});
  CHECK(
      contents_of(open_image_data(arrays.file, {.pixel_reading = {Colour{'x', 'y', 'z'}}}).train) ==
      Texts{"abc", "xyz"});
  const std::vector<std::uint16_t> deep{4 * 'a', 2000};
  Hdf5File(arrays.file).put("images", H5T_NATIVE_UINT16, {2, 1, 1}, deep.data(), {});
  CHECK(contents_of(open_image_data(arrays.file, {.pixel_reading = {.range = 4 * 255}}).train) ==
        Texts{"a", "\xff"});
}

TEST_CASE("the parts are told by groups, prefixes, suffixes or files") {
  const Arrays arrays;
  const Texts names =
      GENERATE(Texts{"train/images", "train/labels", "val/images", "val/labels"},
               Texts{"X_train", "y_train", "X_test", "y_test"},
               Texts{"train_set_x", "train_set_y", "valid_set_x", "valid_set_y"},
               Texts{"data/Training", "labels/Training", "data/Validation", "labels/Validation"});
  arrays.put_images(names[0]);
  Hdf5File(arrays.file)
      .put(names[1], {1, 0, 2})
      .put(names[2], H5T_NATIVE_UINT8, {1, 2, 3}, "uvwxyz", {})
      .put(names[3], {2})
      .put_texts("class_names", {"cat", "dog", "fox"});
  const ImageData data = open_image_data(arrays.file);
  CHECK(names_of(data.classes) == Texts{"cat", "dog", "fox"});
  CHECK(contents_of(data.train) == images);
  CHECK(contents_of(data.val) == Texts{"uvwxyz"});
  CHECK(data.val->get(0).channels == 1);
  const ImageData mapped =
      open_image_data(arrays.file, {.classes = classes_named({"fox"}), .wants_train = false});
  CHECK(!mapped.train);
  CHECK(labels_of(mapped.val) == Numbers{0});

  const ScratchFolder pair;
  Hdf5File(pair / "train.h5").put("x", {1, 2}, {2, 1, 1}).put("y", {0, 1});
  Hdf5File(pair / "test.h5").put("x", {3}, {1, 1, 1}).put("y", {1});
  CHECK(contents_of(open_image_data(pair.path()).val) == Texts{"\3"});
}

TEST_CASE("labels may be a column, a row, one-hot, reals or text") {
  const Arrays arrays;
  arrays.put_images("pictures");
  const std::vector<float> reals{1, 0, 2};
  for (int form = 0; form < 5; ++form) {
    if (form == 0) Hdf5File(arrays.file).put("y", {1, 0, 2}, {3, 1}).put("sizes", {7, 8, 9});
    if (form == 1) Hdf5File(arrays.file).put("y", {1, 0, 2}, {1, 3});
    if (form == 2) Hdf5File(arrays.file).put("y", {0, 1, 0, 1, 0, 0, 0, 0, 1}, {3, 3});
    if (form == 3) Hdf5File(arrays.file).put("y", H5T_NATIVE_FLOAT, {3}, reals.data(), {});
    if (form == 4) Hdf5File(arrays.file).put_texts("y", {"dog", "cat", "fox"});
    CHECK(labels_of(open_image_data(arrays.file).train) == Numbers{1, 0, 2});
  }
}

TEST_CASE("an array far larger than memory is read a row at a time") {
  const Arrays arrays;
  const Notices notices;
  Hdf5File(arrays.file)
      .put("images", H5T_NATIVE_UINT8, {1'000'000, 512, 512, 3}, nullptr, {{1, 512, 512, 3}, true})
      .put("labels", H5T_NATIVE_INT, {1'000'000}, nullptr, {});
  // Only a run of version 1 takes images that were never written.
  const ImageData data =
      open_image_data(arrays.file, {.decoding = {.rules = ReadingRules::version_1}});
  CHECK((bytes_of(data.train->get(999'999)) == std::string(512 * 512 * 3, '\0')));
  CHECK(notices.mention("a pack of it"));
}

TEST_CASE("storage that was never written is refused") {
  const Arrays arrays;
  const Storage storage = GENERATE(Storage{}, Storage{{2, 1, 2, 3}}, Storage{{1, 1, 1, 3}, true});
  Hdf5File(arrays.file)
      .put("images", H5T_NATIVE_UINT8, {3, 1, 2, 3}, nullptr, storage)
      .put("labels", {1, 0, 2});
  check_not_opened(arrays.file, {"/images", "never written"});
  {
    const Hdf5File file(arrays.file);
    const hid_t array = H5Dopen2(file.id(), "images", H5P_DEFAULT);
    const hid_t space = H5Dget_space(array);
    const std::vector<hsize_t> start(4);
    const std::vector<hsize_t> first{1, 1, 2, 3};
    H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, first.data(), nullptr);
    H5Dwrite(array, H5T_NATIVE_UINT8, space, space, H5P_DEFAULT, pixels.data());
    H5Sclose(space);
    H5Dclose(array);
  }
  check_not_opened(arrays.file,
                   {"/images", storage.chunk.empty() ? "all zeros" : "chunks were never"});
  arrays.put_images("images");
  Hdf5File(arrays.file).put("labels", H5T_NATIVE_INT, {3}, nullptr, {});
  check_not_opened(arrays.file, {"/labels", "never written"});
}

TEST_CASE("test arrays come beside validation ones, or are left out if they have no labels") {
  const Arrays arrays;
  for (const char* name : {"x_train", "x_val", "x_test"}) arrays.put_images(name);
  Hdf5File(arrays.file).put("y_train", {1, 0, 2}).put("y_val", {0, 0, 1});
  CHECK(left_out_of(open_image_data(arrays.file)) == Texts{"/x_test 3"});
  Hdf5File(arrays.file).put("y_test", {-1, -1, -1});
  CHECK(!open_image_data(arrays.file).test);
  Hdf5File(arrays.file).put("y_test", {2, 2, 1});
  const ImageData data = open_image_data(arrays.file);
  CHECK(labels_of(data.val) == Numbers{0, 0, 1});
  CHECK(labels_of(data.test) == Numbers{2, 2, 1});
}

TEST_CASE("of several arrays of labels, one must be named") {
  const Arrays arrays;
  arrays.put_images("train/images");
  arrays.put_images("val/images");
  Hdf5File(arrays.file).put("train/breed", {1, 0, 2}).put("train/age", {0, 1, 1});
  Hdf5File(arrays.file).put("val/breed", {2, 2, 0}).put("val/age", {1, 1, 1});
  check_not_opened(arrays.file, {"several arrays", "--label-column"});
  CHECK(labels_of(open_image_data(arrays.file, {.label_column = "breed"}).val) == Numbers{2, 2, 0});
  check_not_opened(arrays.file, {"no labels 'colour'"}, {.label_column = "colour"});
}

TEST_CASE("arrays that do not fit are named") {
  const Arrays arrays;
  const auto check = [&](const Texts& parts) { check_not_opened(arrays.file, parts); };
  Hdf5File(arrays.file).put("weights", {1, 2});
  check({"no images", "/weights (2)"});
  arrays.put_images("a");
  check({"no labels for /a (3, 1, 2, 3)"});
  Hdf5File(arrays.file).put("labels", {0, 1});
  check({"/labels (2) is not one label for each"});
  Hdf5File(arrays.file).put("labels", {0, -1, 1});
  check({"image 1 has the label -1"});
  Hdf5File(arrays.file).put("labels", {0, 1, 1, 1, 1, 0}, {3, 2});
  check({"row 1 is not one-hot"});
  Hdf5File(arrays.file).put("labels", {0, 1, 1});
  arrays.put_images("b");
  check({"several arrays that may be the images"});
  Hdf5File(arrays.file).put("images", {0, -90, 1}, {3, 1, 1});
  check({"image 1 has the value -90", "not normalised"});
  Hdf5File(arrays.file).put("images", H5T_NATIVE_UINT8, {3, 5, 5, 5}, nullptr, {});
  check({"/images (3, 5, 5, 5) is not an array of images"});
  arrays.put_images("images");
  arrays.put_images("val_images");
  Hdf5File(arrays.file).put("val_labels", {0, 2, 1});
  check({"/val_labels", "'2'"});
  std::filesystem::resize_file(arrays.file, 2000);
  check({"data.h5", "truncated"});
}

}  // namespace
}  // namespace millrace::testing
