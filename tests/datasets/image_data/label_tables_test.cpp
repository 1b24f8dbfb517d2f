// Flat folders with a table of labels.

#include <catch2/generators/catch_generators.hpp>

#include "datasets/image_data/samples.hpp"

namespace millrace::testing {
namespace {

const Texts dog_cat_dog{"dog", "cat", "dog"};

/// Three training images, and two test images that have the names of two of them.
struct Competition : ScratchFolder {
  Notices notices;

  explicit Competition(const std::string& table, const std::string& name = "labels.csv") {
    write_tree(path(), {"train/0.jpg", "train/1.jpg", "train/2.jpg", "test/0.jpg", "test/1.jpg"});
    write_text(path() / name, table);
  }

  ImageData open(const ImageDataOptions& options = {}) const {
    return open_image_data(path(), options);
  }
};

TEST_CASE("a flat training folder takes a table in any usual form") {
  const std::string table =
      GENERATE("id,breed\n0,dog\n1,cat\n2,dog\n", "0.jpg dog\n1.jpg cat\n2.jpg dog\n",
               "label;file\ncat;train/1.jpg\ndog;train/0.jpg\ndog;train/2.jpg\n",
               "id,age,label\n0,7,dog\n1,3,cat\n2,5,dog\n",
               "Unnamed: 0,id,kind\n0,1,cat\n1,0,dog\n2,2,dog\n",
               "id,file,kind\n0,1.jpg,cat\n1,0.jpg,dog\n2,2.jpg,dog\n",
               "image,dog,cat,UNK\n0,1.0,0.0,0.0\n1,0.0,1.0,0.0\n2,1.0,0.0,0.0\n",
               "id,label_cat,label_dog\n0,False,True\n1,True,False\n2,False,True\n",
               "id,kind,Remarks\n0.0,dog,a\tb\n1.0,cat,\n2.0,dog,c\n",
               "file,kind,note\n0.jpg,dog,a\tb\n1.jpg,cat,\n2.jpg,dog,\n",
               "file cat dog\n0.jpg 0 1\n1.jpg 1 0\n2.jpg 0 1\n");
  CAPTURE(table);
  const Competition set(table, GENERATE("labels.csv", "trainLabels.csv", "pets_2019.csv"));
  const ImageData data = set.open();
  CHECK(classes_of(data, data.train) == dog_cat_dog);
  CHECK(data.classes.size() == 2);
  CHECK(!data.val);
  CHECK(left_out_of(data) == Texts{"test/ 2"});
  CHECK(open_image_data(set / "train").fingerprint == data.fingerprint);
  check_not_opened(set / "test", {"no labels were found"});
}

TEST_CASE("numbers in a table are classes in the order of their values") {
  const Competition set("id,label\n0,10\n1,2\n2,10.0\n");
  const ImageData data = set.open();
  CHECK(names_of(data.classes) == Texts{"2", "10"});
  CHECK(labels_of(data.train) == Numbers{1, 0, 1});
  const Competition lists("id,label\n0,\"[0, 1]\"\n1,\"[1, 0]\"\n2,\"[0, 1]\"\n");
  CHECK(labels_of(lists.open().train) == Numbers{1, 0, 1});
}

TEST_CASE("true and false are two classes") {
  const Competition set("id,label\n0,True\n1,False\n2,True\n");
  const ImageData data = set.open();
  CHECK(names_of(data.classes) == Texts{"False", "True"});
  CHECK(labels_of(data.train) == Numbers{1, 0, 1});
}

TEST_CASE("of several columns or tables, one must be named") {
  const Competition set("id,breed,colour\n0,dog,red\n1,cat,red\n2,dog,tan\n");
  check_not_opened(set.path(), {"several columns", "'breed', 'colour'", "--label-column"});
  check_not_opened(set.path(), {"no column 'bread'"}, {.label_column = "bread"});
  for (const char* column : {"Colour", "3"}) {
    const ImageData data = set.open({.label_column = column});
    CHECK(classes_of(data, data.train) == Texts{"red", "red", "tan"});
  }

  const Competition mixed("id,age,cat,dog\n0,7,0,1\n1,3,1,0\n2,5,0,1\n");
  check_not_opened(mixed.path(), {"several columns", "one-hot"});
  CHECK(labels_of(mixed.open({.label_column = "cat,dog"}).train) == Numbers{1, 0, 1});

  const Competition two("0,dog\n1,cat\n2,dog\n", "mine.csv");
  write_text(two / "yours.csv", "0,cat\n1,cat\n2,dog\n");
  check_not_opened(two.path(), {"mine.csv", "yours.csv", "--labels"});
  CHECK(labels_of(two.open({.labels = two / "yours.csv"}).train) == Numbers{0, 0, 1});
}

TEST_CASE("labels that are no classes are refused") {
  const auto check = [](const std::string& table, const std::string& cause) {
    check_not_opened(Competition(table).path(), {"labels.csv", cause});
  };
  check("id,label,category\n0,a,b\n1,c,d\n2,a,d\n", "several columns");
  check("id,cat,dog\n0,0,1\n1,1,1\n2,0,1\n", "line 3 is not one-hot");
  check("id,labels\n0,rust\n1,scab\n2,scab rust\n", "several classes");
  check("id,target\n0,3\n1,0 5\n2,1\n", "several classes");
  check("id,score\n0,0.25\n1,0.5\n2,1\n", "a measurement");
  check("id,label\n0,dog\n1,cat\n2,Dog\n", "'dog' is 'Dog' in line 4");
  check("id,label\n0,dog\n", "only 1 of the 3");
}

TEST_CASE("a lone word among numbers is refused") {
  const ScratchFolder folder;
  std::string table = "0.jpg,#DIV/0!\n";
  for (int i = 0; i < 10; ++i) {
    write_tree(folder.path(), {std::to_string(i) + ".jpg"});
    if (i > 0) table += std::to_string(i) + ".jpg," + std::to_string(i % 2) + "\n";
  }
  write_text(folder / "labels.csv", table);
  check_not_opened(folder.path(), {"line 1", "no number"});
}

TEST_CASE("images with no row, and rows with no image, are listed") {
  const Competition set("id,label\n0,dog\n1,\n2,cat\n7,fox\n8,fox\n");
  const ImageData data = set.open();
  CHECK(contents_of(data.train) == Texts{"train/0.jpg", "train/2.jpg"});
  CHECK(names_of(data.classes) == Texts{"cat", "dog"});
  CHECK(left_out_of(data) == Texts{"test/ 2", "labels.csv 2", "train/1.jpg 1"});
}

TEST_CASE("a test folder has labels only if a table is about it") {
  const std::string train = "id,breed\n0,dog\n1,cat\n2,dog\n";
  const Competition set(train, "train.csv");
  for (const char* none :
       {"id\n0\n1\n", "id,site\n0,a\n1,b\n", "id,breed\n0,cat\n1,cat\n", "id,breed\n0,\n1,\n"}) {
    CAPTURE(none);
    write_text(set / "test.csv", none);
    CHECK(left_out_of(set.open()) == Texts{"test/ 2", "test.csv 1"});
  }
  write_text(set / "test.csv", "id,site,breed\n0,a,cat\n1,b,dog\n");
  const ImageData data = set.open();
  CHECK(labels_of(data.val) == Numbers{0, 1});
  CHECK(labels_of(set.open({.classes = data.classes, .wants_train = false}).val) == Numbers{0, 1});

  const Competition shared(GENERATE(
      "train/0.jpg,dog\ntrain/1.jpg,cat\ntrain/2.jpg,dog\ntest/0.jpg,cat\ntest/1.jpg,dog\n",
      "id,kind,set\n0,dog,train\n1,cat,train\n2,dog,train\n0,cat,test\n1,dog,test\n"));
  const ImageData both = shared.open();
  CHECK(classes_of(both, both.train) == dog_cat_dog);
  CHECK(labels_of(both.val) == Numbers{0, 1});
  CHECK(both.left_out.empty());
}

TEST_CASE("class folders are refused beside a table that disagrees with them") {
  const ScratchFolder folder;
  const Notices notices;
  write_tree(folder / "train", {"ann/a.jpg", "ann/b.jpg", "bob/c.jpg"});
  write_text(folder / "train.csv", "id,label\na,0\nb,0\nc,1\n");
  CHECK(left_out_of(open_image_data(folder.path())) == Texts{"train.csv 1"});
  write_text(folder / "train.csv", "id,label\na,well\nb,ill\nc,well\n");
  check_not_opened(folder.path(), {"train.csv", "--labels", "--classes"});
  const ImageData data = open_image_data(folder.path(), {.labels = folder / "train.csv"});
  CHECK(classes_of(data, data.train) == Texts{"well", "ill", "well"});
}

TEST_CASE("one folder may hold all splits") {
  const ScratchFolder folder;
  const Notices notices;
  write_tree(folder / "images", {"a.jpg", "b.jpg", "c.jpg", "d.jpg"});
  write_files(
      folder.path(),
      GENERATE(
          Files{
              {"data.csv", "file,kind,split\na,cat,train\nb,dog,valid\nc,dog,train\nd,cat,test\n"}},
          Files{{"train.csv", "a,cat\nc,dog\n"}, {"val.csv", "b,dog\n"}, {"test.csv", "d,cat\n"}},
          Files{{"labels.csv", "a,cat\nb,dog\nc,dog\nd,cat\n"},
                {"val.txt", "b.jpg\n"},
                {"test_list.txt", "d.jpg\n"}}));
  const ImageData data = open_image_data(folder.path());
  CHECK(contents_of(data.train) == Texts{"a.jpg", "c.jpg"});
  CHECK(contents_of(data.val) == Texts{"b.jpg"});
  CHECK(contents_of(data.test) == Texts{"d.jpg"});
  CHECK(labels_of(data.val) == Numbers{1});
  CHECK(data.left_out.empty());
  CHECK(!open_image_data(folder.path(), {.wants_train = false}).train);
}

TEST_CASE("a table names files and classes in any Unicode form, and in its own encoding") {
  const ScratchFolder folder;
  const Notices notices;
  write_tree(folder.path(), {"e\u0301.jpg", "\u00F1.jpg", "z.jpg"});
  write_text(folder / "labels.csv", "\u00E9,caf\u00E9\nn\u0303.jpg,cafe\u0301\nz,tea\n");
  const ImageData data = open_image_data(folder.path());
  CHECK(classes_of(data, data.train) == Texts{"caf\u00E9", "tea", "caf\u00E9"});
  write_text(folder / "labels.csv", "\xe9,caf\xe9\n\xf1,caf\xe9\nz,tea\n");
  check_not_opened(folder.path(), {"labels.csv", "--encoding"});
  CHECK(open_image_data(folder.path(), {.decoding = {"latin1"}}).fingerprint == data.fingerprint);
}

}  // namespace
}  // namespace millrace::testing
