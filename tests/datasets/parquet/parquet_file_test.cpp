#include <future>
#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/parquet/cell_text.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>

#include "datasets/helpers.hpp"
#include "datasets/parquet/distant_file.hpp"
#include "datasets/parquet/parquet_writer.hpp"

namespace millrace::testing {
namespace {

using detail::ParquetFile;
using Cells = std::vector<std::optional<std::string>>;

Cells cells_of(const ParquetFile& file, std::size_t column) {
  Cells cells;
  for (std::size_t group = 0; group < file.row_groups().size(); ++group) {
    const auto cursor = file.read(group, column);
    while (const detail::ParquetBatch* batch = cursor->next()) {
      for (std::size_t row = 0; row < batch->size(); ++row) {
        cells.emplace_back();
        if (!batch->is_null[row]) cells.back() = cell_text(*batch, row, file.columns()[column]);
      }
    }
  }
  return cells;
}

Cells many_words() {
  Cells words(5000);
  for (std::size_t row = 0; row < words.size(); ++row) {
    if (row % 7 != 0) words[row] = "word " + std::to_string(row % 1500);
  }
  return words;
}

TEST_CASE("each type of Parquet column gives its values and nulls") {
  using enum ColumnToWrite::Type;
  const ScratchFolder folder;
  const std::nullopt_t null = std::nullopt;
  write_parquet(folder / "a.parquet",
                {{"a", {"x", null, ""}},
                 {"b", {"1", "0", null}, boolean},
                 {"c", {null, "-5", "9007199254740993"}, int64},
                 {"d", {"4000000000", null, "0"}, uint32},
                 {"e", {"0.1", "nan", "3"}, float32},
                 {"f", {"-1250", null, "5"}, cents},
                 {"g", {"19782", "-1", null}, date},
                 {"h", {"-1", "90061000", null}, milliseconds},
                 {"s.i", {"90061500", null, "0"}, int96},
                 {"j", {"1", "2", "3"}, list}},
                {.is_packed = GENERATE(false, true), .metadata = {{"key", "value"}}});
  const ParquetFile file(local_object(folder / "a.parquet"));
  const std::vector<Cells> expected{{"x", null, ""},
                                    {"True", "False", null},
                                    {null, "-5", "9007199254740993"},
                                    {"4000000000", null, "0"},
                                    {"0.1", "", "3.0"},
                                    {"-12.50", null, "0.05"},
                                    {"2024-02-29", "1969-12-31", null},
                                    {"1969-12-31 23:59:59.999", "1970-01-02 01:01:01", null},
                                    {"1970-01-02 01:01:01.500000", null, "1970-01-01 00:00:00"}};
  for (std::size_t column = 0; column < expected.size(); ++column) {
    CAPTURE(column);
    CHECK(cells_of(file, column) == expected[column]);
  }
  CHECK(file.metadata().at("key") == "value");
  CHECK(file.columns().at(file.find_column("s.i").value()).field == "s");
  check_refused([&] { file.read(0, 9); }, {"'j' holds lists"});
}

TEST_CASE("many threads read a Parquet file's row groups, each in one request") {
  const ScratchFolder folder;
  write_parquet(folder / "a.parquet", {{"text", many_words()}},
                {.group_rows = {3000, 0, 1500}, .is_packed = GENERATE(false, true)});
  const auto object = std::make_shared<DistantFile>(folder / "a.parquet");
  const ParquetFile file(object);
  CHECK(file.rows() == 5000);
  CHECK(object->reads == 1);
  std::vector<std::future<Cells>> readers(4);
  for (auto& reader : readers) reader = std::async(std::launch::async, cells_of, file, 0);
  for (auto& reader : readers) CHECK(reader.get() == many_words());
  CHECK(object->reads == 1 + (4 * 3));
}

TEST_CASE("a store's failure is not taken for damage to a Parquet file") {
  const ScratchFolder folder;
  write_parquet(folder / "a.parquet", {{"text", many_words()}});
  const auto object = std::make_shared<DistantFile>(folder / "a.parquet");
  const ParquetFile file(object);
  object->is_down = true;
  CHECK_THROWS_WITH(cells_of(file, 0), "the store is down");
  CHECK_THROWS_WITH(ParquetFile(object), "the store is down");
}

TEST_CASE("a file that is no whole Parquet file is named, with the cause") {
  const ScratchFolder folder;
  const auto path = folder / "a.parquet";
  write_parquet(path, {{"text", many_words()}}, {.is_packed = false, .has_checksums = true});
  const std::string whole = read_text(path);
  const auto refuses = [&](const std::string& bytes, const std::string& cause) {
    write_text(path, bytes);
    check_refused([&] { cells_of(ParquetFile(local_object(path)), 0); }, {"a.parquet: ", cause});
  };
  refuses("", "is empty");
  refuses("PAR1", "ends early (4 bytes)");
  refuses(whole.substr(0, 5000), "ends early (5000 bytes)");
  refuses("version https://git-lfs.example/spec/v1\n", "git lfs pull");
  refuses("<!DOCTYPE html>", "is a web page");
  refuses("a,b\n1,2\n", "is not a Parquet file");
  refuses(whole.substr(0, whole.size() - 1) + "E", "encrypted");
  refuses(whole.substr(0, 100) + whole.substr(5000), "not in the file");
  refuses(whole.substr(0, whole.size() - 300) + whole.substr(whole.size() - 8),
          "the footer is damaged");
  std::string changed = whole;
  changed[changed.find("word 1200")] = 'W';
  refuses(changed, "column 'text' of row group 1 is damaged");
}

TEST_CASE("a Parquet file with a changed byte gives all its rows or an input error") {
  using enum ColumnToWrite::Type;
  const ScratchFolder folder;
  const auto path = folder / "a.parquet";
  const Cells numbers{"1", std::nullopt, "3", "1"};
  write_parquet(path, {{"a.b", numbers}, {"c", numbers, cents}, {"d", numbers, int96}},
                {.is_packed = GENERATE(false, true)});
  const std::string whole = read_text(path);
  std::minstd_rand random(1);
  for (std::size_t place = 0; place < whole.size(); ++place) {
    std::string changed = whole;
    changed[place] = static_cast<char>(changed[place] ^ (1U << random() % 8));
    write_text(path, changed);
    try {
      const ParquetFile file(std::make_shared<DistantFile>(path));
      for (std::size_t column = 0; column < file.columns().size(); ++column) {
        const Cells cells = cells_of(file, column);
        CHECK(cells.size() == numbers.size());
      }
    } catch (const InputError& error) {
      CHECK(std::string_view(error.what()).starts_with("s3://bucket/a.parquet: "));
    }
  }
}

}  // namespace
}  // namespace millrace::testing
