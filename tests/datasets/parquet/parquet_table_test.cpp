#include <algorithm>
#include <array>

#include <catch2/catch_test_macros.hpp>
#include <fmt/format.h>

#include <millrace/datasets/table_encoding.hpp>

#include "datasets/helpers.hpp"
#include "datasets/parquet/parquet_writer.hpp"
#include "datasets/store/minio.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

using Columns = std::vector<ColumnToWrite>;
using enum ColumnToWrite::Type;

/// Rows of houses, from `first` to before `end`, as Parquet's columns and as CSV.
struct Houses {
  Houses(int first, int end) {
    const std::array<std::string, 3> towns{"# one", "a, \"b\"", "two\nlines"};
    const std::array<std::string, 3> quoted{"# one", R"("a, ""b""")", "\"two\nlines\""};
    for (int row = first; row < end; ++row) {
      const int day = row * 5 % 28;
      const std::array<std::string, 7> stored{fmt::format("{}.125", row * row % 17),
                                              towns.at(row % 3),
                                              std::to_string(row / 2 % 2),
                                              std::to_string(row * 7 % 13 * 101),
                                              std::to_string(day),
                                              std::to_string(day * day * 60'000),
                                              fmt::format("{}.1", row * 3 % 11)};
      for (std::size_t place = 0; place < stored.size(); ++place) {
        columns[place].values.emplace_back(stored.at(place));
      }
      if (row == 4) columns[0].values.back().reset();
      if (row == 5) columns[0].values.back() = "nan";
      if (row == 9) columns[6].values.back().reset();
      csv += fmt::format("{},{},{},{:.2f},1970-01-{:02},1970-01-01 {:02}:{:02}:00,{}\n",
                         row == 4 || row == 5 ? "" : stored[0], quoted.at(row % 3),
                         row / 2 % 2 == 1, row * 7 % 13 * 1.01, day + 1, day * day / 60,
                         day * day % 60, row == 9 ? "" : stored[6]);
    }
  }

  Columns columns{{"area", {}, float64}, {"town", {}, text}, {"new", {}, boolean},
                  {"tax", {}, cents},    {"sold", {}, date}, {"seen", {}, int96},
                  {"price", {}, float32}};
  std::string csv = "area,town,new,tax,sold,seen,price\n";
};

std::vector<std::string> feature_names(const EncodedTable& table) {
  std::vector<std::string> names;
  names.reserve(table.encoding.features.size());
  for (const ColumnEncoding& feature : table.encoding.features) names.push_back(feature.name);
  return names;
}

TEST_CASE("a Parquet table, whole or in parts, gives the samples of its CSV file") {
  const ScratchFolder folder;
  write_text(folder / "a.csv", Houses(0, 30).csv);
  write_parquet(folder / "no-ending", Houses(0, 30).columns, {.group_rows = {7, 0, 9}});
  Columns reordered = Houses(12, 30).columns;
  std::ranges::reverse(reordered);
  write_parquet(folder / "parts/0.parquet", Houses(0, 12).columns);
  write_parquet(folder / "parts/1.parquet", {{"none", {}}});
  write_parquet(folder / "parts/2.parquet", reordered);
  write_text(folder / "parts/_SUCCESS", "");
  write_parquet(folder / "parts/_temporary/3.parquet", reordered);

  const EncodedTable expected = fit_table(folder / "a.csv");
  REQUIRE(expected.encoding.features.size() == 6);
  for (const char* name : {"no-ending", "parts", "parts/", "parts/{0..2}.parquet"}) {
    CAPTURE(name);
    const EncodedTable table = fit_table(folder / name);
    CHECK(table.fingerprint == expected.fingerprint);
    CHECK(values_of(*table.samples) == values_of(*expected.samples));
    CHECK(table.encoding.features[1].categories == expected.encoding.features[1].categories);
    CHECK(table.left_out ==
          std::vector<LeftOut>{{"rows", 1, "the target 'price' is missing on row 10"}});
    CHECK(encode_table(folder / name, expected.encoding).fingerprint == expected.fingerprint);
  }
  CHECK(fit_table(folder / "parts", {.decimal = Decimal::comma}).fingerprint ==
        expected.fingerprint);
}

TEST_CASE("a Parquet table is read from S3, and from the web in one request for a row group") {
  const ScratchFolder folder;
  const ScopedVariable cache("MILLRACE_CACHE", (folder / "cache").string());
  write_parquet(folder / "houses/year=1/a.parquet", Houses(0, 12).columns, {.group_rows = {4}});
  write_parquet(folder / "houses/year=2/b.parquet", Houses(12, 30).columns);
  const Minio minio;
  minio.put_folder(folder / "houses", "houses/");
  const EncodedTable table = fit_table("s3://bucket/houses");
  CHECK(table.encoding.features.at(0).name == "year");
  CHECK(table.fingerprint == fit_table(folder / "houses").fingerprint);

  LoopbackServer server;
  server.serve("/", {.body = read_text(folder / "houses/year=1/a.parquet"), .has_ranges = true});
  const std::string address = server.url() + "/a.parquet";
  CHECK(fit_table(address).fingerprint == fit_table(folder / "houses/year=1").fingerprint);
  CHECK(server.requests().size() <= 2 + 3);
  check_refused([&] { fit_table(address + "?key=secret", {.target = "rent"}); },
                {address + ": has no column 'rent'"});
}

TEST_CASE("every row of a Parquet table gets a prediction") {
  const ScratchFolder folder;
  const std::nullopt_t null = std::nullopt;
  write_parquet(folder / "a.parquet", {{"tag", {"# a", "tag", "# a", "tag", "# a"}},
                                       {"y", {"1", "2", "3", "5", "4"}, int64}});
  const EncodedTable table = fit_table(folder / "a.parquet");
  CHECK(table.samples->size() == 5);
  write_parquet(folder / "b.parquet", {{"tag", {null, "tag", "", "# a", null}}});
  CHECK(encode_table(folder / "b.parquet", table.encoding, {.inputs_only = true}).samples->size() ==
        5);
}

TEST_CASE("nested and binary columns keep their places, and are left out or refused") {
  const ScratchFolder folder;
  const auto file = folder / "a.parquet";
  const std::vector<std::optional<std::string>> numbers{"1", "5", "2"};
  write_parquet(file, {{"photo.bytes", numbers, binary},
                       {"photo.path", numbers},
                       {"hash", numbers, binary},
                       {"x", {"4", "1", "9"}, int64},
                       {"y", numbers, int64},
                       {"tags", numbers, list}});
  check_refused([&] { fit_table(file); }, {"'tags'", "lists or structs", "--target"});
  const EncodedTable table = fit_table(file, {.target = "4"});
  CHECK(table.encoding.target.name == "y");
  CHECK(table.encoding.left_out ==
        std::vector<LeftOut>{{"column 'photo'", 1, "it holds lists or structs"},
                             {"column 'hash'", 1, "it holds binary values"},
                             {"column 'tags'", 1, "it holds lists or structs"}});
  CHECK(values_of(*read_csv(file, {.target = "y", .features = {"x"}})) ==
        std::vector<float>{4, 1, 1, 5, 9, 2});

  write_parquet(file, {{"x", numbers, list}, {"y", numbers, int64}});
  check_refused([&] { encode_table(file, table.encoding); }, {"'x'", "lists or structs"});
  check_refused([&] { read_csv(file); }, {"'x'", "lists or structs"});
}

TEST_CASE("pandas' index and the names of a Parquet table's folders come before its columns") {
  const ScratchFolder folder;
  const Columns columns{{"y", {"1", "5", "2"}, int64},
                        {"age", {"7", "3", "4"}, int64},
                        {"__index_level_1__", {"0", "1", "2"}, int64}};
  const ParquetWriting how{.metadata = {{"pandas", R"({"columns": [], "index_columns": ["age",
      "__index_level_1__", {"kind": "range", "name": "year", "start": 2000, "step": 4}]})"}}};
  write_parquet(folder / "town=New%20York/0.parquet", columns, how);
  write_parquet(folder / "town=Rome/0.parquet", columns, how);
  const EncodedTable table = fit_table(folder.path());
  CHECK(feature_names(table) == std::vector<std::string>{"town", "age", "year"});
  CHECK(table.encoding.features[0].categories == std::vector<std::string>{"New York", "Rome"});
  CHECK(table.encoding.features[2].centers == std::vector<double>{2004});
  CHECK(table.encoding.target.name == "y");
  CHECK(table.left_out == std::vector<LeftOut>{{"the index", 1, "it has no name"}});
}

TEST_CASE("files that are not one Parquet table are refused") {
  const ScratchFolder folder;
  const Columns columns = Houses(0, 9).columns;
  const auto refuses = [&](const char* name, const std::vector<std::string>& parts) {
    check_refused([&] { fit_table(folder / name); }, parts);
  };
  write_parquet(folder / "hub/data/train-0-of-1.parquet", columns);
  CHECK(fit_table(folder / "hub").samples->size() == 9);
  write_parquet(folder / "hub/data/test-0-of-1.parquet", columns);
  refuses("hub", {"several splits", "data/train-0-of-1.parquet", "data/test-0-of-1.parquet"});
  CHECK(fit_table(folder / "hub/data/{train,test}-0-of-1.parquet").samples->size() == 18);

  const Notices notices;
  write_parquet(folder / "old/train-0-of-2.parquet", columns);
  fit_table(folder / "old");
  CHECK(notices.mention("only 1 of the 2 shards"));
  write_parquet(folder / "old/train-0-of-1.parquet", columns);
  refuses("old", {"different exports", "train-0-of-1.parquet", "train-0-of-2.parquet"});
  refuses("old/*.parquet", {"name the folder"});

  write_parquet(folder / "mixed/a.parquet", columns);
  write_parquet(folder / "mixed/b.parquet", {columns.begin() + 1, columns.end()});
  refuses("mixed", {"b.parquet: has no column 'area'", "a.parquet"});
  refuses("mixed/{b,a}.parquet", {"a.parquet: has a column 'area'"});
  write_text(folder / "mixed/_delta_log/0.json", "{}");
  refuses("mixed", {"Delta table"});

  write_parquet(folder / "a.parquet", {{"x", {}}, {"y", {}}});
  refuses("a.parquet", {"has no rows"});
  write_parquet(folder / "a.parquet", {{"x", {"caf\xe9"}}, {"y", {"1"}}});
  refuses("a.parquet", {"row 1, column 'x'", "not UTF-8"});
  write_parquet(folder / "a.parquet", {{"x", {"a\nb", "c"}}, {"y", {"1", "1e300"}, float64}});
  refuses("a.parquet", {"row 2, column 2 ('y')", "too large"});
}

}  // namespace
}  // namespace millrace::testing
