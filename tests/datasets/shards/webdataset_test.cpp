#include <catch2/generators/catch_generators.hpp>
#include <fmt/format.h>

#include "datasets/shards/archives.hpp"

namespace millrace::testing {
namespace {

TEST_CASE_METHOD(ShardFolder, "a WebDataset shard gives its samples, plain or compressed") {
  const std::string filter = GENERATE("", "gzip", "zstd", "xz", "bzip2");
  CAPTURE(filter);
  put("0.tar", archive_of(numbered_samples(0, 3), "pax", filter));
  put_tar("1.tar", {});
  put_tar("2.tar", numbered_samples(3, 1));
  const ImageData data = open_image_data(folder.path());
  CHECK(samples_of(data, data.train) == Texts{"0 image 0", "1 image 1", "2 image 2", "0 image 3"});
  CHECK(data.train->get(3).name == folder / "2.tar/000003.jpg");
  CHECK(left_out_of(data) == Texts{"1.tar 1"});
  CHECK(data.train->block_of(2).block == 0);
  CHECK(data.train->block_of(3).block == 1);
  CHECK((data.train->block_of(0).store->capacity() == 0) == filter.empty());
}

TEST_CASE_METHOD(ShardFolder, "long names, ./ and macOS's members change no sample") {
  const std::string format = GENERATE("pax", "gnutar", "ustar");
  const std::string deep = std::string(90, 'd') + "/" + std::string(40, 'e');
  const auto tar = put("a.tar", archive_of({{"./", ""},
                                            {"./._a.cls", "resource"},
                                            {"./a.cls", " 1\r\n"},
                                            {"./._a.JPG", "resource"},
                                            {"./a.JPG", "first"},
                                            {"./a.pkl", "never loaded"},
                                            {"__meta__/x.jpg", "skipped"},
                                            {deep + ".input.png", "second"},
                                            {deep + ".output.cls", "0"},
                                            {"猫.webp", "third"},
                                            {"猫.cls", "2"}},
                                           format));
  const ImageData data = open_image_data(tar);
  CHECK(samples_of(data, data.train) == Texts{"1 first", "0 second", "2 third"});
  CHECK(data.train->get(0).name == tar / "a.JPG");
  CHECK(data.train->get(1).name == tar / (deep + ".input.png"));
  CHECK(data.train->get(2).name == tar / "猫.webp");
  CHECK(left_out_of(data) == Texts{"a.tar/._a.cls and others 3", "a.tar/a.pkl 1"});
}

TEST_CASE_METHOD(ShardFolder, "labels come from .cls, from JSON, or from where the user says") {
  const auto tar_with = [&](const std::string& field, const Texts& labels) {
    Members members;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      members.emplace_back(fmt::format("{}.jpg", i), "x");
      members.emplace_back(fmt::format("{}.{}", i, field), labels[i]);
    }
    static int count = 0;
    return put_tar(fmt::format("{}.tar", ++count), members);
  };
  const auto classes = [](const std::filesystem::path& tar, const std::string& column = "") {
    const ImageData data = open_image_data(tar, {.label_column = column});
    return classes_of(data, data.train);
  };
  CHECK(labels_of(open_image_data(tar_with("cls", {"4", "2"})).train) == Numbers{4, 2});
  CHECK(classes(tar_with("index", {"1", "0"}), "index") == Texts{"1", "0"});
  CHECK(classes(tar_with("json", {R"({"label": 1, "class": 5})", R"({"label": 0.0})"})) ==
        Texts{"1", "0"});
  CHECK(classes(tar_with("json", {R"({"cls": "dog"})", R"({"cls": "cat"})"})) ==
        Texts{"dog", "cat"});
  CHECK(classes(tar_with("json", {R"({"label": true})", R"({"label": false})"})) ==
        Texts{"true", "false"});
  CHECK(open_image_data(tar_with("cls", {"7", "900000"})).classes.size() == 2);

  const auto two = tar_with("json", {R"({"class": 1, "category": "a", "m": {"kind": "b"}})"});
  check_not_opened(two, {"'category' in .json", "'class' in .json", "--label-column"});
  CHECK(classes(two, "category") == Texts{"a"});
  CHECK(classes(two, "m.kind") == Texts{"b"});
  check_not_opened(two, {"has no label", "'category', 'class', 'm'"}, {.label_column = "kinds"});
  const auto captions = tar_with("txt", {"dog", "cat"});
  check_not_opened(captions, {"0.jpg", "has no label", ".txt", "--label-column"});
  CHECK(classes(captions, "txt") == Texts{"dog", "cat"});

  check_not_opened(tar_with("json", {R"({"label": [1, 2]})"}), {"'[1,2]'", "not one class"});
  check_not_opened(tar_with("cls", {"0.5"}), {"'0.5'", "not one class"});
  check_not_opened(tar_with("pkl", {"\x80\x02K\x01."}), {"never loaded"}, {.label_column = "pkl"});
  check_not_opened(tar_with("id", {"1", "1", "2"}), {"has no label", ".id", "--label-column"});
  check_not_opened(tar_with("json", {R"({"category": "art", "species": "dog"})"}),
                   {"'category' in .json or 'species' in .json"});
  check_not_opened(tar_with("cls", {"1"}).string() + "::" + tar_with("class", {"1"}).string(),
                   {"has its labels in .class", "--label-column"});
  CHECK(!notices.mention("The labels of"));
  CHECK(classes(tar_with("json", {R"({"category": "art"})"})) == Texts{"art"});
  CHECK(notices.mention("come from 'category' in .json"));
}

TEST_CASE_METHOD(ShardFolder, "a guessed label does not overrule class folders") {
  const auto tar_with = [&](const std::string& name, const std::string& third) {
    return put_tar(name, {{"cat/1.jpg", "x"},
                          {"cat/1.json", R"({"category": "art"})"},
                          {"dog/2.jpg", "x"},
                          {"dog/2.json", R"({"category": "photo"})"},
                          {"dog/3.jpg", "x"},
                          {"dog/3.json", R"({"category": ")" + third + "\"}"}});
  };
  CHECK(labels_of(open_image_data(tar_with("same.tar", "photo")).train) == Numbers{0, 1, 1});
  const auto tar = tar_with("other.tar", "art");
  check_not_opened(tar, {"'category' in .json", "cat, dog", "--label-column", "'folders'"});
  CHECK(labels_of(open_image_data(tar, {.label_column = "category"}).train) == Numbers{0, 1, 0});
  const ImageData data = open_image_data(tar, {.label_column = "folders"});
  CHECK(classes_of(data, data.train) == Texts{"cat", "dog", "dog"});
}

TEST_CASE_METHOD(ShardFolder, "a key called split divides the samples") {
  put_tar("a-0.tar", numbered_samples(0, 2));
  put_tar("a-1.tar", {{"a.jpg", "a"}, {"a.cls", "1"}, {"a.json", R"({"split": "val"})"}});
  const ImageData data = open_image_data(folder.path());
  CHECK(samples_of(data, data.train) == Texts{"0 image 0", "1 image 1"});
  CHECK(samples_of(data, data.val) == Texts{"1 a"});
  CHECK(open_image_data(folder / "a-1.tar").train->size() == 1);
}

TEST_CASE_METHOD(ShardFolder, "numbers are not taken for a model's named classes in silence") {
  ImageDataOptions options{.classes = classes_named({"0", "1", "2"})};
  const auto tar = put_tar("a.tar", numbered_samples(0, 3));
  open_image_data(tar, options);
  CHECK(!notices.mention("--classes"));
  options.classes = classes_named({"bat", "emu", "owl"});
  CHECK(labels_of(open_image_data(tar, options).train) == Numbers{0, 1, 2});
  CHECK(notices.mention("taking 0, 1... as bat, emu, owl"));
  options.class_list = put("mine.txt", "emu\nowl\nbat\n");
  CHECK(labels_of(open_image_data(tar, options).train) == Numbers{1, 2, 0});
}

TEST_CASE_METHOD(ShardFolder, "numbers are mapped to a list's, a model's or the training classes") {
  put_tar("train/0.tar", numbered_samples(0, 3));
  put_tar("val/0.tar", numbered_samples(1, 1));
  const auto val_labels = [&](const ImageDataOptions& options) {
    return labels_of(open_image_data(folder.path(), options).val);
  };
  const ImageData only_val = open_image_data(folder.path(), {.wants_train = false});
  CHECK(!only_val.train);
  CHECK(names_of(only_val.classes) == Texts{"0", "1", "2"});
  CHECK(!open_image_data(folder.path(), {.wants_val = false}).val);

  put("_info.json", R"({"class_names": ["x", "y", "z"]})");
  CHECK(names_of(open_image_data(folder.path()).classes) == Texts{"x", "y", "z"});
  put("classnames.txt", "emu\nowl\nbat\n");
  CHECK(names_of(open_image_data(folder / "val/0.tar").classes) == Texts{"emu", "owl", "bat"});
  CHECK(val_labels({.classes = classes_named({"bat", "emu", "owl"})}) == Numbers{2});
  check_not_opened(folder.path(), {"'emu'", "the model"}, {.classes = classes_named({"a", "b"})});
  const auto list = put("mine.txt", "a\nb\nc\nd\n");
  CHECK(open_image_data(folder.path(), {.class_list = list}).classes.size() == 4);
  put("classnames.txt", "emu\nowl\n");
  check_not_opened(folder.path(), {"has the label 2", "2 classes"});
}

TEST_CASE_METHOD(ShardFolder, "a few samples with no label or image are listed, and most refused") {
  Members members = numbered_samples(0, 4);
  members.insert(members.end(), {{"a.jpg", "x"}, {"b.cls", "1"}, {"c.cls", "-1"}, {"c.jpg", "x"}});
  put_tar("few/train-0.tar", members);
  put_tar("few/test-0.tar", {{"a.jpg", "x"}});
  const ImageData data = open_image_data(folder / "few");
  CHECK(data.train->size() == 4);
  CHECK(!data.val);
  CHECK(left_out_of(data) ==
        Texts{"train-0.tar/a.jpg and others 2", "train-0.tar/b.cls 1", "test-0.tar 1"});
  put_tar("few/val-0.tar", {{"a.jpg", "x"}});
  check_not_opened(folder / "few", {"val-0.tar/a.jpg", "has no label"});
  CHECK(!open_image_data(folder / "few", {.needs_val = false}).val);

  check_not_opened(put_tar("1.tar", {{"a.pth", "x"}, {"a.cls", "1"}}),
                   {"1.tar/a.pth", "has no image", "pickles"});
  check_not_opened(
      put_tar("2.tar", {{"a.jpg", "x"}, {"b.jpg", "x"}, {"a.cls", "0"}, {"b.cls", "1"}}),
      {"2 of the 2 images", "tar --sort=name"});
  check_not_opened(put_tar("3.tar", {{"a.jpg", "x"}, {"a.seg.png", "x"}, {"a.cls", "0"}}),
                   {"3.tar", "several images", "a.seg.png"});
  check_not_opened(put_tar("4.tar", {{"a.jpg", "x"}, {"a.cls", "0"}, {"a.CLS", "1"}}),
                   {"4.tar", ".cls twice"});
  check_not_opened(put_tar("5.tar", {}), {"5.tar", "holds no images"});
}

TEST_CASE_METHOD(ShardFolder, "a shard that is cut off anywhere is named") {
  Members members = numbered_samples(0, 2);
  members.emplace_back(std::string(120, 'n') + ".txt", std::string(1024, '\0'));
  const std::string tar = archive_of(members);
  put_tar("a-0.tar", numbered_samples(2, 1));
  for (std::size_t size = 0; size <= tar.size() - 1024; size += 256) {
    CAPTURE(size);
    put("a-1.tar", tar.substr(0, size));
    check_not_opened(folder.path(), {"a-1.tar", size == 256 ? "not a tar" : "cut off"});
  }
  for (const std::string filter : {"gzip", "zstd", "xz", "bzip2"}) {
    const std::string packed = archive_of(members, "pax", filter);
    for (const std::size_t size : {packed.size() / 2, packed.size() - 1}) {
      CAPTURE(filter, size);
      put("a-1.tar", packed.substr(0, size));
      check_not_opened(folder.path(), {"a-1.tar", filter == "gzip" ? "ends early" : "cut off"});
    }
  }
  put("a-1.tar", gzipped(tar.substr(0, 2048)));
  check_not_opened(folder.path(), {"a-1.tar", "no end marker"});
}

TEST_CASE_METHOD(ShardFolder, "a damaged shard is named") {
  const std::string tar = archive_of(numbered_samples(0, 4));
  check_not_opened(put("a.tar", std::string(tar).replace(2048, 1, "?")), {"a.tar", "is damaged"});
  check_not_opened(put("b.tar", std::string(tar).replace(2048, 2048, 2048, '\0')),
                   {"b.tar", "more data after its end marker"});
  check_not_opened(put("c.tar", tar.substr(0, 2048) + std::string(5 << 20, '\0')),
                   {"c.tar", "unfinished download"});
  check_not_opened(put("d.tar", "version https://git-lfs.github.com/spec/v1\n"), {"Git LFS"});
  std::string packed = gzipped(tar);
  packed[packed.size() - 6] ^= 1;
  check_not_opened(put("e.tgz", packed), {"e.tgz", "damaged"});
  const auto joined = put("f.tgz", gzipped(tar.substr(0, 700)) + gzipped(tar.substr(700)));
  CHECK(open_image_data(joined).train->size() == 4);
  check_not_opened(joined, {"f.tgz", "plain tar", "--shard-cache"}, {.shard_cache_bytes = 4096});
  check_not_opened(joined, {"takes at least"}, {.shard_cache_bytes = 4096});
  // The content alone would fit.
  const auto large = put("g.tgz", gzipped(archive_of(numbered_samples(0, 40))));
  const std::int64_t content = std::ssize(archive_of(numbered_samples(0, 40)));
  check_not_opened(large, {"to 1M or more"}, {.shard_cache_bytes = content + 4096});
  CHECK(contents_of(open_image_data(large, {.shard_cache_bytes = 1 << 20}).train).size() == 40);
  put("h0.h5", "\x89HDF\r\n\x1a\n" + std::string(2000, 'x'));
  check_not_opened(folder / "h{0..0}.h5", {"HDF5", "only from a disk"});
}

}  // namespace
}  // namespace millrace::testing
