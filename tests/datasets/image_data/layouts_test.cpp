// Which folders are splits, classes, or neither.

#include <catch2/generators/catch_generators.hpp>
#include <fmt/format.h>

#include "datasets/image_data/samples.hpp"

namespace millrace::testing {
namespace {

const Texts cat_and_dog{"cat", "dog"};
const ImageDataOptions as_version_1{.decoding = {.rules = ReadingRules::version_1}};

struct Tree : ScratchFolder {
  Notices notices;

  /// Each folder gets the images 0.jpg and 1.jpg.
  explicit Tree(const Texts& folders) {
    for (const auto& one : folders) write_tree(path() / one, {"0.jpg", "1.jpg"});
  }

  ImageData open(const ImageDataOptions& options = {}) const {
    return open_image_data(path(), options);
  }
};

TEST_CASE("splits are found however they are spelled") {
  const Texts names = GENERATE(Texts{"TrainingSet", "TestSet"}, Texts{"trainset", "testset"},
                               Texts{"train2017", "test1"}, Texts{"Train Data", "TESTING"},
                               Texts{"mnisttrain", "mnisttest"}, Texts{"train", "final_exam_test"},
                               Texts{"imagesTrain", "test-images"}, Texts{"1_train", "2_test"},
                               Texts{"treino", "teste"});
  CAPTURE(names);
  const Tree tree({names[0] + "/cat", names[0] + "/dog", names[1] + "/dog"});
  const ImageData data = tree.open();
  CHECK(names_of(data.classes) == cat_and_dog);
  CHECK(labels_of(data.train) == Numbers{0, 0, 1, 1});
  CHECK(labels_of(data.val) == Numbers{1, 1});
  CHECK(data.val_is_test);
  CHECK(!data.test);
}

TEST_CASE("a test set comes beside the validation set, also from within the classes") {
  const Tree tree(GENERATE(Texts{"train/cat", "train/dog", "dev/cat", "test/dog"},
                           Texts{"cat/train", "dog/train", "cat/val", "dog/test"}));
  const ImageData data = tree.open();
  CHECK(classes_of(data, data.train) == Texts{"cat", "cat", "dog", "dog"});
  CHECK(labels_of(data.val) == Numbers{0, 0});
  CHECK(labels_of(data.test) == Numbers{1, 1});
  CHECK(!data.val_is_test);
  const ImageData tested =
      tree.open({.classes = data.classes, .wants_train = false, .prefers_test = true});
  CHECK(!tested.train);
  CHECK(labels_of(tested.val) == Numbers{1, 1});
  CHECK(tested.val_is_test);
}

TEST_CASE("images with no labels are left out and listed") {
  const std::string other =
      GENERATE("test", "test_images", "test/unknown", "unlabeled", "test/test");
  const Tree tree({"train/cat", "train/dog", other});
  write_text(tree / "sample_submission.csv", "id,label\n0,cat\n1,dog\n");
  const ImageData data = tree.open();
  CHECK(data.train->size() == 4);
  CHECK(!data.val);
  CHECK(left_out_of(data) ==
        Texts{other.substr(0, other.find('/')) + "/ 2", "sample_submission.csv 1"});
}

TEST_CASE("a validation folder with no labels is an error only if it is needed") {
  const Tree tree({"train/cat", "train/dog", "val"});
  check_not_opened(tree.path(), {"--val-labels"});
  CHECK(left_out_of(tree.open({.needs_val = false})) == Texts{"val/ 2"});
}

TEST_CASE("wrappers, masks and annotations are no classes") {
  const auto check = [](const Texts& folders, const Texts& files, const Texts& left_out) {
    CAPTURE(folders, files);
    const Tree tree(folders);
    write_tree(tree.path(), files);
    const ImageData data = tree.open();
    CHECK(classes_of(data, data.train) == Texts{"cat", "cat", "dog", "dog"});
    CHECK(data.classes.size() == 2);
    CHECK(left_out_of(data) == left_out);
  };
  check({"food/images/cat", "food/images/dog"}, {"food/meta/classes.txt"}, {"food/meta/ 1"});
  check({"pets/cat", "pets/dog"}, {"docs/a.md", "cover.png"}, {"docs/ 1", "cover.png 1"});
  check({"cat", "dog"}, {"scripts/a.py"}, {"scripts/ 1"});
  check({"images/cat", "images/dog", "masks/cat", "masks/dog"}, {}, {"masks/ 4"});
  check({"cat", "dog", "masks/cat", "masks/dog"}, {}, {"masks/ 4"});
  check({"cat", "dog", "Annotations"}, {}, {"Annotations/ 2"});
  check({"cat/images", "cat/masks", "dog/images", "dog/masks"}, {},
        {"cat/masks/ 2", "dog/masks/ 2"});
  check({"cat", "dog"}, {"cat/0_mask.png"}, {"cat/0_mask.png 1"});
  check({}, {"cat/a.jpg", "cat/b.jpg", "dog/c.jpg", "dog/d.jpg", "mask/a.png", "mask/c.png"},
        {"mask/ 2"});
}

TEST_CASE("folders that only look like classes are refused") {
  const Texts folders = GENERATE(
      Texts{"images", "masks"}, Texts{"images", "annotations/trimaps"}, Texts{"train", "test1"},
      Texts{"JPEGImages", "SegmentationClass", "SegmentationObject"},
      Texts{"images_001", "images_002"},
      Texts{"train/images", "train/masks", "val/images", "val/masks"},
      Texts{"cars_train", "cars_test"}, Texts{"train_images", "train_masks", "test_images"},
      Texts{"train", "test", "masks"});
  CAPTURE(folders);
  check_not_opened(Tree(folders).path(), {"no class folders", "--labels"});
}

TEST_CASE("classes may be called train, valid or mask") {
  const Texts names = GENERATE(
      Texts{"bus", "train"}, Texts{"bus", "mask", "train"}, Texts{"mask", "no_mask"},
      Texts{"mask", "nomask"}, Texts{"with_mask", "without_mask"}, Texts{"gloves", "hats", "masks"},
      Texts{"invalid", "valid"}, Texts{"bullet train", "freight train"},
      Texts{"contest", "oval", "strain"}, Texts{"06_bus", "07_train"},
      Texts{"bus_images", "train_images"}, Texts{"beaker", "test tube", "train station"});
  CAPTURE(names);
  CHECK(names_of(Tree(names).open().classes) == names);
  Texts divided;
  for (const auto& name : names) divided.insert(divided.end(), {"train/" + name, "test/" + name});
  const Tree tree(divided);
  const ImageData data =
      tree.open({.classes = GENERATE(false, true) ? classes_named(names) : classes_named({})});
  CHECK(names_of(data.classes) == names);
  CHECK(labels_of(data.val) == labels_of(data.train));
}

TEST_CASE("where folders may be splits or classes, a class list decides") {
  const auto check = [](const Texts& folders, const Texts& classes, const std::string& cause) {
    const Tree tree(folders);
    check_not_opened(tree.path(), {cause, "--classes"});
    write_text(tree / ".list", fmt::format("{}\n{}\n", classes[0], classes[1]));
    CHECK(names_of(tree.open({.class_list = tree / ".list"}).classes) == classes);
  };
  check({"lernen/cat", "lernen/dog", "probe/cat", "probe/dog"}, {"lernen", "probe"},
        "same subfolders");
  check({"bus", "train/diesel", "train/steam"}, {"bus", "train"}, "may be a split");
  check({"train_a/cat", "train_b/dog", "train_a/dog", "train_b/cat"}, {"train_a", "train_b"},
        "same subfolders");
}

TEST_CASE("a nested copy of the classes is left out") {
  const std::string copy = GENERATE("pets", "archive/pets");
  const Tree tree({"cat", "dog", copy + "/cat", copy + "/dog"});
  const std::string top = copy.substr(0, copy.find('/'));
  write_text(tree / ".list", "cat\ndog\n");
  const ImageData data = tree.open();
  CHECK(labels_of(data.train) == Numbers{0, 0, 1, 1});
  CHECK(left_out_of(data) == Texts{top + "/ 4", ".list 1"});

  write_tree(tree / copy, {"dog/more.jpg"});
  check_not_opened(tree.path(), {"--data " + (tree / copy).string(), "--classes"});
  const ImageData listed = tree.open({.class_list = tree / ".list"});
  CHECK(listed.fingerprint == data.fingerprint);
  CHECK(left_out_of(listed) == Texts{top + "/ 5", ".list 1"});
}

TEST_CASE("a wrapper beside other images is refused with the folder to name") {
  const auto check = [](const std::string& inner, Texts folders) {
    CAPTURE(inner, folders);
    folders.insert(folders.end(), {inner + "/cat", inner + "/dog"});
    const Tree tree(folders);
    write_tree(tree / inner, {"cat/2.jpg"});
    check_not_opened(tree.path(), {"--data", (tree / inner).string()});
    check_not_opened(tree.path(), {"--data"}, {.classes = classes_named(cat_and_dog)});
  };
  check("raw-img", {"extra", "more"});
  check("animals", {"screenshots"});
  check("archive/pets", {"pets/cat", "pets/dog"});
}

TEST_CASE("a folder of loose images is a class only if a list says so") {
  const std::string loose = GENERATE("single_prediction", "test", "val", "Samples", "all_images");
  const Tree tree({"cat", "dog", loose});
  check_not_opened(tree.path(), {loose, "--classes", "--data"});
  const ImageData data = tree.open({.classes = classes_named(cat_and_dog)});
  CHECK(labels_of(data.train) == Numbers{0, 0, 1, 1});
  CHECK(left_out_of(data) == Texts{loose + "/ 2"});
  CHECK(tree.open({.classes = classes_named({"cat", "dog", loose})}).train->size() == 6);
}

TEST_CASE("classes may have subfolders of their own") {
  const Texts folders =
      GENERATE(Texts{"cat/2019", "cat/2020", "dog/2019", "dog/2020"},
               Texts{"cat/batch1", "cat/batch2", "dog/batch1", "dog/batch2"},
               Texts{"cat/manx", "cat/rex", "dog/pug", "dog/akita"},
               Texts{"cat/manx", "cat/rex", "dog"}, Texts{"cat/images", "dog/images"});
  CAPTURE(folders);
  const ImageData data = Tree(folders).open();
  CHECK(names_of(data.classes) == cat_and_dog);
  CHECK(data.train->size() == 2 * std::ssize(folders));
}

TEST_CASE("lists of names divide class folders") {
  const Tree tree({});
  write_tree(tree / "images", {"cat/a.jpg", "cat/b c.jpg", "dog/d.jpg", "dog/e.jpg"});
  const Files lists = GENERATE(
      Files{{"meta/train.txt", "cat/a\ndog/d\n"}, {"meta/test.txt", "cat/b c\ndog/e\n"}},
      Files{{"splits/testlist01.txt", "images\\cat\\b c.jpg 0\r\nimages\\dog\\e.jpg 1\r\n"}},
      Files{{"train.csv", "n,file\n1,a.jpg\n2,d.jpg\n"}, {"test.csv", "file\nb c.jpg\ne.jpg\n"}},
      Files{{"train_val_test_split.csv", "file,set\na,train\nb c,test\nd,train\ne,test\n"}},
      Files{{"images.txt", "1 cat/a.jpg\n2 cat/b c.jpg\n3 dog/d.jpg\n4 dog/e.jpg\n"},
            {"train_test_split.txt", "4 0\n1 1\n2 0\n3 1\n"}});
  CAPTURE(lists.begin()->first);
  write_files(tree.path(), lists);
  const ImageData data = tree.open();
  CHECK(contents_of(data.train) == Texts{"cat/a.jpg", "dog/d.jpg"});
  CHECK(contents_of(data.val) == Texts{"cat/b c.jpg", "dog/e.jpg"});
  CHECK(labels_of(data.val) == Numbers{0, 1});
  CHECK(data.val_is_test);
  const ImageData tested =
      open_image_data(tree / "images", {.classes = data.classes, .wants_train = false});
  CHECK(contents_of(tested.val) == contents_of(data.val));
  CHECK(open_image_data(tree / "images", as_version_1).train->size() == 4);
}

TEST_CASE("what lists of splits leave over is listed") {
  const Tree tree({"cat", "dog"});
  write_text(tree / "test.txt", GENERATE("1.jpg\n", "fox/7\n", "cat/0\ncat/1\ndog/0\ndog/1\n"));
  write_text(tree / "val_list.mat", "MATLAB");
  CHECK(tree.open().train->size() == 4);
  CHECK(left_out_of(tree.open()) == Texts{"test.txt 1", "val_list.mat 1"});

  write_files(
      tree.path(),
      {{"trainval.txt", "cat/0\ndog/0\nfox/7\n"}, {"val.txt", "dog/0\n"}, {"test.txt", "cat/1\n"}});
  const ImageData data = tree.open();
  CHECK(labels_of(data.train) == Numbers{0});
  CHECK(labels_of(data.val) == Numbers{1});
  CHECK(labels_of(data.test) == Numbers{0});
  CHECK(left_out_of(data) == Texts{"val_list.mat 1", "trainval.txt 1", "dog/1.jpg 1"});
}

TEST_CASE("names match across Unicode forms, and need not be UTF-8") {
  const Tree tree({"train/cafe\u0301", "train/caf\u00E9", "train/cafz", "train/th\xe9",
                   "val/cafe\u0301", "val/th\xe9"});
  const ImageData data = tree.open();
  CHECK(names_of(data.classes) == Texts{"cafz", "caf\u00E9", "th\\xE9"});
  CHECK(labels_of(data.val) == Numbers{1, 1, 2, 2});
  CHECK(tree.open({.decoding = {"latin1"}}).classes.at(2).name == "th\u00E9");
  CHECK(labels_of(
            tree.open({.classes = classes_named({"th\\xE9", "cafe\u0301"}), .wants_train = false})
                .val) == Numbers{1, 1, 0, 0});
}

TEST_CASE("numbered classes are sorted as text, or as asked") {
  const std::string prefix = GENERATE("", "class_");
  const Tree tree({prefix + "1", prefix + "10", prefix + "2"});
  CHECK(labels_of(tree.open().train) == Numbers{0, 0, 1, 1, 2, 2});
  CHECK(labels_of(tree.open({.class_order = "number"}).train) == Numbers{0, 0, 2, 2, 1, 1});
}

TEST_CASE("a run of version 1 keeps the samples that it had") {
  const Tree splits({"trainset/cat", "trainset/dog", "valset/cat"});
  CHECK(names_of(splits.open(as_version_1).classes) == Texts{"trainset", "valset"});

  const Tree tree({"train/cafe\u0301", "train/dog", "train/dog/masks", "test/dog"});
  write_tree(tree.path(), {"train/dog/a.avif", "train/dog/b.HEIC", "train/meta/a.txt"});
  const ImageData old = tree.open(as_version_1);
  CHECK(names_of(old.classes) == Texts{"cafe\u0301", "dog", "meta"});
  CHECK(contents_of(old.train).back() == "1.jpg");
  CHECK(labels_of(old.train) == Numbers{0, 0, 1, 1, 1, 1});
  CHECK(!old.val_is_test);
  CHECK(contents_of(tree.open().train).back() == "train/dog/b.HEIC");

  const Tree flat({""});
  write_text(flat / "labels.csv", "id,breed,age\n0,1,7\n1,3,8\n");
  CHECK(flat.open(as_version_1).classes.size() == 4);
  CHECK(labels_of(flat.open(as_version_1).train) == Numbers{1, 3});
}

}  // namespace
}  // namespace millrace::testing
