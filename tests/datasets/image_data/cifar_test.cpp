#include <optional>

#include <catch2/generators/catch_generators.hpp>

#include <millrace/datasets/download.hpp>

#include "datasets/image_data/samples.hpp"
#include "datasets/loopback_server.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using enum PickleStyle;

Files binary_set(const std::string& folder = "") {
  return {{folder + "data_batch_1.bin", binary_batch({2, 0})},
          {folder + "data_batch_2.bin", binary_batch({1})},
          {folder + "test_batch.bin", binary_batch({1, 2})},
          {folder + "batches.meta.txt", "plane\r\npickup truck\r\nbird\r\n\r\n"},
          {folder + "readme.html", "<html>"}};
}

Files python_set(PickleStyle style, const std::string& folder = "") {
  return {{folder + "data_batch_1", python_batch({2, 0}, style)},
          {folder + "data_batch_2", python_batch({1}, style)},
          {folder + "test_batch", python_batch({1, 2}, style)},
          {folder + "batches.meta", python_names({"plane", "pickup truck", "bird"})}};
}

void check_set(const fs::path& path) {
  const Notices notices;
  const ImageData data = open_image_data(path);
  CHECK(names_of(data.classes) == Texts{"plane", "pickup truck", "bird"});
  CHECK(labels_of(data.train) == Numbers{2, 0, 1});
  CHECK(labels_of(data.val) == Numbers{1, 2});
  CHECK((contents_of(data.train) ==
         Texts{cifar_pixels(2, false), cifar_pixels(0, false), cifar_pixels(1, false)}));
  const Record record = data.val->get(1);
  CHECK(Numbers{record.height, record.width, record.channels} == Numbers{32, 32, 3});
  CHECK(notices.mention("2 of CIFAR-10's 5 training batches"));
  static const std::string fingerprint = data.fingerprint;
  CHECK(data.fingerprint == fingerprint);
}

TEST_CASE("CIFAR-10 is the same in each layout, from its folder or from above") {
  const ScratchFolder folder;
  const std::string inner = "cifar10/cifar-10-batches/";
  SECTION("binary") {
    write_files(folder.path(), binary_set(inner));
  }
  SECTION("Python") {
    write_files(folder.path(),
                python_set(GENERATE(python2, protocol2, protocol4, protocol5), inner));
  }
  write_tree(folder.path(),
             {"MNIST/raw/notes", "cifar-10-python.tar.gz", inner + "._data_batch_3"});
  for (const auto& path : {folder / inner, folder / "cifar10", folder.path()}) check_set(path);
}

TEST_CASE("CIFAR is read from an archive, or the folder that holds one") {
  const ScratchFolder folder;
  const std::string name = GENERATE("cifar-10-binary.tar.gz", "data.tar", "cifar.zip", "a.tar.xz");
  Files files = name == "cifar.zip" ? python_set(python2, "./c/") : binary_set("c/");
  files["__MACOSX/c/data_batch_3.bin"] = "resource fork";
  write_archive(folder / name, files);
  check_set(folder / name);
  check_set(folder.path());
}

TEST_CASE("CIFAR-100 has its fine labels") {
  const ScratchFolder folder;
  Texts names;
  std::string lines;
  for (int i = 0; i < 100; ++i) lines += names.emplace_back("kind " + std::to_string(i)) + "\n";
  write_files(folder / "cifar-100-binary", {{"train.bin", binary_batch({99, 3}, true)},
                                            {"test.bin", binary_batch({50}, true)},
                                            {"coarse_label_names.txt", "fish\n"},
                                            {"fine_label_names.txt", lines}});
  write_files(folder / "cifar-100-python",
              {{"train", python_batch({99, 3}, python2, "fine_labels")},
               {"test", python_batch({50}, python2, "fine_labels")},
               {"meta", python_names(names, "fine_label_names")}});
  for (const char* layout : {"cifar-100-binary", "cifar-100-python"}) {
    const ImageData data = open_image_data(folder / layout);
    CHECK(names_of(data.classes) == names);
    CHECK(labels_of(data.train) == Numbers{99, 3});
    CHECK((contents_of(data.val) == Texts{cifar_pixels(50, false)}));
  }
  write_files(folder / "cifar-10", binary_set());
  check_not_opened(folder.path(), {"both CIFAR-10 and CIFAR-100"});
}

TEST_CASE("CIFAR's classes map to a model's, and an unwanted part is not read") {
  const ScratchFolder folder;
  Files files = binary_set();
  files["data_batch_1.bin"] = "damaged";
  write_files(folder.path(), files);
  ImageDataOptions options{.classes = classes_named({"bird", "cat", "pickup truck"}),
                           .wants_train = false};
  const ImageData data = open_image_data(folder.path(), options);
  CHECK(!data.train);
  CHECK(data.classes == options.classes);
  CHECK(labels_of(data.val) == Numbers{2, 0});

  options.classes.pop_back();
  check_not_opened(folder.path(), {"test_batch.bin", "'pickup truck'", "the model"}, options);
  fs::remove(folder / "batches.meta.txt");
  CHECK(open_image_data(folder.path(), {.wants_train = false}).classes.at(9).name == "9");
}

TEST_CASE("damaged CIFAR files are named, with the cause") {
  const ScratchFolder folder;
  const Notices notices;
  const auto check_batch = [&](const std::string& name, const std::string& content,
                               const char* cause) {
    const ScratchFolder own;
    write_text(own / name, content);
    check_not_opened(own.path(), {(own / name).string(), cause});
  };
  const std::string pickle = python_batch({1, 2}, python2);
  check_batch("data_batch_1.bin", binary_batch({1, 2}).substr(0, 4000), "ends early");
  check_batch("data_batch_1.bin", "", "empty");
  check_batch("data_batch_1.bin", "<html>Not found", "web page");
  check_batch("data_batch_1.bin", binary_batch({1, 10}), "image 1 has the label 10");
  check_batch("data_batch_1", pickle.substr(0, 4000), "ends early");
  check_batch("data_batch_1", python_batch({1, -1}, python2), "label of image 1");
  check_batch("data_batch_1", python_batch({}, python2), "no CIFAR images");
  check_batch("data_batch_1", python_batch({1}, python2, "other"), "no entry 'labels'");
  check_batch("data_batch_1", "(dp0\n", "protocol 2 to 5");
  check_batch("data_batch_1",
              "\x80\x02"
              "cdatetime\ndate\n)R.",
              "'datetime.date', and Millrace runs no code");
  check_batch("data_batch_1", "\x80\x02" + std::string(4'000'000, '('), "4 million");

  write_files(folder.path(), binary_set());
  check_not_opened(folder / "test_batch.bin", {"name the folder"});
  fs::remove(folder / "data_batch_1.bin");
  check_not_opened(folder.path(), {"data_batch_1 is missing"});
}

TEST_CASE("a damaged or foreign archive is refused") {
  const ScratchFolder folder;
  write_archive(folder / "whole.tar", binary_set());
  const std::string tar = read_text(folder / "whole.tar");
  std::string wrong_checksum = gzipped(tar);
  wrong_checksum[wrong_checksum.size() - 6] ^= 1;
  write_files(folder.path(), {{"cut.tar", tar.substr(0, 5000)},
                              {"cut.tgz", gzipped(tar).substr(0, 400)},
                              {"wrong.tgz", wrong_checksum},
                              {"page.tar.gz", "<html>Sign in"}});
  write_archive(folder / "pets.7z", {{"cat/1.jpg", "x"}});
  check_not_opened(folder / "cut.tar", {"cut.tar", "cut-off"});
  check_not_opened(folder / "cut.tgz", {"cut.tgz", "ends early"});
  check_not_opened(folder / "wrong.tgz", {"wrong.tgz", "damaged"});
  check_not_opened(folder / "page.tar.gz", {"web page"});
  check_not_opened(folder / "pets.7z", {"unpack it"});
  check_not_opened(folder / "absent", {"absent", "No such file"});
}

TEST_CASE("fetching CIFAR asks the mirror, checks the sum, and obeys MILLRACE_OFFLINE") {
  const ScratchFolder cache;
  const Notices notices;
  LoopbackServer server;
  const ScopedVariable cache_variable("MILLRACE_CACHE", cache.path());
  const ScopedVariable mirror("MILLRACE_MIRROR", server.url());
  const ScopedVariable no_proxy("no_proxy", "*");
  const ScopedVariable online("MILLRACE_OFFLINE", std::nullopt);
  const int classes = GENERATE(10, 100);
  const std::string name = "cifar-" + std::to_string(classes) + "-binary.tar.gz";
  const std::string path = "cifar" + std::to_string(classes) + "/" + name;
  server.serve("/" + path, {.body = "not the archive"});
  check_refused<DownloadError>([&] { fetch_cifar(classes); }, {name, "wrong checksum"});
  CHECK(!fs::exists(cache / path));

  const ScopedVariable offline("MILLRACE_OFFLINE", "1");
  check_refused<DownloadError>([&] { fetch_cifar(classes); },
                               {(cache / path).string(), "MILLRACE_OFFLINE"});
  CHECK(server.requests() == Texts{"/" + path, "/" + name});
  check_refused([] { fetch_cifar(20); }, {"10 or 100"});
}

TEST_CASE("real CIFAR-10 batches") {
  const fs::path path = test_data("cifar10-subset");
  const ImageData data = open_image_data(path);
  REQUIRE(data.train->size() == 10'000);
  CHECK(data.val->size() == 2000);
  CHECK(data.classes.size() == 10);
  const Record first = data.train->get(0);
  CHECK(data.classes.at(first.label).name == "frog");
  CHECK(bytes_of(first).starts_with("\x3b\x3e\x3f\x2b\x2e\x2d"));
  CHECK(data.classes.at(data.val->get(0).label).name == "cat");
}

}  // namespace
}  // namespace millrace::testing
