#include <catch2/generators/catch_generators.hpp>

#include "datasets/image_data/samples.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using namespace std::string_literals;
using Classes = std::vector<ImageClass>;

struct FlatSet : ScratchFolder {
  Notices notices;

  explicit FlatSet(const fs::path& base = "") {
    write_tree(path() / base, {"train/n01/1.jpg", "train/n02/1.jpg", "train/red fox/1.jpg",
                               "val/a.JPEG", "val/b.JPEG", "val/c d.JPEG"});
  }

  ImageDataOptions with_labels(const std::string& text) const {
    write_text(path() / "answers", text);
    return {.val_labels = path() / "answers"};
  }
};

TEST_CASE("a flat validation folder takes labels in any usual form") {
  const FlatSet set;
  const std::string text = GENERATE(
      as<std::string>(),
      "ImageId,PredictionString\nc d,n01 1 2 3 4 \na,n02 85 1 499 272 n02 1 2 3 4 \nb,red fox\n",
      "a.JPEG n02\nb.JPEG red fox\nc d.JPEG n01\nnot_here.JPEG n09\n",
      "a.JPEG 1\r\nb.JPEG 2.000000000000000000e+00\r\nc d.JPEG 0E+00",
      "val\\A.jpg\tn02\t0\t32\t44\t62\n./val/b.JPEG\tred fox\t1\t2\t3\t4\nc d\tn01\t1\t2\t3\t4\n",
      "\uFEFFMy labels;\n;\nfile;class\n\"a.JPEG\";\"n02\"\nb.JPEG; red fox \nc d.JPEG;n01\n;\n",
      ",file,width,label\n0,a.JPEG,500,1.0\n1,b.JPEG,500,2.0\n2,c d.JPEG,500,0.0\n",
      ",label\na.JPEG,1\nb.JPEG,2\nc d.JPEG,0\n",
      "# class, file\nn02,a.JPEG\nred fox,b.JPEG\nn01,c d.JPEG\nn02,a.JPEG\n",
      gzipped("a,n02\nb,red fox\nc d,n01\n"));
  CAPTURE(text);
  const ImageData data = open_image_data(set.path(), set.with_labels(text));
  CHECK(contents_of(data.val) == Texts{"val/a.JPEG", "val/b.JPEG", "val/c d.JPEG"});
  CHECK(labels_of(data.val) == Numbers{1, 2, 0});
}

TEST_CASE("Kaggle's files are found from the top, from CLS-LOC and from val") {
  const fs::path base = "ILSVRC/Data/CLS-LOC";
  const FlatSet set(base);
  write_tree(set.path(), {"ILSVRC/Annotations/a.xml", "ILSVRC/Data/CLS-LOC/test/1.JPEG"});
  write_files(set.path(),
              {{"LOC_synset_mapping.txt", "n00\tnone\nn01\tone\nn02\ttwo\nred fox\tthree\n"},
               {"LOC_val_solution.csv",
                "ImageId,PredictionString\na,n02 1 2 3 4\nb,n01 1 2 3 4\nc d,n00 1 2 3 4\n"}});
  for (const auto& path : {set.path(), set / "ILSVRC", set / base, set / base / "val"}) {
    CAPTURE(path);
    const ImageData data = open_image_data(path, {.wants_train = false});
    CHECK(data.classes.size() == 4);
    CHECK(labels_of(data.val ? data.val : data.train) == Numbers{2, 1, 0});
  }
}

TEST_CASE("Tiny ImageNet's layout, labels in order, and classes that are numbers") {
  const ScratchFolder folder;
  const Notices notices;
  write_tree(folder.path(), {"train/10/images/1.jpg", "train/2/images/1.jpg", "val/images/0.jpg",
                             "val/images/1.jpg"});
  write_text(folder / "val/val_annotations.txt", "0.jpg\t2\n1.jpg\t10\n");
  CHECK(labels_of(open_image_data(folder.path()).val) == Numbers{1, 0});
  // The index 0, 1 of a data frame is not taken for the files 0 and 1.
  write_text(folder / "val/val_annotations.txt", ",id,label\n0,1,10\n1,0,2\n");
  CHECK(labels_of(open_image_data(folder.path()).val) == Numbers{1, 0});

  const FlatSet set;
  CHECK(labels_of(open_image_data(set.path(), set.with_labels("n02\nn01\nn02\n")).val) ==
        Numbers{1, 0, 1});
  CHECK(set.notices.mention("sorted order"));
}

TEST_CASE("missing or wrong labels are refused at once, with the cure") {
  const FlatSet set;
  check_not_opened(set.path(),
                   {(set / "val").string(), "3 images", "--val-labels", "LOC_val_solution.csv"});
  CHECK(open_image_data(set.path(), {.wants_val = false}).train->size() == 3);
  const auto check_text = [&](const std::string& text, const Texts& parts) {
    check_not_opened(set.path(), parts, set.with_labels(text));
  };
  check_text("a,n01\nb,\n", {"answers", "no label for 2 of the 3", "b.JPEG, c d.JPEG"});
  check_text("a,n01\nb,n07\nc d,n01\n", {"answers, line 2", "'n07'"});
  check_text("a,1\nb,2\nc d,3\n", {"line 3", "count from 0"});
  check_text("a,n01\nb,n01\nc d,n01\na,n02\n", {"line 1", "line 4"});
  check_text("490\n361\n171\n", {"development kit"});
  check_text("x,n01\ny,n01\nz,n01\n", {"none of the 3"});
  check_text("PK\3\4", {"spreadsheet"});
  check_text("", {"empty"});
  check_not_opened(set.path(), {"absent", "cannot be opened"}, {.val_labels = set / "absent"});
}

Classes read_list(const std::string& text) {
  const ScratchFolder folder;
  const Notices notices;
  write_text(folder / "list", text);
  return read_class_list(folder / "list");
}

TEST_CASE("a class list gives names and descriptions") {
  const std::string text = GENERATE(
      "n01440764 tench, Tinca tinca\nn01443537 goldfish\nn01484850 jack-o'-lantern, pumpkin\n",
      "\uFEFFn01440764\ttench, Tinca "
      "tinca\r\n\r\nn01443537\tgoldfish\r\nn01484850\tjack-o'-lantern, pumpkin",
      "Classes;\nwnid;words\nn01440764;tench, Tinca "
      "tinca\nn01443537;goldfish\nn01484850;jack-o'-lantern, pumpkin\n",
      "n01440764,\"tench, Tinca tinca\"\nn01443537,goldfish\nn01484850,\"jack-o'-lantern, "
      "pumpkin\"\n",
      "# by rank\n2: n01484850 jack-o'-lantern, pumpkin\n0: n01440764 tench, Tinca tinca\n1: "
      "n01443537 goldfish\n");
  CAPTURE(text);
  CHECK(read_list(text) == Classes{{"n01440764", "tench, Tinca tinca"},
                                   {"n01443537", "goldfish"},
                                   {"n01484850", "jack-o'-lantern, pumpkin"}});
}

TEST_CASE("plain names keep their blanks, and numbers give the order") {
  const std::string text =
      GENERATE("red fox\ncat\ncaf\u00E9\n"s, "red fox\rcat\rcaf\u00E9"s,
               "1 red fox\n2 cat\n3 caf\u00E9\n"s, "name,id\ncat,1\ncaf\u00E9,2\nred fox,0\n"s);
  CAPTURE(text);
  CHECK(read_list(text) == classes_named({"red fox", "cat", "caf\u00E9"}));
  CHECK(read_list("7\n3\n") == classes_named({"7", "3"}));
  CHECK(read_list("other\n7\n3\n") == classes_named({"other", "7", "3"}));
  check_refused([] { read_list("\n# nothing\n"); }, {"names no classes"});
  check_refused([] { read_list(R"({"0": ["n01440764", "tench"]})"); }, {"JSON"});
}

}  // namespace
}  // namespace millrace::testing
