#include "datasets/shards/archives.hpp"
#include "datasets/shards/made_mat.hpp"
#include "datasets/store/minio.hpp"

namespace millrace::testing {
namespace {

struct ImageNetArchives : ShardFolder {
  const std::string mat = made_mat({{1, "n03000000", "kit fox, Vulpes macrotis"},
                                    {2, "n01000000", "tench"},
                                    {3, "n02000000", "hen"},
                                    {1001, "n00001740", "entity", 3}},
                                   true);
  const std::string first_class = archive_of({{"n01_2.JPEG", "b"}, {"n01_10.JPEG", "a"}}, "gnutar");
  const std::filesystem::path train =
      put_tar("ILSVRC2012_img_train.tar", {{"n03000000.tar", archive_of({{"n03_1.JPEG", "d"}})},
                                           {"n01000000.tar", first_class},
                                           {"n02000000.tar", archive_of({{"n02_1.JPEG", "c"}})}});
  const std::filesystem::path val =
      put_tar("ILSVRC2012_img_val.tar", {{"ILSVRC2012_val_00000003.JPEG", "third"},
                                         {"ILSVRC2012_val_00000001.JPEG", "first"},
                                         {"ILSVRC2012_val_00000002.JPEG", "second"}});

  std::filesystem::path put_devkit(const std::string& meta, const std::string& truth) const {
    const std::string data = "ILSVRC2012_devkit_t12/data/";
    return put("ILSVRC2012_devkit_t12.tar.gz",
               archive_of({{data + "meta.mat", meta},
                           {data + "ILSVRC2012_validation_ground_truth.txt", truth}},
                          "gnutar", "gzip"));
  }
};

TEST_CASE_METHOD(ImageNetArchives, "ImageNet's validation labels follow the sorted WordNet ids") {
  const auto devkit = put_devkit(mat, "1\n2\n3\n");
  put("ILSVRC2012_bbox_train_v2.tar.gz", "not read");
  for (const auto& named : {folder.path(), train, devkit}) {
    const ImageData data = open_image_data(named);
    CHECK(data.classes == std::vector<ImageClass>{{"n01000000", "tench"},
                                                  {"n02000000", "hen"},
                                                  {"n03000000", "kit fox, Vulpes macrotis"}});
    CHECK(contents_of(data.train) == Texts{"a", "b", "c", "d"});
    CHECK(labels_of(data.train) == Numbers{0, 0, 1, 2});
    CHECK(contents_of(data.val) == Texts{"first", "second", "third"});
    CHECK(labels_of(data.val) == Numbers{2, 0, 1});
    CHECK(data.train->get(0).name == train / "n01000000/n01_10.JPEG");
    CHECK(data.left_out.size() == (named == folder.path() ? 1 : 0));
  }
  put(train, "not read");
  CHECK(labels_of(open_image_data(val).val) == Numbers{2, 0, 1});
  const ImageDataOptions model{.classes = classes_named({"n03000000", "n02000000", "n01000000"}),
                               .wants_train = false};
  CHECK(labels_of(open_image_data(folder.path(), model).val) == Numbers{0, 2, 1});
}

TEST_CASE_METHOD(ImageNetArchives, "without the development kit, a table gives the labels") {
  check_not_opened(folder.path(), {"ILSVRC2012_devkit_t12.tar.gz", "--val-labels"});
  CHECK(!open_image_data(train).val);
  const auto table = put("elsewhere/labels.csv",
                         "ImageId,PredictionString\nILSVRC2012_val_00000002,n03000000 1 2 3 4\n"
                         "ILSVRC2012_val_00000001,n02000000 1 2 3 4\n"
                         "ILSVRC2012_val_00000003,n01000000 1 2 3 4\n");
  CHECK(labels_of(open_image_data(folder.path(), {.val_labels = table}).val) == Numbers{1, 2, 0});
  const auto truth =
      put("ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt", "3\n3\n1\n");
  check_not_opened(folder.path(), {"an order of its own"}, {.val_labels = truth});
  put("ILSVRC2012_devkit_t12/data/meta.mat", mat);
  CHECK(labels_of(open_image_data(folder.path()).val) == Numbers{1, 1, 2});
}

TEST_CASE_METHOD(ImageNetArchives, "ImageNet's other files are found behind a password") {
  SECTION("with the kit's archive") {
    put_devkit(mat, "1\n2\n3\n");
  }
  SECTION("with the kit unpacked") {
    put("ILSVRC2012_devkit_t12/data/meta.mat", mat);
    put("ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt", "1\n2\n3\n");
  }
  LoopbackServer server;
  const S3Environment environment(server.url());
  const ImageData data = open_image_data(serve_with_password(server) + "/ILSVRC2012_img_train.tar");
  REQUIRE(data.val);
  CHECK(labels_of(data.val) == Numbers{2, 0, 1});
  CHECK(data.val->get(0).name.starts_with(server.url()));
}

TEST_CASE_METHOD(ImageNetArchives, "archives of ImageNet that do not fit are named") {
  put_devkit(mat, "1\n2\n");
  check_not_opened(folder.path(), {"ground_truth.txt", "2 lines", "3 validation images"});
  put_devkit(mat, "1\n1001\n3\n");
  check_not_opened(folder.path(), {"line 2", "'1001'"});
  put_devkit(mat.substr(0, mat.size() - 9), "1\n2\n3\n");
  check_not_opened(folder.path(), {"meta.mat", "ends early"});
  put_devkit(mat, "1\n2\n3\n");
  put_tar(train, {{"n01000000.tar", first_class.substr(0, 1024)}, {"n02000000.tar", first_class}});
  check_not_opened(folder.path(), {"ILSVRC2012_img_train.tar/n01000000.tar", "cut off"});
}

TEST_CASE_METHOD(ShardFolder, "a folder of ImageNet's class tars is read in place") {
  put_tar("train/n02000000.tar", {{"b.JPEG", "b"}});
  put_tar("train/n01000000.tar", {{"a.JPEG", "a"}});
  for (const auto& named : {folder.path(), folder / "train"}) {
    const ImageData data = open_image_data(named);
    CHECK(samples_of(data, data.train) == Texts{"n01000000 a", "n02000000 b"});
  }
}

}  // namespace
}  // namespace millrace::testing
