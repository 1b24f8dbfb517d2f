#include <algorithm>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <millrace/datasets/shards/indexed_shards.hpp>

#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"
#include "datasets/parquet/distant_file.hpp"
#include "datasets/parquet/parquet_writer.hpp"

namespace millrace::testing {
namespace {

using Labels = std::vector<std::int32_t>;
using Names = std::vector<std::string>;
using Kind = ColumnToWrite::Type;

class ParquetShards {
 protected:
  /// Of the files in the folder.
  detail::IndexedShards index(const std::string& label_column = "") const {
    // A file that is written again within a tick of the clock may keep its version.
    std::filesystem::remove_all(cache_ / "shard-indexes");
    const auto is_shard = [](std::string_view name) { return name.ends_with(".parquet"); };
    return detail::index_parquet_images(detail::list_objects(folder_.path(), is_shard),
                                        {.label_column = label_column});
  }

  /// Two images, and these columns.
  void write(std::vector<ColumnToWrite> columns, const std::string& name = "a.parquet") const {
    columns.push_back({"image", {"first", "second"}, Kind::binary});
    write_parquet(folder_ / name, columns);
  }

  static Names names_of(const detail::IndexedShards& indexed) {
    Names names;
    for (const ImageClass& one : indexed.classes) names.push_back(one.name);
    return names;
  }

  std::uintmax_t cached_bytes() const {
    std::uintmax_t bytes = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(cache_.path())) {
      bytes += entry.is_regular_file() ? entry.file_size() : 0;
    }
    return bytes;
  }

  ScratchFolder folder_, cache_;
  ScopedVariable variable_{"MILLRACE_CACHE", cache_.path().string()};
};

TEST_CASE_METHOD(ParquetShards, "Parquet shards give their images in place, unpacked and fetched") {
  const bool is_packed = GENERATE(false, true);
  const bool is_remote = GENERATE(false, true);
  CAPTURE(is_packed, is_remote);
  Names images;
  Labels labels;
  for (int row = 0; row < 2600; ++row) {
    images.push_back(std::to_string(row) + std::string(row % 900, 'x'));
    labels.push_back((row % 4) - 1);
  }
  std::vector<detail::ObjectPtr> shards;
  for (const auto& [first, end] : {std::pair{0, 2500}, {2500, 2500}, {2500, 2600}}) {
    const auto path = folder_ / (std::to_string(shards.size()) + ".parquet");
    write_parquet_images(path, {images.begin() + first, images.begin() + end},
                         {labels.begin() + first, labels.begin() + end}, {"pug", "cat", "fox"},
                         {.group_rows = {2200, 0, 200}, .is_packed = is_packed});
    shards.push_back(is_remote ? std::make_shared<DistantFile>(path) : local_object(path));
  }
  const detail::IndexedShards indexed = detail::index_parquet_images(shards, {});
  CHECK(indexed.labels == labels);
  CHECK(names_of(indexed) == Names{"pug", "cat", "fox"});
  CHECK(indexed.left_out.empty());

  std::ranges::reverse(labels);
  const DatasetPtr samples = indexed.open(labels);
  Names found;
  Labels found_labels;
  std::vector<std::int64_t> block_rows;
  for (std::int64_t row = 0; row < samples->size(); ++row) {
    const Record record = samples->get(row);
    found.push_back(bytes_of(record));
    found_labels.push_back(record.label);
    block_rows.resize(samples->block_of(row).block + 1);
    ++block_rows.back();
  }
  CHECK(found == images);
  CHECK(found_labels == labels);
  CHECK(block_rows == std::vector<std::int64_t>{2200, 200, 100, 100});
  CHECK(samples->get(2599).name.ends_with("2.parquet, row 100"));
  CHECK((samples->block_of(0).store->capacity() == 0) == (!is_packed && !is_remote));
  CHECK(samples->block_of(0).store->is_remote() == is_remote);
}

TEST_CASE_METHOD(ParquetShards,
                 "Parquet is indexed once, without its images, and a block is one read") {
  write_parquet_images(folder_ / "a.parquet", Names(40, std::string(50'000, 'x')), Labels(40, 0),
                       {}, {.group_rows = {20}, .is_packed = false});
  const auto shard = std::make_shared<DistantFile>(folder_ / "a.parquet");
  const detail::IndexedShards indexed = detail::index_parquet_images({shard}, {});
  CHECK(shard->bytes_read < 70'000);
  shard->reads = 0;
  const detail::IndexedShards again = detail::index_parquet_images({shard}, {});
  CHECK(shard->reads == 0);
  CHECK(again.labels == Labels(40, 0));
  const DatasetPtr samples = again.open(again.labels);
  samples->get(0);
  shard->reads = 0;
  for (int row = 0; row < 40; ++row) samples->get(row);
  CHECK(shard->reads == 1);
}

TEST_CASE_METHOD(ParquetShards, "an image that a dictionary repeats is cached once") {
  Names images(2000, std::string(10'000, 'x'));
  images[1500].back() = 'y';
  write_parquet_images(folder_ / "a.parquet", images, Labels(2000, 0), {}, {.group_rows = {2000}});
  const DatasetPtr samples = index().open(Labels(2000, 0));
  for (const int row : {0, 1499, 1500, 1999}) CHECK(bytes_of(samples->get(row)) == images[row]);
  CHECK(cached_bytes() < 100'000);
  CHECK(samples->block_of(0).store->block_bytes(0) > 40'000);
}

TEST_CASE_METHOD(ParquetShards, "a row with only a path is read from that file") {
  const std::nullopt_t null = std::nullopt;
  write_text(folder_ / "pets/b.jpg", "from the file");
  write_parquet(folder_ / "a.parquet",
                {{"image.bytes", {"embedded", null, null, null}, Kind::binary},
                 {"image.path", {"pets/b.jpg", "pets/b.jpg", "gone.jpg", null}}},
                {.is_packed = GENERATE(false, true)});
  const DatasetPtr samples = index().open({0, 1, 2, 3});
  CHECK(bytes_of(samples->get(0)) == "embedded");
  CHECK(bytes_of(samples->get(1)) == "from the file");
  CHECK(samples->get(1).label == 1);
  check_refused([&] { samples->get(2); }, {"a.parquet, row 3", "gone.jpg", "is not there"});
  check_refused([&] { samples->get(3); }, {"a.parquet, row 4", "has no image"});

  write_parquet(folder_ / "a.parquet", {{"image.bytes", {"embedded", null}, Kind::binary},
                                        {"image.path", {null, folder_ / "pets/b.jpg"}}});
  const auto remote =
      detail::index_parquet_images({std::make_shared<DistantFile>(folder_ / "a.parquet")}, {});
  check_refused([&] { remote.open({0, 0})->get(1); }, {"only a local shard"});
}

TEST_CASE_METHOD(ParquetShards, "a Parquet shard that changes is named") {
  write_parquet_images(folder_ / "a.parquet", {"a", "b"}, {0, 1}, {},
                       {.group_rows = {1}, .is_packed = GENERATE(false, true)});
  const DatasetPtr samples = index().open({0, 1});
  samples->get(0);
  std::filesystem::resize_file(folder_ / "a.parquet", 10);
  check_refused<Error>([&] { samples->get(1); }, {"a.parquet", "put it back"});
}

TEST_CASE_METHOD(ParquetShards, "labels in Parquet are numbers or names, or absent") {
  write({{"Label", {"pug", "cat"}}, {"caption", {"a", "b"}}});
  write({{"Label", {std::nullopt, "fox"}}}, "b.parquet");
  CHECK(names_of(index()) == Names{"cat", "fox", "pug"});
  CHECK(index().labels == Labels{2, 0, -1, 1});
  CHECK(index().left_out.at(0).what == "column 'caption'");
  std::filesystem::remove(folder_ / "b.parquet");

  write({{"class_id", {"7", "nan"}, Kind::float64}});
  CHECK(index().labels == Labels{7, -1});
  CHECK(index().classes.empty());
  write({{"image_id", {"7", "8"}, Kind::int64}});
  CHECK(index().labels == Labels{-1, -1});
  CHECK(index("digit").labels == Labels{-1, -1});

  write({{"label", {"1", "0.5"}, Kind::float64}});
  check_refused([&] { index(); }, {"a.parquet: row 2, column 'label': '0.5' is not a class"});
  write({{"label", {"-2", "0"}, Kind::int64}});
  check_refused([&] { index(); }, {"row 1", "'-2'"});
  write_parquet_images(folder_ / "a.parquet", {"a"}, {2}, {"cat", "dog"});
  check_refused([&] { index(); }, {"'2' is not a class from 0 to 1"});
}

TEST_CASE_METHOD(ParquetShards, "no column of a Parquet file is guessed") {
  write({{"fine_label", {"5", "6"}, Kind::int64}, {"coarse_label", {"1", "0"}, Kind::int64}});
  check_refused([&] { index(); }, {"'fine_label', 'coarse_label'", "--label-column"});
  check_refused([&] { index("fine"); }, {"has no column 'fine'", "'fine_label', 'coarse_label'"});
  CHECK(index("coarse_label").labels == Labels{1, 0});
  write({{"species", {"pug", "cat"}}, {"label_verified", {"1", "0"}, Kind::int64}});
  check_refused([&] { index(); }, {"--label-column one of 'species', 'label_verified'"});
  write({{"species", {"pug", "cat"}}, {"category", {"art", "photo"}}});
  check_refused([&] { index(); }, {"--label-column one of 'species', 'category'"});
  write({{"category", {"art", "photo"}}});
  CHECK(index().guessed_source == "column 'category'");
  write({{"text", {"a pug", "a cat"}}});
  check_refused([&] { index(); }, {"--label-column one of 'text'"});
  write({{"labels", {"1", "2"}, Kind::list}, {"year", {"1", "2"}}});
  check_refused([&] { index(); }, {"'labels' does not hold one number or name"});

  write({{"mask", {"c", "d"}, Kind::binary}});
  CHECK(bytes_of(index().open({0, 0})->get(0)) == "first");
  write_parquet(folder_ / "a.parquet",
                {{"left", {"a"}, Kind::binary}, {"right", {"b"}, Kind::binary}});
  check_refused([&] { index(); }, {"may be the images ('left', 'right')"});
  write_parquet(folder_ / "a.parquet", {{"text", {"a"}}});
  check_refused([&] { index(); }, {"no column of image files, only 'text'"});
}

TEST_CASE_METHOD(ParquetShards, "Parquet shards with other lists of classes are joined by name") {
  const auto write_second = [&](const Labels& labels, const Names& classes) {
    write_parquet_images(folder_ / "b.parquet", {"c", "d"}, labels, classes);
  };
  write_parquet_images(folder_ / "a.parquet", {"a", "b"}, {0, 1}, {"pug", "cat"});
  write_second({0, 1}, {"cat", "fox"});
  CHECK(names_of(index()) == Names{"pug", "cat", "fox"});
  CHECK(index().labels == Labels{0, 1, 1, 2});
  write_second({-1, -1}, {});
  CHECK(index().labels == Labels{0, 1, -1, -1});
  write_second({0, 1}, {});
  check_refused([&] { index(); }, {"b.parquet: has numbers for labels", "a.parquet"});
  write_second({0, 1}, {"cat", "cat"});
  check_refused([&] { index(); }, {"b.parquet: gives two classes one name"});
  write({{"class", {"pug", "cat"}}}, "b.parquet");
  check_refused([&] { index(); }, {"b.parquet: has its labels in column 'class'"});
}

TEST_CASE_METHOD(ParquetShards, "a column of splits divides the rows") {
  write({{"label", {"pug", "cat"}}, {"split", {"validation", "train"}}}, "train-0.parquet");
  write({{"label", {"pug", std::nullopt}}, {"split", {"train", "test"}}}, "train-1.parquet");
  write({{"label", {"pug", "cat"}}, {"split", {"train", "extra"}}}, "train-2.parquet");
  const ImageData data = open_image_data(folder_.path());
  CHECK(data.train->size() == 3);
  CHECK(bytes_of(data.train->get(0)) == "second");
  CHECK(data.test == nullptr);
  CHECK(data.left_out.size() == 2);
  const ImageData held =
      open_image_data(folder_.path(), {.classes = {{"pug"}, {"cat"}}, .wants_train = false});
  CHECK(held.train == nullptr);
  REQUIRE(held.val->size() == 1);
  CHECK(held.val->label(0) == 0);
  write({{"label", {"pug", "cat"}}}, "val-0.parquet");
  check_refused([&] { open_image_data(folder_.path()); }, {"several splits by column 'split'"});
}

TEST_CASE_METHOD(ParquetShards,
                 "labels that pandas has moved into folders are named as the cause") {
  write({}, "label=cat/0.parquet");
  write({}, "label=pug/0.parquet");
  check_refused([&] { open_image_data(folder_.path()); }, {"by 'label'", "partition_cols"});
}

TEST_CASE_METHOD(ParquetShards, "a folder from the hub gives its splits, with a model's classes") {
  const Names classes{"pug", "cat"};
  write_parquet_images(folder_ / "data/train-00000-of-00001.parquet", {"a", "b", "c"}, {1, -1, 0},
                       classes);
  write_parquet_images(folder_ / "data/validation-00000-of-00001.parquet", {"d"}, {0}, classes);
  write_parquet_images(folder_ / "data/test-00000-of-00001.parquet", {"e"}, {-1}, classes);
  const ImageData data = open_image_data(folder_.path());
  CHECK(data.classes == std::vector<ImageClass>{{"pug"}, {"cat"}});
  REQUIRE(data.train->size() == 2);
  CHECK(bytes_of(data.train->get(1)) == "c");
  CHECK(data.val->label(0) == 0);
  CHECK(data.test == nullptr);
  CHECK(data.left_out.size() == 2);
  CHECK(open_image_data(folder_.path(), {.classes = {{"cat"}, {"pug"}}}).val->label(0) == 1);
}

}  // namespace
}  // namespace millrace::testing
