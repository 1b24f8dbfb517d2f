#include <chrono>
#include <fstream>

#include <catch2/generators/catch_generators.hpp>
#include <fmt/format.h>
#include <sys/stat.h>

#include "datasets/image_data/samples.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

const Texts pets{"train/cat/1.jpg", "train/cat/2.jpg", "train/dog/1.jpg",
                 "train/fox/1.jpg", "val/cat/3.jpg",   "val/fox/3.jpg"};

void check_pets(const ImageData& data) {
  CHECK(names_of(data.classes) == Texts{"cat", "dog", "fox"});
  CHECK(labels_of(data.train) == Numbers{0, 0, 1, 2});
  CHECK(labels_of(data.val) == Numbers{0, 2});
}

TEST_CASE("class folders are listed in torchvision's order") {
  const ScratchFolder folder;
  // A folder's files come first, and "a b" sorts before "a/z" as text.
  const Texts sorted{"Zebra/10.PNG",  "Zebra/9.JPEG",  "ant/z.jpg",       "ant/a/1.webp",
                     "ant/a b/1.jpg", "ant/a/z/1.jpg", "red fox/a b.Jpg", "\u732B/\u00E9.bmp"};
  write_tree(folder.path(), sorted);
  const ImageData data = open_image_data(folder.path(), {.wants_train = false});
  CHECK(names_of(data.classes) == Texts{"Zebra", "ant", "red fox", "\u732B"});
  CHECK(contents_of(data.train) == sorted);
  CHECK(labels_of(data.train) == Numbers{0, 0, 1, 1, 1, 1, 2, 3});
  CHECK(data.train->get(4).name == (folder / sorted[4]).string());
  CHECK(!data.val);
  check_refused<Error>([&] { data.train->get(8); }, {"no sample 8"});
}

TEST_CASE("the parts are found under their usual names, and inside wrappers") {
  const ScratchFolder folder;
  const Notices notices;
  const fs::path base = folder / GENERATE("", "pets", "a/b", "ILSVRC/Data/CLS-LOC");
  write_tree(base, pets);
  check_pets(open_image_data(folder.path()));
  fs::rename(base / "val", base / GENERATE("valid", "Validation", "test"));
  fs::rename(base / "train", base / "inner");
  fs::create_directory(base / "Train");
  fs::rename(base / "inner", base / "Train" / "Train");
  check_pets(open_image_data(folder.path()));
}

TEST_CASE("val is preferred to test, and listed classes may be called train and test") {
  const ScratchFolder folder;
  const Notices notices;
  write_tree(folder / "a", pets);
  write_tree(folder / "a", {"test/unlabelled.jpg"});
  check_pets(open_image_data(folder / "a"));
  CHECK(left_out_of(open_image_data(folder / "a")) == Texts{"test/ 1"});
  write_tree(folder / "b", {"bus/1.jpg", "test/1.jpg", "train/1.jpg"});
  check_not_opened(folder / "b", {"test may hold images with no labels", "--classes"});
  const auto count_with = [&](const Texts& classes) {
    return open_image_data(folder / "b", {.classes = classes_named(classes)}).train->size();
  };
  CHECK(count_with({"bus", "test", "train"}) == 3);
  CHECK(count_with({"bus", "car"}) == 1);
}

TEST_CASE("leftovers change no label, count or fingerprint, and are counted") {
  const ScratchFolder clean;
  const ScratchFolder folder;
  const Notices notices;
  write_tree(clean.path(), pets);
  const std::string fingerprint = open_image_data(clean.path()).fingerprint;
  CHECK(notices.text().empty());
  write_tree(folder.path(), pets);
  write_tree(folder.path(),
             {".DS_Store", "__MACOSX/train/cat/1.jpg", "train/.ipynb_checkpoints/1.jpg",
              "train/__MACOSX/1.jpg", "train/$RECYCLE.BIN/1.jpg", "train/cat/._1.jpg",
              "train/cat/.ipynb_checkpoints/1-checkpoint.jpg", "train/cat/Thumbs.db",
              "train/cat/1.jpg:Zone.Identifier", "train/dog/@eaDir/1.jpg", "val/Desktop.ini",
              "val/.git/1.jpg", "train/dog/notes.txt", "train/dog/1.jpg.bak", "train/loose.jpg"});
  REQUIRE(mkfifo((folder / "train/dog/pipe.jpg").c_str(), 0600) == 0);
  const ImageData data = open_image_data(folder.path());
  check_pets(data);
  CHECK(data.fingerprint == fingerprint);
  CHECK(data.left_out ==
        std::vector<LeftOut>{{".DS_Store and others", 12, "hidden or left by a system"},
                             {"train/dog/1.jpg.bak and others", 3, "not named as an image"},
                             {"train/loose.jpg", 1, "outside the class folders"}});
  write_text(folder / "train/dog/1.jpg", "another picture");
  CHECK(open_image_data(folder.path()).fingerprint != fingerprint);
}

TEST_CASE("links are followed, but not in circles or out into other classes") {
  const ScratchFolder folder;
  const Notices notices;
  write_tree(folder.path(),
             {"set/train/cat/1.jpg", "set/val/cat/2.jpg", "far/dogs/3.jpg", "far/4.jpg"});
  const fs::path train = folder / "set/train";
  fs::create_symlink(folder / "far/dogs", train / "dog");
  fs::create_symlink("../../../far/4.jpg", train / "cat/linked.jpg");
  const Files circles{{"cat/self", "."},  {"cat/up", ".."},    {"cat/top", "../.."},
                      {"again", "."},     {"dog/back", train}, {"cat/knot", "knot"},
                      {"gone", "nowhere"}};
  for (const auto& [link, target] : circles) fs::create_symlink(target, train / link);
  const ImageData data = open_image_data(folder / "set");
  CHECK(names_of(data.classes) == Texts{"cat", "dog"});
  CHECK(contents_of(data.train) == Texts{"set/train/cat/1.jpg", "far/4.jpg", "far/dogs/3.jpg"});
  CHECK(data.left_out ==
        std::vector<LeftOut>{{"train/again and others", 7, "linked to nothing or in a circle"}});
}

TEST_CASE("a file that cannot be read is listed, and fails alone") {
  const ScratchFolder folder;
  write_files(folder.path(), {{"a/empty.jpg", ""},
                              {"a/gone.jpg", "x"},
                              {"a/huge.jpg", ""},
                              {"b/download", "\xff\xd8\xff\xe0"}});
  fs::create_symlink("nowhere.jpg", folder / "a/link.jpg");
  fs::resize_file(folder / "a/huge.jpg", std::uintmax_t{1} << 30U);
  const DatasetPtr train = open_image_data(folder.path()).train;
  fs::remove(folder / "a/gone.jpg");
  REQUIRE(train->size() == 5);
  CHECK(train->get(0).bytes.empty());
  check_refused([&] { train->get(1); }, {(folder / "a/gone.jpg").string(), "No such file"});
  check_refused([&] { train->get(2); }, {"huge.jpg", "512 MiB"});
  check_refused([&] { train->get(3); }, {"link.jpg", "link to nowhere.jpg"});
  CHECK(train->get(4).label == 1);
  CHECK(train->label(1) == 0);
}

TEST_CASE("validation follows the training set's classes") {
  const ScratchFolder folder;
  write_tree(folder.path(), pets);
  fs::create_directory(folder / "val/dog");
  check_pets(open_image_data(folder.path()));
  const ImageData only_val = open_image_data(folder.path(), {.wants_train = false});
  CHECK(!only_val.train);
  CHECK(labels_of(only_val.val) == Numbers{0, 2});

  write_tree(folder.path(), {"val/emu/1.jpg"});
  check_not_opened(folder.path(), {"val/emu", "'emu'", "training set (cat, dog, fox)"});
  CHECK(!open_image_data(folder.path(), {.wants_val = false}).val);
}

TEST_CASE("a model's classes come first, then a class list's") {
  const ScratchFolder folder;
  write_tree(folder.path(), pets);
  write_text(folder / "synset_words.txt", "fox red fox\nemu a bird\ncat house cat\ndog hound\n");
  const ImageData listed = open_image_data(folder.path());
  CHECK(listed.classes.at(1) == ImageClass{"emu", "a bird"});
  CHECK(labels_of(listed.train) == Numbers{2, 2, 3, 0});
  CHECK(labels_of(open_image_data(folder / "val/").train) == Numbers{2, 0});

  write_text(folder / "own.txt", "dog\nfox\ncat\n");
  ImageDataOptions options{.class_list = folder / "own.txt"};
  CHECK(labels_of(open_image_data(folder.path(), options).val) == Numbers{2, 1});
  options.classes = classes_named({"cat", "fox", "dog"});
  CHECK(labels_of(open_image_data(folder.path(), options).val) == Numbers{0, 1});
  options.classes = classes_named({"cat", "fox", "dog", "fox"});
  check_not_opened(folder.path(), {"several classes called 'fox'"}, options);
  write_text(folder / "synset_words.txt", "cat\ndog\n");
  check_not_opened(folder.path(), {"'fox'", "synset_words.txt"});
}

TEST_CASE("a folder with no usable images says what to do") {
  const ScratchFolder folder;
  const Notices notices;
  check_not_opened(folder.path(), {"holds no images"});
  write_tree(folder.path(),
             {"a/ILSVRC2012_img_train.tar", "a/ILSVRC2012_img_val.tar", "a/devkit/readme.txt",
              "b/train/n01440764/1.JPEG", "b/train/n01443537.tar",
              "c/imagenet-object-localization-challenge.zip", "d/train/1.jpg", "e/cat/notes.txt"});
  check_not_opened(folder / "a", {"ILSVRC2012_img_train.tar", "not a tar"}, {.wants_val = false});
  check_not_opened(folder / "a/ILSVRC2012_img_val.tar", {"has no labels", "--val-labels"});
  check_not_opened(folder / "b", {"n01443537.tar", "for f in n*.tar"});
  check_not_opened(folder / "c", {"not a zip"});
  check_not_opened(folder / "d", {"no class folders"});
  check_not_opened(folder / "e", {"holds no images"});
  check_not_opened(folder / "e/cat/notes.txt", {"not a set of images"});
}

TEST_CASE("image_files keeps the order given, and opens folders") {
  const ScratchFolder folder;
  const Notices notices;
  write_tree(folder.path(), {"z.dat", "in/b.jpg", "in/a/c.png", "in/.hidden.jpg", "none/a.txt"});
  const DatasetPtr files = image_files({folder / "z.dat", folder / "in", folder / "z.dat"});
  CHECK(contents_of(files) == Texts{"z.dat", "in/b.jpg", "in/a/c.png", "z.dat"});
  CHECK(labels_of(files) == Numbers(4, -1));
  CHECK(files->get(2).name == (folder / "in/a/c.png").string());
  check_refused([&] { image_files({folder / "in", folder / "absent.jpg"}); }, {"absent.jpg"});
  check_refused([&] { image_files({folder / "none"}); }, {"holds no images"});
}

TEST_CASE("real ImageNet folders") {
  const ImageData sample = open_image_data(test_data("imagenet-sample"));
  REQUIRE(sample.classes.size() == 1000);
  CHECK(sample.classes[0] == ImageClass{"n01440764", "tench, Tinca tinca"});
  const Numbers labels = labels_of(sample.train);
  REQUIRE(labels.size() == 250);
  for (int i = 0; i < 250; ++i) CHECK(labels[i] == 4 * i);

  const ImageData nette = open_image_data(test_data("imagenette-subset"));
  CHECK(nette.classes.size() == 10);
  CHECK(nette.train->size() == 1500);
  CHECK(nette.val->size() == 500);
}

TEST_CASE("1.3 million files are indexed, with progress, in under 300 MB", "[.full]") {
  const ScratchFolder folder;
  const Notices notices;
  for (int label = 0; label < 1000; ++label) {
    const std::string name = fmt::format("n{:08}", label);
    const fs::path first = folder / "train" / name / (name + "_00000.JPEG");
    write_text(first, name);
    for (int i = 1; i < 1300; ++i) {
      fs::create_hard_link(first, first.parent_path() / fmt::format("{}_{:05}.JPEG", name, i));
    }
  }
  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  const auto start = std::chrono::steady_clock::now();
  const ImageData data = open_image_data(folder.path());
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  const std::string status = read_text("/proc/self/status");
  const auto peak = std::stoll(status.substr(status.find("VmHWM:") + 6)) * 1024;
  WARN(fmt::format("{:.2f} s, with a peak of {} MB", taken.count(), peak / 1'000'000));
  CHECK(peak < 300'000'000);
  REQUIRE(data.train->size() == 1'300'000);
  CHECK(data.train->get(1'299'999).label == 999);
  CHECK(data.train->get(1'299'999).name.ends_with("n00000999/n00000999_01299.JPEG"));
  CHECK(notices.mention("images so far"));
}

}  // namespace
}  // namespace millrace::testing
