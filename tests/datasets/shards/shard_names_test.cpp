#include "datasets/shards/archives.hpp"

namespace millrace::testing {
namespace {

/// Each shard has one sample, whose image is the shard's name.
struct NamedShards : ShardFolder {
  void put_shards(const Texts& names) const {
    for (const auto& name : names) put_tar(name, {{"a.cls", "0"}, {"a.jpg", name}});
  }
  /// The training, validation and test shards.
  std::vector<Texts> splits_of(const std::string& data) const {
    const ImageData images = open_image_data(folder / data);
    const auto shards = [](const DatasetPtr& part) { return part ? contents_of(part) : Texts(); };
    if (images.val_is_test) return {shards(images.train), {}, shards(images.val)};
    return {shards(images.train), shards(images.val), shards(images.test)};
  }
};

TEST_CASE_METHOD(NamedShards, "the names of shards and their folders give the splits") {
  for (const std::vector<Texts>& splits : std::vector<std::vector<Texts>>{
           {{"a/imagenet-train-0000.tar", "a/imagenet-train-0001.tar"}, {"a/val-0.tar"}, {}},
           {{"b/data/train/0.tar"}, {"b/data/validation/0.tar"}, {"b/data/test/0.tar"}},
           {{"c/shard-0.tar"}, {}, {"c/test-00000-of-00001.tar.gz"}},
           {{"d/cifar10-train-000100.tar"}, {}, {"d/cifar10-test-000000.tar"}},
           {{"e/test_rig-train-0.tar"}, {"e/test_rig-val-0.tar"}, {}},
           {{"f/train/x-train-0.tar"}, {"f/val/x-train-1.tar"}, {}},
           {{"g/mnisttrain0.tar"}, {}, {"g/mnisttest0.tar"}},
           {{"h/part1/contest-0.tar", "h/part2/contest-0.tar"}, {}, {}},
           {{"j/pets-00-train.tar", "j/pets-01-train.tar"}, {"j/pets-00-val.tar"}, {}},
           {{}, {"i/val-0.tar"}, {}}}) {
    for (const Texts& names : splits) put_shards(names);
    const std::string& first = splits[splits[0].empty() ? 1 : 0][0];
    CHECK(splits_of(first.substr(0, 1)) == splits);
  }
  CHECK(splits_of("a/imagenet-train-{0001..0000}.tar") ==
        std::vector<Texts>{{"a/imagenet-train-0001.tar", "a/imagenet-train-0000.tar"}, {}, {}});
  CHECK(splits_of("b/data/{train,validation}/0.tar") ==
        std::vector<Texts>{{"b/data/train/0.tar"}, {"b/data/validation/0.tar"}, {}});
  CHECK(splits_of("f/val") == std::vector<Texts>{{"f/val/x-train-1.tar"}, {}, {}});
  CHECK(open_image_data(folder / "f/val", {.wants_train = false}).train);
  CHECK(splits_of("a/val-0.tar") == std::vector<Texts>{{"a/val-0.tar"}, {}, {}});
  check_not_opened(folder / "a/imagenet-train-{0000..0002}.tar", {"imagenet-train-0002.tar"});
}

TEST_CASE_METHOD(NamedShards, "other shards in a folder are listed, or refused if they may count") {
  put_shards({"a/train-00000-of-00003.tar", "a/extra-0.tar", "a/val-0.tar", "a/val_hard-0.tar",
              "a/train-00001-of-00003.tar.part", "a/._train-00000-of-00003.tar"});
  CHECK(left_out_of(open_image_data(folder / "a")) ==
        Texts{"extra-0.tar 1", "val_hard-0.tar 1", "train-00001-of-00003.tar.part 1"});
  CHECK(notices.mention("only 1 of the 3 shards"));

  put_shards({"b/160px/train-0.tar", "b/320px/train-0.tar", "c/0.tar", "c/0.tar.gz",
              "d/train-0.tar", "d/trainval-0.tar"});
  check_not_opened(folder / "b", {"160px/train-0.tar", "320px/train-0.tar", "name the folder"});
  check_not_opened(folder / "c", {"0.tar.gz", "copies"});
  check_not_opened(folder / "d", {"trainval-0.tar"});
  put_shards({"f/set10-train-0.tar", "f/set100-train-0.tar"});
  check_not_opened(folder / "f", {"set100-train-0.tar", "different data sets"});

  put_shards({"e/00000.tar"});
  put("e/00000.parquet", std::string(2000, 'x'));
  CHECK(left_out_of(open_image_data(folder / "e")) == Texts{"00000.parquet 1"});
  put("e/other.parquet", "x");
  check_not_opened(folder / "e", {"both archives and Parquet"});
}

TEST_CASE_METHOD(NamedShards, "a folder's copies and older exports are refused, but not a list's") {
  for (int i = 0; const auto& [one, other] :
                  Members{{"train-00000-of-00001.tar", "train-00000-of-00002.tar"},
                          {"0-of-1-0123456789abcdef.tar", "0-of-1-fedcba9876543210.tar"},
                          {"train-000.tar", "train-000 (1).tar"},
                          {"0.tar.gz", "0(2).tar.gz"},
                          {"0.tar", "0 - Copy.tar"},
                          {"0.tar", "0.tgz"}}) {
    const std::string set = std::to_string(i++) + '/';
    put_shards({set + one, set + other});
    check_not_opened(folder / set, {one, other, "remove"});
    CHECK(splits_of(set + '{' + one + ',' + other + '}')[0] == Texts{set + one, set + other});
  }
  check_not_opened(folder / "2/train-*.tar", {"name the folder", "{000..146}"});
}

TEST_CASE_METHOD(NamedShards, "a gap in a folder's numbers is named") {
  put_shards({"a/part1/0-of-2.tar", "a/part2/1-of-2.tar", "b/n01440764.tar", "b/n01443537.tar",
              "c/x-9.tar", "c/x-10 (1).tar", "c/x-11.tar", "d/train-000.tar", "d/train-002.tar"});
  for (const char* whole : {"a", "b", "c", "d/train-{000,002}.tar"}) splits_of(whole);
  CHECK_FALSE(notices.mention(" has "));
  splits_of("d");
  CHECK(notices.mention("no shard between train-000.tar and train-002.tar"));
}

TEST_CASE_METHOD(NamedShards,
                 "images win over a stray archive, and shards over a read-me's picture") {
  put_shards({"a/backup-000.tar", "a/backup-001.tar", "b/x-000.tar", "b/x-001.tar", "c/old.tar"});
  write_tree(folder.path(), {"a/cat/1.jpg", "a/dog/1.jpg", "b/assets/logo.png", "c/cat/1.jpg"});
  CHECK(splits_of("a")[0] == Texts{"a/cat/1.jpg", "a/dog/1.jpg"});
  CHECK(splits_of("b")[0] == Texts{"b/x-000.tar", "b/x-001.tar"});
  CHECK(splits_of("c")[0] == Texts{"c/cat/1.jpg"});
}

}  // namespace
}  // namespace millrace::testing
