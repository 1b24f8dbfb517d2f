#include <array>
#include <utility>

#include <fmt/format.h>
#include <zlib.h>

#include <millrace/datasets/mnist.hpp>

#include "datasets/helpers.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
using namespace std::string_literals;

/// Two images of 2 by 2 pixels, of the classes 3 and 1.
const std::string two_glyphs = "\0\x33\x66\0\0\xff\x99\0"s;

void check_two_glyphs(const MnistPart& part, const std::string& pixels = two_glyphs) {
  REQUIRE(part.images);
  REQUIRE(part.images->size() == 2);
  CHECK(std::array{part.images->height(), part.images->width()} == std::array{2, 2});
  CHECK(bytes_of(part.images->get(0)) + bytes_of(part.images->get(1)) == pixels);
  CHECK(std::array{part.images->label(0), part.images->label(1)} == std::array{3, 1});
}

MnistPart open_content(const std::string& content, const MnistOptions& options = {},
                       const std::string& name = "set", Split split = Split::train) {
  const ScratchFolder folder;
  write_text(folder / name, content);
  return open_mnist(folder / name, split, options);
}

template <class Element>
std::string packed(const std::vector<Element>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element)};
}

std::string npy_file(const std::string& type, const std::string& shape, const std::string& elements,
                     bool fortran_order = false) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}\n", type,
                  fortran_order ? "True" : "False", shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + elements;
}

/// A zip archive of stored files.
std::string npz_file(const std::vector<std::pair<std::string, std::string>>& arrays) {
  const auto words = [](const std::vector<std::size_t>& values) {
    return packed(std::vector<std::uint32_t>(values.begin(), values.end()));
  };
  std::string file;
  std::string directory;
  for (const auto& [name, content] : arrays) {
    const auto sum = crc32(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
    const std::string fields =
        "\x14\0\0\0\0\0\0\0\x21\0"s + words({sum, content.size(), content.size(), name.size() + 4});
    directory +=
        "PK\1\2\x14\0"s + fields + std::string(10, '\0') + words({file.size()}) + name + ".npy";
    file += "PK\3\4" + fields + name + ".npy" + content;
  }
  return file + directory + "PK\5\6" +
         words({0, arrays.size() * 0x10001, directory.size(), file.size()}) + std::string(2, '\0');
}

TEST_CASE("QMNIST's label is the first of its 8 columns") {
  const ScratchFolder folder;
  std::string rows(64, '\7');
  rows.replace(0, 4, "\0\0\0\3"s).replace(32, 4, "\0\0\0\1"s);
  std::string labels = idx({2, 8}, rows);
  labels[2] = 0x0c;
  write_text(folder / "qmnist-train-images-idx3-ubyte.gz", gzipped(idx({2, 2, 2}, two_glyphs)));
  write_text(folder / "qmnist-train-labels-idx2-int.gz", gzipped(labels));
  check_two_glyphs(open_mnist(folder.path(), Split::train));
  CHECK_FALSE(open_mnist(folder.path(), Split::test).images);
  check_refused(
      [&] {
        open_mnist(folder.path(), Split::train, {.decoding = {.rules = ReadingRules::version_1}});
      },
      {"is missing"});

  labels[12] = 1;
  write_text(folder / "qmnist-train-labels-idx2-int.gz", labels);
  check_refused([&] { load_mnist(folder.path(), Split::train); }, {"label 1 is not from 0 to 255"});
}

TEST_CASE("EMNIST is read upright, from IDX and CSV files, unless that is turned off") {
  const std::string upright = "\0\x66\x33\0\0\x99\xff\0"s;
  const ScratchFolder folder;
  write_text(folder / "emnist-mnist-train-images-idx3-ubyte", idx({2, 2, 2}, two_glyphs));
  write_text(folder / "emnist-mnist-train-labels-idx1-ubyte", idx({2}, "\3\1"));
  check_two_glyphs(open_mnist(folder.path(), Split::train), upright);
  check_two_glyphs(open_mnist(folder.path(), Split::train, {.upright = false}));
  check_two_glyphs(open_content("3,0,51,102,0\n1,0,255,153,0", {}, "emnist-letters-train.csv"),
                   upright);
}

TEST_CASE("a table of digits is read in the forms that people have") {
  for (const std::string& text :
       {"label,pixel0,pixel1,pixel2,pixel3\n3,0,51,102,0\n1,0,255,153,0\n"s,
        "3,0,51,102,0\r\n1,0,255,153,0"s, gzipped("0,51,102,0,3\n0,255,153,0,1\n"),
        "1x1,1x2,2x1,2x2,class\n0,51,102,0,3\n0,255,153,0,1\n"s,
        "\xef\xbb\xbfsep=;\nZiffer;p1;p2;p3;p4\n3;0;0,2;0,4;0\n1;0;1;0,6;0\n"s,
        "label,0,1,2,3\n3,0,51,102,0\n# checked\n1,0,255,153,0\n"s,
        ",0,1,2,3,4\n0,3,0,51,102,0\n1,1,0,255,153,0\n"s,
        "ImageId,p10,p11,p8,p9,label,usage\n7,102,0,0,51,3,a\n8,153,0,0,255,1,b\n"s,
        "# y x0 x1 x2 x3\n3.0e+00 0 5.1e+01 102.0 0\n1.0e+00 0 2.55e+02 153 0\n"s}) {
    CAPTURE(text);
    check_two_glyphs(open_content(text));
  }
  const MnistPart part =
      open_content("id,a,b,p1,p2,p3,p4\n0,9,3,0,51,102,0\n1,9,1,0,255,153,0", {.target = "B"});
  check_two_glyphs(part);
  CHECK(part.left_out == std::vector<LeftOut>{{"column 'id'", 1, "it names the rows"},
                                              {"column 'a'", 1, "it is no pixel"}});
  CHECK_FALSE(open_content("3,0,51,102,0", {}, "set", Split::test).images);
}

TEST_CASE("a table of digits that is unsound, or can be read in two ways, is refused") {
  const std::vector<std::array<std::string, 2>> cases{
      {"3,0,51,102,1\n1,0,255,153,2", "--target 1 or --target 5"},
      {"a,b,p1,p2,p3,p4\n0,3,0,51,102,0", "name it with --target"},
      {"id,p1,p2,p3,p4\n3,0,51,102,0", "no labels"},
      {"3,0,51,102,0,0,0\n", "has 7 columns"},
      {"3,0,51,102,0\n1,0,255,153\n", "line 2 has 4 cells"},
      {"3,0,51,102,0\n1,0,,153,0\n", "line 2, column 3"},
      {"3,0,51,102,0\n#N/A,0,255,153,0\n", "line 2, column 1"},
      {"three,0,51,102,0\n1,0,255,153,0\n", "line 1, column 1"},
      {"3,0,51,256,0\n", "'256' is not a number from 0 to 255"},
      {"3,0,-0.4,2.8,0\n", "'-0.4' is not a number from 0 to 255"},
      {"3,0,0.4,2.5,0\n", "image 1 has the value 0.4"},
      {"2.5,0,51,102,0\n", "image 1 has the label 2.5"},
      {"label,p1,p2,p3,p4\n", "no images"}};
  for (const auto& bad : cases) check_refused([&] { open_content(bad[0]); }, {"set: ", bad[1]});
}

TEST_CASE("a folder's tables are told apart by their names") {
  const ScratchFolder folder;
  write_text(folder / "fashion-mnist_train.csv", "3,0,51,102,0\n1,0,255,153,0");
  write_text(folder / "fashion-mnist_test.csv", "2,0,1,2,0");
  write_text(folder / "sample_submission.csv", "ImageId,Label");
  const MnistPart train = open_mnist(folder.path(), Split::train);
  check_two_glyphs(train);
  CHECK(train.left_out.at(0).what == "sample_submission.csv");
  CHECK(has_mnist(folder.path(), Split::test));
  CHECK(load_mnist(folder.path(), Split::test)->label(0) == 2);
  write_text(folder / "mnist_train.csv", "");
  check_refused([&] { load_mnist(folder.path(), Split::train); }, {"several data sets"});
}

TEST_CASE("an .npz file is read with any ordinary types, shapes and names") {
  const std::string images = npy_file("|u1", "2, 2, 2", two_glyphs);
  const std::string labels = npy_file("|u1", "2,", "\3\1");
  const std::string keras = npz_file({{"x_test", images},
                                      {"x_train", npy_file("|u1", "1L, 2L, 2L", "abcd")},
                                      {"y_train", npy_file("|u1", "1,", "\5")},
                                      {"y_test", labels}});
  check_two_glyphs(open_content(keras, {}, "mnist.npz", Split::test));
  CHECK(open_content(keras).images->label(0) == 5);

  const std::string by_column = packed<double>({0, 0, 0.2, 1, 0.4, 0.6, 0, 0});
  const std::string loose = npz_file({{"X", npy_file("<f8", "2, 4", by_column, true)},
                                      {"y", npy_file(">i2", "2, 1", "\0\3\0\1"s)}});
  check_two_glyphs(open_content(loose));
  CHECK_FALSE(open_content(loose, {}, "set", Split::test).images);

  const MnistPart hot = open_content(
      npz_file({{"train_images", npy_file("|u1", "2, 2, 2, 1", two_glyphs)},
                {"train_labels", npy_file("<f4", "2, 4", packed<float>({0, 0, 0, 1, 0, 1, 0, 0}))},
                {"val_images", images}}));
  check_two_glyphs(hot);
  CHECK(hot.left_out.at(0).what == "array 'val_images'");

  const auto refused = [&](const std::string& x, const std::string& y, const std::string& cause) {
    check_refused([&] { open_content(npz_file({{"x_train", x}, {"y_train", y}})); },
                  {"_train'", cause});
  };
  refused(images.substr(0, images.size() - 1), labels, "cut off");
  refused(images, npy_file("|u1", "1,", "\3"), "1 labels for 2 images");
  refused(images, npy_file("|O", "2,", "pickled"), "type '|O'");
  refused(images, npy_file("|u1", "2, 2", "\1\1\0\1"s), "row 1 is not one-hot");
  refused(npy_file("|u1", "2, 2, 2, 3", std::string(24, 'x')), labels,
          "not an array of grey images");
  check_refused([&] { open_content(npz_file({{"arr_0", images}})); }, {"'arr_0'", "x_train"});
}

}  // namespace
}  // namespace millrace::testing
