#include <atomic>
#include <ctime>
#include <map>
#include <span>
#include <thread>

#include <fcntl.h>
#include <unistd.h>

#include <millrace/datasets/image_pack.hpp>
#include <millrace/devices/random.hpp>

#include "datasets/image_data/hdf5_file.hpp"
#include "datasets/image_data/samples.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using enum PackWriter::Part;

const std::vector<ImageClass> classes{{"cat", "a small feline"}, {"\u72AC", ""}};

Record record_of(const std::string& bytes, int label) {
  return {.bytes = std::as_bytes(std::span(bytes)), .label = label};
}

struct SmallPack : ScratchFolder {
  fs::path file = path() / "pack.h5";

  SmallPack() {
    const std::string pixels = "abcdef";
    Record raw = record_of(pixels, 1);
    raw.height = 1;
    raw.width = 2;
    raw.channels = 3;
    raw.name = "dog/1.png";
    PackWriter writer(file, classes);
    writer.add(train, raw);
    writer.add(val, record_of("held out", 1));
    writer.add(train, record_of("", -1));
    writer.add(train, record_of("a JPEG file", 0));
    CHECK(!fs::exists(file));
    writer.finish();
  }
};

TEST_CASE("a pack holds no time stamp") {
  const SmallPack pack;
  const hid_t file = H5Fopen(pack.file.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  std::map<std::string, std::time_t> stamps;
  const auto note = [](hid_t, const char* name, const H5O_info2_t* object, void* found) {
    (*static_cast<decltype(stamps)*>(found))[name] = object->ctime;
    return 0;
  };
  H5Ovisit3(file, H5_INDEX_NAME, H5_ITER_INC, note, &stamps, H5O_INFO_TIME);
  H5Fclose(file);
  CHECK(stamps.contains("train/bytes"));
  for (const auto& [name, stamp] : stamps) {
    CAPTURE(name);
    CHECK(stamp == 0);
  }
}

TEST_CASE("a pack gives back what was added") {
  const SmallPack pack;
  CHECK(std::distance(fs::directory_iterator(pack.path()), {}) == 1);
  const ImageData data = open_image_data(pack.file);
  CHECK(data.classes == classes);
  CHECK(contents_of(data.train) == Texts{"abcdef", "", "a JPEG file"});
  CHECK(labels_of(data.train) == Numbers{1, -1, 0});
  CHECK(contents_of(data.val) == Texts{"held out"});
  const Record raw = data.train->get(0);
  CHECK(Numbers{raw.height, raw.width, raw.channels, data.train->get(2).channels} ==
        Numbers{1, 2, 3, 0});
  CHECK(raw.name == "dog/1.png");
  CHECK(data.fingerprint.size() == 16);
  CHECK((read_text(SmallPack().file) == read_text(pack.file)));

  const ImageData mapped =
      open_image_data(pack.path(), {.classes = classes_named({"\u72AC"}), .wants_train = false});
  CHECK(!mapped.train);
  CHECK(labels_of(mapped.val) == Numbers{0});
}

TEST_CASE("records that cross chunks are read by many threads at once") {
  const ScratchFolder folder;
  Random random(1);
  Texts contents;
  PackWriter writer(folder / "pack.h5", classes);
  for (int i = 0; i < 9000; ++i) {
    std::string& bytes = contents.emplace_back(i == 5 ? 2'500'000 : random.below(400), 'x');
    for (std::size_t at = 0; at < bytes.size(); at += 13)
      bytes[at] = static_cast<char>(random.next());
    Record record = record_of(bytes, i % 2);
    record.name = "a long name for " + std::to_string(i);
    writer.add(train, record);
  }
  writer.finish();
  const DatasetPtr pack = open_image_data(folder / "pack.h5", {.wants_train = false}).train;
  REQUIRE(pack->size() == 9000);
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads(4);
    for (int first = 0; first < 4; ++first) {
      threads[first] = std::jthread([&, first] {
        for (int i = first; i < 9000; i += 4) {
          const Record record = pack->get(i);
          right += bytes_of(record) == contents[i] && record.label == i % 2 &&
                   record.name == "a long name for " + std::to_string(i);
        }
      });
    }
  }
  CHECK(right == 9000);
}

TEST_CASE("a pack that is not finished leaves nothing, and none replaces a file") {
  const ScratchFolder folder;
  const fs::path file = folder / "pack.h5";
  PackWriter(file, classes).add(train, record_of("x", 0));
  CHECK(fs::is_empty(folder.path()));

  PackWriter writer(file, classes);
  check_refused<Error>([&] { writer.add(train, record_of("x", 2)); }, {"not a label"});
  check_refused<Error>([&] { writer.add(train, {.height = 1, .width = 1, .channels = 1}); },
                       {"1x1x1"});
  write_text(file, "precious");
  check_refused([&] { writer.finish(); }, {"exists"});
  check_refused([&] { PackWriter(file, classes); }, {file.string(), "exists"});
  check_refused([&] { PackWriter(folder / "absent/pack.h5", classes); },
                {"absent", "No such file"});
  CHECK(read_text(file) == "precious");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

/// Leaves no room for this process's open files in `folder`.
void fill_disk(const fs::path& folder) {
  const int full = open("/dev/full", O_RDWR | O_CLOEXEC);
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    if (fs::read_symlink(entry, ignored).parent_path() != fs::canonical(folder)) continue;
    dup2(full, std::stoi(entry.path().filename()));
  }
  close(full);
}

TEST_CASE("a full disk is named, and leaves no file behind or open") {
  const ScratchFolder folder;
  PackWriter writer(folder / "pack.h5", classes);
  const std::string bytes(3'000'000, 'x');
  writer.add(train, record_of(bytes, 0));
  fill_disk(folder.path());
  SECTION("while adding") {
    check_refused<Error>([&] { writer.add(train, record_of(bytes, 0)); },
                         {"cannot write", "pack.h5: "});
  }
  SECTION("while finishing") {
    check_refused<Error>([&] { writer.finish(); }, {"cannot write", "pack.h5: "});
  }
  check_refused<Error>([&] { writer.finish(); }, {"has failed"});
  CHECK(fs::is_empty(folder.path()));
  CHECK(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_FILE) == 0);
}

TEST_CASE("a damaged or newer pack is refused") {
  const SmallPack pack;
  const auto check_column = [&](const char* name, const Numbers& values, const char* fault) {
    const SmallPack own;
    Hdf5File(own.file).put(name, values);
    check_not_opened(own.file, {"damaged pack", fault});
  };
  for (const Numbers& offsets :
       {Numbers{0, 6, 5, 17}, {0, 6, 6, 18}, {-1, 5, 6, 17}, {0, 6, 17}, {0, 6, 99, 17}}) {
    check_column("train/offsets", offsets, "/train/offsets");
  }
  check_column("train/offsets", {0, 5, 6, 17}, "image 0 of /train");
  check_column("train/labels", {0, 2, 1}, "/train/labels");
  check_column("val/shapes", {0, 0}, "/val/shapes");

  const SmallPack blank;
  Hdf5File(blank.file).put("train/labels", H5T_NATIVE_INT, {3}, nullptr, {{2}});
  check_not_opened(blank.file, {"/train/labels", "2 of its 2 chunks were never written"});

  std::string bytes = read_text(pack.file);
  write_text(pack / "cut.h5", bytes.substr(0, bytes.size() / 2));
  check_not_opened(pack / "cut.h5", {"cut.h5", "truncated"});
  bytes[bytes.find("a JPEG file")] = 'A';
  write_text(pack / "flipped.h5", bytes);
  const DatasetPtr flipped = open_image_data(pack / "flipped.h5").train;
  check_refused([&] { flipped->get(2); }, {"flipped.h5", "image 2 fails its checksum"});
  fs::resize_file(pack / "flipped.h5", 100);
  check_refused<Error>([&] { flipped->get(0); }, {"cut off"});

  {
    const Hdf5File file(pack.file);
    const hid_t attribute = H5Aopen(file.id(), "format_version", H5P_DEFAULT);
    const int version = 2;
    H5Awrite(attribute, H5T_NATIVE_INT, &version);
    H5Aclose(attribute);
  }
  check_not_opened(pack.file, {"pack format 2", "up to 1", "newer Millrace"});
}

}  // namespace
}  // namespace millrace::testing
