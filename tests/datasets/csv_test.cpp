#include <array>
#include <cmath>
#include <locale>

#include <fmt/format.h>

#include <millrace/datasets/csv.hpp>

#include "datasets/helpers.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
using Names = std::vector<std::string>;
using Values = std::vector<float>;
using namespace std::string_literals;

std::shared_ptr<const Table> read(const std::string& content, const CsvOptions& options = {}) {
  const ScratchFolder folder;
  write_text(folder / "table.csv", content);
  return read_csv(folder / "table.csv", options);
}

Values values(const std::string& content, const CsvOptions& options = {}) {
  return values_of(*read(content, options));
}

Names names(const std::string& content, const CsvOptions& options = {}) {
  const auto table = read(content, options);
  Names all = table->feature_names();
  all.push_back(table->target_name());
  return all;
}

void refused(const std::string& content, Names parts, const CsvOptions& options = {}) {
  CAPTURE(content.substr(0, 200));
  parts.insert(parts.begin(), "table.csv");
  check_refused([&] { read(content, options); }, parts);
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
  }
  return bytes;
}

const Values usual{1.5, -2, 3000, 4, 0.25, 6};

TEST_CASE("a table with a header reads the same however it was saved") {
  const Notices notices;
  for (const auto& content : Names{
           "a,b,y\n1.5,-2,3000\n4,0.25,6\n",
           "a,b,y\r\n1.5,-2,3000\r\n4,0.25,6",
           "a,b,y\r1.5,-2,3000\r4,0.25,6\r\x1a",
           "\uFEFFa;b;y\n1,5;-2;3.000\n4;0,25;6\n",
           "a\tb\ty\n1,5\t-2\t3 000\n4\t,25\t6\n",
           "a|b|y\n1.5|\u22122|3'000\n4|.25|+6.\n",
           "sep=;\r\na;b;y\r\n1.5;-2;3e3\r\n4;25E-2;6\r\n",
           "\"a\",\"b\",\"y\"\n\"1,5\",\"-2\",\"3000\"\n\"4\",\"0,25\",\"6\"\n",
           " a , b , y \n 1.5 , (2) , \"$3,000\" \n 4 , 25% , 6 \u20AC\n",
           "\n\na,b,y,\n,,,\n1.5,2-,3000,\n   \n4,0.25,6,\n,,,\n",
           "Prices\nExported,2024\n\na,b,y\n1.5,-2,3000\n4,0.25,6\n",
           "Prices, by size;;\n;;\na;b;y\n1,5;-2;3000\n4;0,25;6\n",
           "in,in,out\na,b,y\n1.5,-2,3000\n4,0.25,6\n",
           "a,b,y\n[m],[s],[kg]\n1.5,-2,3000\n4,0.25,6\n",
           "a,b,y\n-,-,$\n1.5,-2,3000\n4,0.25,6\n",
           ",a,b,y\n0,1.5,-2,3000\n1,4,0.25,6\n",
           "Unnamed: 0,a,b,y\n0,1.5,-2,3000\n1,4,0.25,6\n",
           ",,a,,b,y\n,,1.5,,-2,3000\n,,4,,0.25,6\n",
           "# a,b,y\n1.5,-2,3000\n# second run\n4,0.25,6\n",
           "a,b,y\n# one, two, three\n1.5,-2,3000\n4,0.25,6\n",
           "# a b y\n  1.5   -2  3000\n  4   0.25     6\n",
           "```csv\na,b,y\n1.5,-2,3000\n4,0.25,6\n```\n",
           "a,b,y\n1.5,-2,3000\n\uFEFFa,b,y\n4,0.25,6\n",
           "\"a\" \"b\" \"y\"\n\"1\" 1.5 -2 3000\n\"7\" 4 0.25 6\n",
           "a,b,y\nfirst,1.5,-2,3000\nsecond,4,0.25,6\n",
           gzipped("a,b,y\n1.5,-2,3000\n4,0.25,6\n"),
       }) {
    CAPTURE(content);
    CHECK(values(content) == usual);
    CHECK(names(content) == Names{"a", "b", "y"});
  }
}

TEST_CASE("a table without a header loses no row") {
  const Notices notices;
  for (const char* content :
       {"1.5,-2,3000\n4,0.25,6\n", "\uFEFF1,5;-2;3000;\n4;0,25;6;\n", "1.5 -2 3000\n4 0.25 6",
        "Results for May\n1.5,-2,3000\n4,0.25,6\n", "# made by a script\n1.5 -2 3000\n4 0.25 6"}) {
    CAPTURE(content);
    CHECK(values(content) == usual);
    CHECK(names(content) == Names{"column 1", "column 2", "column 3"});
  }
  CHECK(values("0,1\n0.5,2.5\n") == Values{0, 1, 0.5, 2.5});
  CHECK(values("0,1,2\n3,4,5\n") == Values{0, 1, 2, 3, 4, 5});
  CHECK(values("True,false,7") == Values{1, 0, 7});
}

TEST_CASE("whatever is left out or assumed is told") {
  const auto told = [](const std::string& content, const CsvOptions& options = {}) {
    const Notices notices;
    read(content, options);
    return notices.text().substr(notices.text().find(' ') + 1);
  };
  CHECK(told("a,y\n1,2\n").empty());
  CHECK(told("Title\n\na,y\n1,2\n") ==
        "left out text above line 4, as it is a title, a comment or units\n");
  CHECK(told(",a,y\n0,1,2\n") == "left out column 1, as it is an index with no name\n");
  CHECK(told("1,2,\n3,4,\n") == "left out column 3, as it is empty\n");
  CHECK(told("1,2\n", {.features = {"a"}}).find("column 2 as the target") != std::string::npos);
}

std::string below(const std::string& first_row) {
  std::string content = first_row + "\n";
  for (int i = 0; i < 12; ++i) content += fmt::format("0.{}1,{}.25,{}.5\n", i, i * i % 7, i % 5);
  return content;
}

TEST_CASE("a first row of numbers that may be the header is never guessed") {
  for (const char* row : {"2019,2020,2021", "1043,877,9001", "1,5,2", "400,450,protein"}) {
    refused(below(row), {"line 1", "--header yes", "--header no"});
    CHECK(read(below(row), {.header = true})->size() == 12);
  }
  CHECK(read(below("2019,2020,2021"), {.header = false})->size() == 13);
  CHECK(read(below("0.3,1.75,2"))->size() == 13);
  refused(below("a,b,y"), {"line 1, column 1", "not a number"}, {.header = false});

  CHECK(names(below("0,1,target")) == Names{"0", "1", "target"});
  CHECK(names(below("400,450,protein"), {.target = "protein"}) == Names{"400", "450", "protein"});
  CHECK(names(below("2019,2020,2021"), {.target = "2019"}) == Names{"2020", "2021", "2019"});
  refused(below("1,5,2"), {"--header"}, {.target = "2"});
}

TEST_CASE("version 1 takes a header of years for a sample") {
  const auto table =
      read(below("2019,2020,2021"), {.decoding = {.rules = ReadingRules::version_1}});
  CHECK(table->size() == 13);
  CHECK(values_of(*table).at(2) == 2021);
}

TEST_CASE("names come back as distinct UTF-8") {
  const Notices notices;
  const Names expected{"gr\u00F6\u00DFe", "\u20AC"};
  CHECK(names("gr\u00F6\u00DFe,\u20AC\n1,2\n") == expected);
  const std::string windows = "gr\xf6\xdf"s + "e,\x80\n1,2\n";
  refused(windows, {"byte 2", "--encoding"});
  CHECK(names(windows, {.decoding = {.encoding = "windows-1252"}}) == expected);
  const CsvOptions version_1{.decoding = {.rules = ReadingRules::version_1}};
  CHECK(names(windows, version_1) == expected);
  for (const bool big_endian : {false, true}) {
    CHECK(names(utf16(u"\uFEFFgr\u00F6\u00DFe\t\u20AC\r\n1\t2\r\n", big_endian)) == expected);
    CHECK(names(utf16(u"gr\u00F6\u00DFe,\u20AC\n1,2\n", big_endian), version_1) == expected);
  }
  CHECK(names("a\x81,y\n1,2\n", version_1) == Names{"a\uFFFD", "y"});
  CHECK(names("\"size, \"\"net\"\"\",\"two\r\nlines\"\n1,2\n") ==
        Names{"size, \"net\"", "two lines"});
  CHECK(names("x,x,x\n1,2,3\n") == Names{"x", "x.1", "x.2"});
  CHECK(names("age,size,2020\n1,2,3\n") == Names{"age", "size", "2020"});
}

TEST_CASE("the decimal mark is never guessed") {
  refused("a;y\n1.234;5\n", {"line 2, column 1 ('a')", "1234", "--decimal"});
  refused("a,y\n7,\"1,234\"\n", {"line 2, column 2", "--decimal"});
  CHECK(values("a;y\n1.234;5\n", {.decimal = Decimal::point}) == Values{1.234F, 5});
  CHECK(values("a;y\n1.234;5\n", {.decimal = Decimal::comma}) == Values{1234, 5});
  CHECK(values("a;y\n1.234;5\n2;0,5") == Values{1234, 5, 2, 0.5});
  CHECK(values("a;y\n1.234;5\n2;0.125") == Values{1.234F, 5, 2, 0.125});
  CHECK(values("a,y\n1.234,5\n") == Values{1.234F, 5});
  CHECK(values("a;y\n12,34,567.5;1,234,567\n") == Values{1234567.5, 1234567});
  refused("a;y\n1,5;2\n3;4.5\n", {"line 3, column 2", "line 2, column 1"});
  refused("a;y\n1,5;2\n", {"line 2", "--decimal"}, {.decimal = Decimal::point});

  CsvOptions one{.features = {"a"}, .target_optional = true};
  CHECK(values("a\n1,5\n2\n", one).at(0) == 1.5);
  refused("a\n1,5\n2,5\n", {"--decimal"}, one);
  one.decimal = Decimal::comma;
  CHECK(values("a\n1,5\n2,5\n", one).at(0) == 1.5);
}

TEST_CASE("the locale changes nothing") {
  struct Commas : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  const auto before = std::locale::global(std::locale(std::locale::classic(), new Commas));
  CHECK(values("1.5,2\n") == Values{1.5, 2});
  std::locale::global(before);
}

TEST_CASE("a bad cell is named by line and column, also in the first row") {
  for (const std::string cell : {"abc", "", "NA", "nan", "-inf", "1e39", "1e999", "1.2.3", "12 34",
                                 "0x10", "--1", "2024-01-31", "\"open"}) {
    refused("a,b,y\n1,2,3\n\n4," + cell + ",6\n7,8,9\n", {"line 4, column 2 ('b')"});
    refused("a,b,y\r\n4," + cell + ",6\r\n1,2,3\r\n", {"line 2, column 2 ('b')"});
    refused(cell + ",5,6\n1,2,3\n7,8,9\n", {"line 1, column 1"});
  }
  refused("a,y\nNA,NA\n1,2\n", {"line 2, column 1"});
  refused("\"a\nb\",y\n1,2\n3\n", {"line 4, column 2", "missing"});
  refused("a,y\n1,2\nTotal,2\n", {"line 3", "'Total'"});
  refused("name,a,y\nAda,1,2\nBo,3,4\n", {"line 2, column 1 ('name')"});
  refused("a,y\n1,234.5,6\n", {"line 2 has 3 cells", "quotes"});
  CHECK(values("3.4028235e38,1e-999") == Values{3.4028235e38F, 0});
}

TEST_CASE("a file that is no table is refused") {
  refused("", {"is empty"});
  refused("a,b,y\n", {"no rows"});
  refused("y\n1\n2\n", {"too few columns"});
  refused("PK\3\4....", {"spreadsheet"});
  refused("<html>1,2</html>", {"web page"});
  refused("1,2\n3\0,4\n5,6\n"s, {"not text"});
  refused(
      "\xff\xfe"
      "1\0,"s,
      {"UTF-16"});
  refused(std::string(100'000, ',') + "1", {"limit of 100000 columns"});

  const ScratchFolder folder;
  check_refused([&] { read_csv(folder / "typo.csv"); }, {"typo.csv", "cannot be opened"});
  write_text(folder / "huge.csv", "1,2\n");
  std::filesystem::resize_file(folder / "huge.csv", (1U << 30U) + 1);
  check_refused([&] { read_csv(folder / "huge.csv"); }, {"limit of 1024 MiB"});
}

TEST_CASE("the target is chosen by name or position") {
  for (const char* target : {"b", "B", "2"}) {
    CHECK(values("a,b,c\n1,2,3\n", {.target = target}) == Values{1, 3, 2});
    CHECK(names("a,b,c\n1,2,3\n", {.target = target}) == Names{"a", "c", "b"});
  }
  refused("a,b\n1,2\n", {"no column 'z'", "'a', 'b'"}, {.target = "z"});
  refused("1,2\n", {"no column '3'"}, {.target = "3"});
}

TEST_CASE("a model's features are matched by name, else by position") {
  const Notices notices;
  const CsvOptions named{.target = "y", .features = {"a", "b"}};
  CHECK(values("y,note,B,a\n3,\"x, y\",2,1\n", named) == Values{1, 2, 3});
  CHECK(values("1,2,3\n", named) == Values{1, 2, 3});
  refused("a,c,y\n1,2,3\n", {"no column 'b'"}, named);
  refused("a,b\n1,2\n", {"no column 'y'"}, named);
  refused("1,2\n", {"has 2 columns", "2 features"}, named);

  const CsvOptions unnamed{.target = "column 1", .features = {"column 2", "column 3"}};
  CHECK(values("3,1,2\n", unnamed) == Values{1, 2, 3});
  CHECK(values("p,q,r\n3,1,2\n", unnamed) == Values{1, 2, 3});
  const CsvOptions from_pandas{.target = "2", .features = {"0", "1"}};
  CHECK(values("1,2,3\n", from_pandas) == Values{1, 2, 3});
  CHECK(values(",0,1,2\n0,1,2,3\n", from_pandas) == Values{1, 2, 3});
}

TEST_CASE("an optional target that is absent is NaN") {
  const Notices notices;
  for (const char* target : {"y", ""}) {
    const CsvOptions options{.target = target, .features = {"a", "b"}, .target_optional = true};
    for (const char* content : {"b,a\n2,1\n", "1,2\n", "a,b,y\n1,2,\n", "a,b,y\n1,2,?\n"}) {
      CAPTURE(content, target);
      const Values row = values(content, options);
      REQUIRE(row.size() == 3);
      CHECK((row[0] == 1 && row[1] == 2 && std::isnan(row[2])));
    }
    CHECK(values("a,b,y\n1,2,3\n", options) == Values{1, 2, 3});
    refused("1,2,3,4\n", {"has 4 columns"}, options);
  }
}

}  // namespace
}  // namespace millrace::testing
