#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <millrace/datasets/table_encoding.hpp>
#include <millrace/devices/random.hpp>

#include "datasets/helpers.hpp"
#include "datasets/mutation.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {

using Cells = std::vector<std::string>;

EncodedTable fitted(const std::string& content, const TableReading& reading = {},
                    const HeldOutRows& held_out = {}) {
  const ScratchFolder folder;
  write_text(folder / "table.csv", content);
  return fit_table(folder / "table.csv", reading, held_out);
}

EncodedTable applied(const EncodedTable& to, const std::string& content,
                     const TableReading& reading = {.inputs_only = true}) {
  const ScratchFolder folder;
  write_text(folder / "table.csv", content);
  return encode_table(folder / "table.csv", to.encoding, reading);
}

/// A table with this column first, then a number `a` and the target `y`.
std::string with_column(const std::string& name, const Cells& cells) {
  std::string content = name + ",a,y\n";
  for (std::size_t i = 0; i < cells.size(); ++i) {
    content += fmt::format("\"{}\",{},{}\n", cells[i], i * i % 7, i % 3);
  }
  return content;
}

Cells twenty(const std::function<std::string(int)>& cell) {
  Cells cells;
  cells.reserve(20);
  for (int i = 0; i < 20; ++i) cells.push_back(cell(i));
  return cells;
}

ColumnEncoding encoding_of_cells(const Cells& cells, const std::string& name = "c") {
  ColumnEncoding first = fitted(with_column(name, cells)).encoding.features.at(0);
  REQUIRE(first.name == name);
  return first;
}

void check_not_fitted(const std::string& content, const Cells& parts,
                      const TableReading& reading = {}) {
  CAPTURE(content);
  check_refused([&] { fitted(content, reading); }, parts);
}

TEST_CASE("dates are days since 1970, in any usual form") {
  // 2024-03-13 is day 19795.
  for (const Cells& cells :
       std::vector<Cells>{{"2024-03-13", "2024-03-15"},
                          {"2024/3/13", "2024/3/15"},
                          {"20240313", "20240315"},
                          {"13/03/2024", "15/03/2024"},
                          {"3/13/24", "3/15/24"},
                          {"13.03.2024", "15.03.2024"},
                          {"13 Mar 2024", "15-MAR-24"},
                          {"March 13th, 2024", "Fri, Mar 15, 2024"},
                          {"2024-03-13T12:00:00Z", "2024-03-14 14:00:00.000+02:00"},
                          {"3/13/2024 6:00 PM", "20240314T060000"},
                          {"2024-03-13 07:00:00 EST", "2024-03-14 14:00 CEST"},
                          {"Wed Mar 13 12:00:00 2024", "Thu Mar 14 05:00:00 PDT 2024"},
                          {"2024\u5E7403\u670813\u65E5", "2024\uB144 3\uC6D4 15\uC77C"},
                          {"12/03/2024", "16/03/2024"},
                          {"2024-03-13", "NA", "2024-03-15"}}) {
    CAPTURE(cells);
    const ColumnEncoding column = encoding_of_cells(cells);
    CHECK(column.kind == ColumnKind::date);
    CHECK(column.centers == std::vector{19'796.0});
  }
  CHECK(encoding_of_cells({"06:00", "18:00"}).centers == std::vector{0.5});
  CHECK(encoding_of_cells({"1970-01", "Feb 1970"}).centers == std::vector{15.5});
  CHECK(fitted("on,y\n13 Mar 2024,1\n15 Mar 2024,2\n").encoding.features.at(0).centers[0] ==
        19'796);
}

TEST_CASE("the order of day and month is never guessed") {
  check_not_fitted(with_column("c", {"01/01/2024", "01/02/2024"}),
                   {"line 3", "'01/02/2024'", "year first"});
  check_not_fitted(with_column("c", {"13/01/2024", "01/13/2024"}), {"line 3", "another order"});
  check_not_fitted(with_column("c", {"1:02:10", "59:30"}), {"line 3", "minutes and seconds"});
  check_not_fitted(with_column("c", {"24-03-13", "24-03-15"}), {"line 2", "more than one date"});
  check_not_fitted(with_column("c", {"2024-02-28", "2024-02-30", "2024-03-01"}),
                   {"line 3", "not a date"});

  const auto table = fitted("from,to,y\n01/02/1970,01/20/1970,1\n01/04/1970,01/05/1970,2\n");
  CHECK(table.encoding.features.at(0).centers[0] == 2);
  CHECK(applied(table, "from,to\n01/02/1970,01/05/1970\n").fingerprint ==
        applied(table, "from,to\n1970-01-02,1970-01-05\n").fingerprint);
}

TEST_CASE("a period is its first day, and a duration its length") {
  // 1971 starts on day 365, a Friday.
  for (const auto& [cells, mean] :
       std::vector<std::pair<Cells, double>>{{{"1970Q1", "Q2 1970"}, 45},
                                             {{"1970M01", "1970-Q2"}, 45},
                                             {{"1971-W01", "1971-W03"}, 375},
                                             {{"Jan-70", "Jan-71"}, 182.5},
                                             {{"Jan-01", "Feb-01"}, 11'338.5},
                                             {{"1970-71", "1971/1972"}, 182.5},
                                             {{"2000-01", "2001-02"}, 11'140},
                                             {{"2011-12", "2012-13"}, 15'157.5},
                                             {{"0 days 06:00:00", "1 day, 18:00:00"}, 1},
                                             {{"-1 days +12:00:00", "2 days 12:00:00"}, 1}}) {
    CAPTURE(cells);
    CHECK(encoding_of_cells(cells).centers == std::vector{mean});
  }
  const auto same = [](const EncodedTable& model, const std::string& one,
                       const std::string& other) {
    return applied(model, "c,a\n" + one + ",1\n").fingerprint ==
           applied(model, "c,a\n" + other + ",1\n").fingerprint;
  };
  CHECK(same(fitted(with_column("c", {"Jan-15", "Feb-15"})), "Mar-16", "2016-03-01"));
  CHECK(same(fitted(with_column("c", {"2011-12", "2012-13"})), "2005-06", "2005-01-01"));
  const auto months = fitted(with_column("c", {"2011-12", "2012-01"}));
  CHECK(same(months, "2005-06", "2005-06-01"));
  check_refused([&] { applied(months, "c,a\nJan-15,1\n"); }, {"'Jan-15'"});
  check_not_fitted(with_column("c", {"Jan-15", "Jan-16", "Feb-02"}),
                   {"line 2", "a day or a month", "--ignore"});
  check_not_fitted(with_column("c", {"2012-01", "2012-13"}), {"line 3", "'2012-13'"});
  check_not_fitted(with_column("c", {"Jan-70", "Dec-68"}), {"line 3", "century", "--ignore"});
}

TEST_CASE("dates and measurements in an unknown form are refused, and codes are left out") {
  const auto table = [](const std::string& before, const std::string& after) {
    return with_column("c", twenty([&](int i) { return before + std::to_string(i + 10) + after; }));
  };
  for (const char* after : {" janvier 2023", " Jan 2023 04:04:05 IST"}) {
    check_not_fitted(table("", after), {"line 2", "looks like a date", "--ignore"});
  }
  const Cells months{"Jan", "Feb", "Mar", "Apr", "May"};
  check_not_fitted(
      with_column("c", twenty([&](int i) { return fmt::format("{}-{}", i + 1, months[i % 5]); })),
      {"'1-Jan' looks like a date"});
  for (const char* after : {"h 30m", "/80", " ft 3 in", ".5 \u00B1 0.2"}) {
    check_not_fitted(table("", after), {"line 2", "looks like a measurement", "--ignore"});
  }
  check_not_fitted(
      with_column("c", twenty([](int i) { return fmt::format("{} mai 2023", 1 + (i % 14)); })),
      {"looks like a date"});
  for (const std::string& content :
       {table("555-123-45", ""), table("555-12", ""), table("10.0.0.", ""),
        table("INV-2023-00", ""), table("", ".jpg"), table("#", "")}) {
    CAPTURE(content);
    CHECK(fitted(content).encoding.left_out.at(0).why.starts_with("it holds ids"));
  }
}

TEST_CASE("percentages and currencies do not mix") {
  check_not_fitted(with_column("c", {"10", "11%"}), {"line 2", "'10'", "in '%', as line 3"});
  check_not_fitted(with_column("c", {"$1", "2", "\u00A33"}), {"line 4", "in '$'"});
  check_not_fitted("a,y\n1,5%\n2,6\n", {"line 3", "in '%'"});
  CHECK(encoding_of_cells({"0", "50%"}).centers == std::vector{0.25});
  CHECK(encoding_of_cells({" $-   ", "4", "$8"}).centers == std::vector{4.0});
  CHECK(encoding_of_cells({"- \u20AC", "8 \u20AC"}).centers == std::vector{4.0});

  const auto predict = [](const Cells& trained, const std::string& cell) {
    return applied(fitted(with_column("c", trained)), "c,a\n" + cell + ",1\n").fingerprint;
  };
  CHECK(predict({"$1", "$2"}, "10") == predict({"1", "2"}, "$10"));
  check_refused([&] { predict({"1%", "2%"}, "10"); }, {"'10'", "in '%'", "trained"});
  check_refused([&] { predict({"1", "2"}, "10%"); }, {"'10%'", "plain number"});
  check_refused([&] { predict({"$1", "$2"}, "\u00A510"); }, {"in '$'"});
  check_refused([&] { predict({"EUR 1", "EUR 2"}, "$10"); }, {"in 'EUR'"});
}

TEST_CASE("words are categories or booleans, and a unit that all cells share is read") {
  CHECK(encoding_of_cells({"red", "", "None", "red", "NA"}).categories == Cells{"", "None", "red"});
  CHECK(encoding_of_cells({"1st", "2nd", "1st", "1st"}).categories == Cells{"1st", "2nd"});
  CHECK(encoding_of_cells({"0", "1", "3+", "0", "3+"}).categories == Cells{"0", "1", "3+"});
  CHECK(encoding_of_cells({"Z\u00FCrich", "Zu\u0308rich", "Z\u00DCRICH.", "Bern", "Bern"})
            .categories == Cells{"Bern", "Z\u00FCrich"});
  CHECK(encoding_of_cells({"AA", "Aa", "aa", "Aa"}).categories == Cells{"AA", "Aa", "aa"});
  CHECK(encoding_of_cells({"+", "-", "+"}).categories == Cells{"+", "-"});
  CHECK(encoding_of_cells({"t", "f", "n", "t"}).categories == Cells{"f", "n", "t"});
  CHECK(encoding_of_cells({"7", "9.0", "7", "9"}, "store_id").categories == Cells{"7", "9"});
  CHECK(encoding_of_cells({"yes", "No", "TRUE", "1"}).centers == std::vector{0.75});
  CHECK(encoding_of_cells({"1.5 kg", "2.5kg", "?"}).centers == std::vector{2.0});
  CHECK(encoding_of_cells({"EUR 10", "EUR 30"}).centers == std::vector{20.0});
  CHECK(fitted("colour;sold\nred;yes\nblue;no\nred;no\nred;no\n").encoding.target.centers[0] ==
        0.25);
}

TEST_CASE("a typo or a stray unit among numbers is named") {
  for (const std::string odd : {"1O", "12 kg", "1.2.3", "twelve", "inf", "<5"}) {
    for (const int kinds : {3, 20}) {
      for (const int row : {0, 11}) {
        const Cells cells =
            twenty([&](int i) { return i == row ? odd : std::to_string(i * 7 % kinds); });
        check_not_fitted(with_column("c", cells),
                         {fmt::format("line {}, column 1 ('c'): '{}'", row + 2, odd), "--ignore"});
      }
    }
  }
  const Cells mixed =
      twenty([](int i) { return fmt::format("{} {}", i, i % 3 == 1 ? "g" : "kg"); });
  check_not_fitted(with_column("c", mixed), {"line 3", "'1 g'", "in 'kg'"});
  check_not_fitted("c,y\nred,oops\nred,1\nblue,2\n", {"line 2", "'oops'"});
  check_not_fitted("a,y\n1,red\n2,blue\n", {"line 2", "'red'", "--target"});
  check_not_fitted("a,b,y\n1,2,3\n4,6\n7,8,9\n", {"line 3 has 2 cells"});
}

TEST_CASE("counters, ids, free text and constants are left out and listed") {
  const auto why = [](const std::string& name, const std::function<std::string(int)>& cell) {
    const auto table = fitted(with_column(name, twenty(cell))).encoding;
    CHECK(table.features.size() + table.left_out.size() == 2);
    return table.left_out.empty() ? "" : table.left_out[0].what + ": " + table.left_out[0].why;
  };
  const auto from = [](int first) { return [first](int i) { return std::to_string(first + i); }; };
  const auto scattered = [](int i) { return std::to_string(50'000 + (i * 7919 % 1000)); };
  CHECK(why("n", from(1)) == "column 'n': it counts the rows");
  CHECK(why("CustomerID", scattered) == "column 'CustomerID': it holds ids");
  CHECK(why("Order No.", scattered) == "column 'Order No.': it holds ids");
  CHECK(why("c", [](int) { return "5"; }) == "column 'c': it does not vary in the training rows");
  CHECK(why("c", [](int) { return ""; }) == "column 'c': it is empty");
  CHECK(
      why("c", [](int i) { return fmt::format("Flat {}, sunny", i); }).ends_with("values differ"));
  CHECK(why("ticket", [&](int i) {
          return (i % 4 == 0 ? fmt::format("{:c}C ", 'A' + i) : "") + scattered(i);
        }).ends_with("values differ"));
  for (const char* name : {"Unnamed: 0", "...1", "...4", "index", "X", "customerid"}) {
    CAPTURE(name);
    std::string content = fmt::format("a,{},y\n", name);
    for (int i = 0; i < 20; ++i)
      content += fmt::format("{},{},{}\n", i % 7, 2 + (i * i * i), i % 3);
    CHECK(fitted(content).encoding.left_out.at(0).what == fmt::format("column '{}'", name));
  }
  CHECK(why("policyid", scattered) == "column 'policyid': it holds ids");
  CHECK(why("paid", scattered).empty());
  CHECK(why("built", from(1990)).empty());
  CHECK(why("day", from(1)).empty());
  check_not_fitted("Id,y\n1,5\n2,6\n", {"no feature", "'Id'"});
}

TEST_CASE("rows without a target, totals and notes are left out and listed") {
  const auto table =
      fitted("c,a,y\nred,1,2\nred,2,NA\nblue,4,6\nblue,3,\nTotal,10,8\nSource: us\n");
  CHECK(table.samples->size() == 2);
  CHECK(table.encoding.target.centers[0] == 4);
  CHECK(table.left_out ==
        std::vector<LeftOut>{{"text from line 6 on", 2, "it is a note or a row of totals"},
                             {"rows", 2, "the target 'y' is missing on lines 3, 5"}});
  CHECK(fitted("c,y\nAverage,1\nGood,2\nAverage,3\n").samples->size() == 3);
  CHECK(applied(table, "c,a,y\nred,1,\nAverage,2,?\n").samples->size() == 2);
}

TEST_CASE("a first or last row of sums is left out, whatever its label") {
  const std::string rows = "red,1,2.5\nblue,2,1\nred,4,3\nblue,3,0.5\n";
  for (const std::string label : {"All", "", "Summe"}) {
    CAPTURE(label);
    const auto table = fitted("c,a,y\n" + rows + label + ",10,7\n");
    CHECK(table.encoding.target.centers[0] == 1.75);
    CHECK(table.left_out ==
          std::vector<LeftOut>{{"line 6", 1, "it holds the sums of the other rows"}});
    CHECK(fitted("c,a,y\n" + label + ",10,7\n" + rows).samples->size() == 4);
    CHECK(applied(table, "c,a,y\n" + rows + label + ",10,7\n").samples->size() == 5);
  }
  CHECK(fitted("c,a,y\n" + rows + "All,9,6\n").samples->size() == 5);
  CHECK(fitted("a,y\n1,2\n2,4\n3,6\n").samples->size() == 3);
}

TEST_CASE("a header may have two levels") {
  const std::string rows = "p,1,2,3\nq,2,7,5\np,4,1,7\n";
  for (const char* header :
       {",a,a,y\n,mean,max,mean\nk,,,\n", "k,a,a,y\n,mean,max,mean\n", "k,a,a,y\n,mean,max,\n"}) {
    CAPTURE(header);
    const auto table = fitted(header + rows, {.target = "y"});
    CHECK(table.encoding.target.centers[0] == 5);
    CHECK(Cells(table.encoding.columns.begin(), table.encoding.columns.end() - 1) ==
          Cells{"k", "a mean", "a max"});
    CHECK(table.left_out.empty());
    CHECK(applied(table, header + rows).fingerprint ==
          applied(table, "k,a_mean,a_max\np,1,2\nq,2,7\np,4,1\n").fingerprint);
  }
  for (const char* target : {"y", "y_sum", "sum"}) {
    CHECK(fitted(",a,a,y\n,min,max,sum\n" + rows, {.target = target}).encoding.target.centers[0] ==
          5);
  }
  check_not_fitted(",a,a,y\n,mean,max,mean\n" + rows, {"'a mean', 'a max'"}, {.target = "a"});
}

TEST_CASE("columns are named as users type them") {
  const std::string content = "Body Mass (g),b,c\n1,2,5\n3,5,4\n";
  for (const char* name : {"body mass (g)", "body_mass_g", "1"}) {
    CHECK(fitted(content, {.target = name}).encoding.target.name == "Body Mass (g)");
    CHECK(fitted(content, {.ignore = {name}}).encoding.features.at(0).name == "b");
  }
  check_not_fitted(content, {"no column 'z'", "--ignore"}, {.ignore = {"z"}});
  check_not_fitted(content, {"names the target"}, {.ignore = {"c"}});
  check_refused([&] { applied(fitted(content), content, {.ignore = {"b"}}); },
                {"model's features"});
}

TEST_CASE("blanks may part the numbers of a table whose last column follows a tab") {
  const auto table =
      fitted("18  8  130\t\"ford torino\"\n16  6  ?\t\"vw\"\n20  4  90\t\"vw\"\n", {.target = "1"});
  CHECK(table.encoding.target.centers[0] == 18);
  CHECK(table.encoding.features.at(1).centers[0] == 110);
}

TEST_CASE("held-out rows shape nothing in the encoding") {
  const auto table = fitted("a,c,y\n1,red,2\n3,blue,4\n,red,6\n900,green,900\n", {},
                            [](std::int64_t) { return std::vector{false, false, false, true}; });
  CHECK(table.encoding.features.at(0).centers == std::vector{2.0});
  CHECK(table.encoding.features.at(1).categories == Cells{"blue", "red"});
  CHECK(table.encoding.target.centers == std::vector{4.0});
  CHECK(table.samples->size() == 4);
}

TEST_CASE("new rows are encoded as the training rows were") {
  const auto table = fitted("id,a,c,y\nA,1,red,2\nB,3,blue,4\nC,8,red,7\nD,4,blue,3\n");
  const auto expected = values_of(*applied(table, "a,c\n3,blue\n").samples);
  for (const char* content : {"C;other;A\nBlue;x;3\n", "X,3,blue\n", "X,3,blue,9\n", "3,blue\n"}) {
    CAPTURE(content);
    CHECK(values_of(*applied(table, content).samples) == expected);
  }
  // The mean of every input is 0.
  const auto unknown = applied(table, "a,c\nNA,green\n");
  for (const float input : values_of(*unknown.samples)) CHECK(std::abs(input) < 1e-12);
  CHECK(unknown.notes.at(0).starts_with("no training row has 'green' in 'c'"));
  check_refused([&] { applied(table, "a,c\n1,red\n3x,red\n"); }, {"line 3", "'3x'"});
  check_refused([&] { applied(table, "a,d\n1,red\n"); }, {"no column 'c'"});
}

TEST_CASE("inputs are white, whatever the columns' offsets and dependence") {
  constexpr int rows = 200;
  std::string content = "time,near,copy,c,y\n";
  Random random(1);
  for (int i = 0; i < rows; ++i) {
    const double time = 1.7e12 + static_cast<double>(random.below(1000));
    content += fmt::format("{},{},{},{},1\n", time, time + (0.01 * random.normal()), 2 * time,
                           i % 3 == 0 ? "red" : "blue");
  }
  const auto table = fitted(content);
  REQUIRE(table.samples->features() == 3);
  const auto values = values_of(*table.samples);
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      double product = 0;
      for (int row = 0; row < rows; ++row) product += values[(4 * row) + i] * values[(4 * row) + j];
      CHECK(std::abs((product / rows) - (i == j ? 1 : 0)) < 1e-4);
    }
  }
}

TEST_CASE("a mutated table of text gives finite samples or an input error") {
  const ScratchFolder folder;
  const std::string content =
      "id,on,c,w,y\n1,13/02/2024 6:00,red,1 kg,2\n2,1 Mar 2024,,2.5 kg,NA\n3,,blue,4 kg,7\n"
      "4,2024-03,red,,1\nTotal,,,,10\n";
  const EncodedTable sound = fitted(content);
  mutate({content}, folder / "table", 3000, [&](Random& random) {
    const auto table = random.below(2) == 0 ? fit_table(folder / "table")
                                            : encode_table(folder / "table", sound.encoding,
                                                           {.inputs_only = random.below(2) == 0});
    REQUIRE(std::ranges::all_of(values_of(*table.samples),
                                [](float value) { return std::isfinite(value); }));
  });
}

}  // namespace
}  // namespace millrace::testing
