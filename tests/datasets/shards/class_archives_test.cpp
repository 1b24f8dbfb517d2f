#include <catch2/generators/catch_generators.hpp>

#include "datasets/shards/archives.hpp"

namespace millrace::testing {
namespace {

/// Each file holds its own path, unless `texts` has it. They are in reverse order.
Members members_named(const Texts& paths, const Files& texts = {}) {
  Members members(texts.begin(), texts.end());
  for (const auto& path : paths) members.emplace_back(path, path.ends_with('/') ? "" : path);
  return {members.rbegin(), members.rend()};
}

void check_same_data(const ImageData& packed, const ImageData& unpacked) {
  CHECK(packed.classes == unpacked.classes);
  CHECK(samples_of(packed, packed.train) == samples_of(unpacked, unpacked.train));
  CHECK(samples_of(packed, packed.val) == samples_of(unpacked, unpacked.val));
  CHECK(samples_of(packed, packed.test) == samples_of(unpacked, unpacked.test));
  CHECK(packed.left_out == unpacked.left_out);
}

TEST_CASE_METHOD(ShardFolder, "an archive gives what its unpacked folder gives") {
  const Members members = GENERATE(
      members_named({"cat/b.jpg", "cat/a/z.png", "cat/a.1.jpg", "cat/a.2.jpg", "emu/", "dog/1.jpg",
                     "dog/1.json", "paper.cls", "__MACOSX/cat/._b.jpg", "dog/.DS_Store"},
                    {{"dog/download", "\xff\xd8\xff..."}, {"dog/LICENSE", "Free"}}),
      members_named({"pets/train/cat/1.jpg", "pets/train/dog/2.jpg", "pets/val/dog/3.jpg",
                     "pets/val/cat/4.jpg", "pets/test/5.jpg", "pets/docs/a/read.me"},
                    {{"pets/noisy.csv", "path,noisy_1,noisy_2\ntrain/cat/1.jpg,cat,dog\n"}}),
      members_named({"seg_train/seg_train/a/1.jpg", "seg_train/seg_train/b/2.jpg",
                     "seg_test/seg_test/a/3.jpg", "seg_test/seg_test/b/4.jpg"}),
      members_named({"p/cat/1.jpg", "p/dog/2.jpg", "p/p/cat/1.jpg", "p/p/dog/2.jpg", "p/p/", "p/"},
                    {{"synset_words.txt", "dog\ncat\n"}}),
      members_named({"images/a/1.jpg", "images/a/2.jpg", "images/b/3.jpg", "images/b/4.jpg"},
                    {{"meta/train.txt", "a/1\nb/3\n"}, {"meta/test.txt", "a/2\nb/4\n"}}),
      members_named({"train_images/0.jpg", "train_images/1.jpg"},
                    {{"train.csv", "image_id,label\n0.jpg,dog\n1.jpg,cat\n"}}));
  CAPTURE(members);
  for (const auto& [name, content] : members) {
    std::filesystem::create_directories((folder / "data" / name).parent_path());
    if (!name.ends_with('/')) put("data/" + name, content);
  }
  const std::vector<std::filesystem::path> archives{
      put("a.zip", archive_of(members, "zip")),
      put("b.zip", archive_of(members, "zip", "", "zip:compression=store,zip:zip64")),
      put("c.tar", archive_of(members)), put("d.tgz", archive_of(members, "gnutar", "gzip")),
      put("alone/e.zip", archive_of(members, "zip")).parent_path()};
  const ImageDataOptions options{.class_list = members.back().first == "synset_words.txt"
                                                   ? folder / "data/synset_words.txt"
                                                   : ""};
  const ImageData unpacked = open_image_data(folder / "data", options);
  for (const auto& archive : archives) {
    CAPTURE(archive);
    check_same_data(open_image_data(archive, options), unpacked);
  }
}

TEST_CASE_METHOD(ShardFolder, "several archives are splits, or parts of one") {
  put("a/train.zip", archive_of(members_named({"cat/1.jpg", "dog/2.jpg"}), "zip"));
  put("a/val.tar", archive_of(members_named({"val/dog/3.jpg", "val/cat/4.jpg"})));
  put("a/notes.zip", "not read");
  const ImageData data = open_image_data(folder / "a");
  CHECK(samples_of(data, data.train) == Texts{"cat cat/1.jpg", "dog dog/2.jpg"});
  CHECK(samples_of(data, data.val) == Texts{"cat val/cat/4.jpg", "dog val/dog/3.jpg"});
  CHECK(data.train->get(1).name == folder / "a/train.zip/dog/2.jpg");
  CHECK(data.train->block_of(0).store->capacity() == 0);
  CHECK(left_out_of(data) == Texts{"notes.zip 1"});
  put("a/train.zip", "not read for a model");
  CHECK(labels_of(open_image_data(folder / "a",
                                  {.classes = classes_named({"dog", "cat"}), .wants_train = false})
                      .val) == Numbers{1, 0});

  put("b/train.zip", archive_of(members_named({"train/0.jpg", "train/1.jpg"}), "zip"));
  put("b/train.csv", "id,label\n0,dog\n1,cat\n");
  CHECK(labels_of(open_image_data(folder / "b").train) == Numbers{1, 0});

  put_tar("c/part1.tar", members_named({"cat/1.jpg", "dog/2.jpg"}));
  put_tar("c/part2.tar", members_named({"cat/3.jpg"}));
  CHECK(labels_of(open_image_data(folder / "c").train) == Numbers{0, 0, 1});
  put_tar("c/part3.tar", members_named({"cat/3.jpg"}));
  check_not_opened(folder / "c", {"part3.tar", "cat/3.jpg", "part2.tar"});
  put_tar("c/cars.tar", members_named({"audi/1.jpg"}));
  check_not_opened(folder / "c", {"several archives", "name one"});

  put_tar("e/cat.tar", members_named({"cat/1.jpg"}));
  put("e/dog.zip", archive_of(members_named({"dog/2.jpg", "dog/3.jpg"}), "zip"));
  CHECK(labels_of(open_image_data(folder / "e").train) == Numbers{0, 1, 1});

  put_tar("d/shard-0.tar", members_named({"1.jpg"}));
  put_tar("d/shard-1.tar", members_named({"2.jpg"}));
  check_not_opened(folder / "d", {"2 images", "no labels"});
}

TEST_CASE_METHOD(ShardFolder, "what cannot be read in place is refused, and damage is named") {
  Members members = members_named({"cat/1.jpg", "dog/2.jpg"});
  const std::string zip = archive_of(members, "zip", "", "zip:compression=store");
  check_not_opened(put("cut.zip", zip.substr(0, zip.size() - 30)), {"cut.zip", "cut-off"});
  check_not_opened(put("page.zip", "<html>Sign in"), {"page.zip", "web page"});
  check_not_opened(put("bzip.zip", archive_of(members, "zip", "", "zip:compression=bzip2")),
                   {"another method", "unpack it"});
  check_not_opened(put("pets.7z", archive_of(members, "7zip")), {"unpack it"});
  check_not_opened(put("big.tgz", archive_of(members, "pax", "gzip")),
                   {"big.tgz", "plain tar", "--shard-cache"}, {.shard_cache_bytes = 1024});

  std::string damaged = zip;
  damaged[zip.find("dog/2.jpg", zip.find("dog/2.jpg") + 1)] = '?';
  const ImageData data = open_image_data(put("damaged.zip", damaged));
  CHECK(bytes_of(data.train->get(0)) == "cat/1.jpg");
  check_refused([&] { data.train->get(1); }, {"damaged.zip/dog/2.jpg", "checksum"});

  members.emplace_back("dog/3.jpg", "=> cat/1.jpg");
  CHECK(contents_of(open_image_data(put_tar("hard.tar", members)).train).at(2) == "cat/1.jpg");
  members.back().second = "-> /somewhere/3.jpg";
  check_not_opened(put_tar("soft.tar", members), {"dog/3.jpg", "link", "unpack it"});
  check_not_opened(put("soft.zip", archive_of(members, "zip")), {"dog/3.jpg", "link"});
}

}  // namespace
}  // namespace millrace::testing
