#include "datasets/mutation.hpp"

#include <fmt/format.h>

#include "datasets/image_data/samples.hpp"

namespace millrace::testing {
namespace {

void check_sound(const ImageData& data) {
  for (const DatasetPtr& part : {data.train, data.val}) {
    for (std::int64_t i = 0; part && i < part->size(); ++i) {
      const Record record = part->get(i);
      REQUIRE((record.label >= 0 && record.label < std::ssize(data.classes)));
      REQUIRE((record.height == 0 || record.bytes.size() == 3072));
    }
  }
}

void mutate_cifar(int rounds) {
  using enum PickleStyle;
  const auto mutate_file = [&](const std::string& name, const Texts& originals) {
    const ScratchFolder folder;
    if (name == "batches.meta") write_text(folder / "test_batch", python_batch({0}, python2));
    mutate(originals, folder / name, rounds,
           [&](Random&) { check_sound(open_image_data(folder.path())); });
  };
  mutate_file("test_batch.bin", {binary_batch({1}), binary_batch({9, 0})});
  // Batches of no images are all structure, so edits to them reach the pickle reader.
  mutate_file("test_batch", {python_batch({3}, python2), python_batch({3}, protocol5),
                             python_batch({}, python2), python_batch({}, protocol2),
                             python_batch({}, protocol4), python_batch({}, protocol5)});
  mutate_file("batches.meta", {python_names({"aeroplane", "motor car", "a bird of any kind"})});
}

void mutate_texts(int rounds) {
  const ScratchFolder folder;
  write_tree(folder.path(),
             {"train/n01440764/1.jpg", "train/n01443537/1.jpg", "val/a.jpg", "val/b c.jpg"});
  mutate({"ImageId,PredictionString\na,n01440764 1 2 3 4\nb c,n01443537 5 6 7 8 \n",
          "a.jpg 1\r\nb c.jpg 0\r\n", ";file;label\n0;\"val/a.jpg\";1\n1;b c;0\n",
          "n01440764\nn01443537\n"},
         folder / "val.txt", rounds, [&](Random&) { check_sound(open_image_data(folder.path())); });
  mutate({"n01440764 tench, Tinca tinca\nn01443537 goldfish\n",
          "Title\nid;name\n1;n01443537\n0;\"n01440764\"\n", "0: n01440764 a\n1: n01443537 b\n"},
         folder / "synset_words.txt", rounds, [&](Random&) {
           const ImageData data = open_image_data(folder.path(), {.wants_val = false});
           REQUIRE(data.classes.at(data.train->get(1).label).name == "n01443537");
         });
}

TEST_CASE("a mutated batch, label file or class list gives data or an input error") {
  const Notices notices;
  mutate_cifar(700);
  mutate_texts(700);
}

TEST_CASE("so do many more of them", "[.full]") {
  const Notices notices;
  mutate_cifar(30'000);
  mutate_texts(30'000);
}

TEST_CASE("any labels, saved in any dialect and order, reach their images") {
  const ScratchFolder folder;
  const Texts classes{"ant", "red fox", "\u732B"};
  const Texts images{"1", "10", "2", "a b", "img.v2", "\u00E9"};
  for (const auto& image : images) write_tree(folder.path(), {image + ".jpg"});
  const ImageDataOptions options{.classes = classes_named(classes),
                                 .val_labels = folder / ".labels"};
  const Notices notices;
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const std::string delimiter = pick({",", ";", "\t", " ", ", ", "|"}, random);
    const std::string quote = pick({"", "\""}, random);
    const std::string folders = pick({"", "val/", "C:\\data\\"}, random);
    const std::string extension = pick({"", ".jpg", ".JPEG"}, random);
    const std::string end = pick({"\n", "\r\n", "\r", "\n\n"}, random);
    const bool by_number = random.below(2) == 0;
    Numbers labels;
    Texts lines;
    for (const auto& image : images) {
      const int label = labels.emplace_back(random.below(classes.size()));
      lines.insert(lines.begin() + static_cast<int>(random.below(lines.size() + 1)),
                   fmt::format("{0}{1}{2}{3}{0}{4}{0}{5}{0}{6}", quote, folders, image, extension,
                               delimiter, by_number ? std::to_string(label) : classes[label], end));
    }
    std::string text =
        pick({"", "\uFEFF"}, random) + pick({"", "file" + delimiter + "label" + end}, random);
    for (const auto& line : lines) text += line;
    CAPTURE(seed, text);
    replace_file(options.val_labels, text);
    REQUIRE(labels_of(open_image_data(folder.path(), options).train) == labels);
  }
}

}  // namespace
}  // namespace millrace::testing
