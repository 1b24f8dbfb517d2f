// Tables: of numbers, of any columns, and of digits. A table that was fitted is encoded again.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include <millrace/datasets/formats/digit_set.hpp>
#include <millrace/datasets/table_encoding.hpp>

#include "fuzz/target.hpp"

namespace millrace::fuzz {
namespace {

void expect_finite(const Table& table) {
  expect(table.size() > 0, "a table has a row");
  std::vector<float> row(table.features() + 1);
  for (std::int64_t i = 0; i < table.size(); ++i) {
    std::memcpy(row.data(), table.get(i).bytes.data(), row.size() * sizeof(float));
    expect(std::ranges::all_of(row, [](float value) { return std::isfinite(value); }),
           "every value is finite");
  }
}

std::vector<bool> every_third_row(std::int64_t rows) {
  std::vector<bool> held_out(rows);
  for (std::int64_t i = 2; i < rows; i += 3) held_out[i] = true;
  return held_out;
}

bool parse_csv(unsigned mode, std::string_view bytes) {
  // What follows a form feed is the table that a trained model is given.
  const std::size_t end = std::min(bytes.find('\f'), bytes.size());
  const std::filesystem::path file = as_file("input.csv", bytes.substr(0, end));
  const std::string target = mode / 4 % 2 == 1 ? "b" : "";
  const auto decimal = static_cast<Decimal>(mode / 8 % 3);
  const auto header = std::array<std::optional<bool>, 3>{{{}, true, false}}.at(mode / 24 % 3);
  if (mode % 4 == 0) {
    expect_finite(*read_csv(file, {.target = target, .decimal = decimal, .header = header}));
  } else if (mode % 4 == 1) {
    const detail::IdxImages all = detail::read_digit_table(file, {.target = target}).images;
    expect(std::ssize(all.pixels) == all.count * all.height * all.width * all.channels,
           "the pixels fit the sizes");
  } else {
    TableReading reading{.target = target, .decimal = decimal, .header = header};
    const EncodedTable fitted =
        fit_table(file, reading, mode % 4 == 3 ? every_third_row : HeldOutRows{});
    expect_finite(*fitted.samples);
    if (end < bytes.size()) as_file("input.csv", bytes.substr(end + 1));
    reading.inputs_only = mode >= 128;
    const EncodedTable again = encode_table(file, fitted.encoding, reading);
    expect_finite(*again.samples);
    expect(again.samples->features() == fitted.samples->features(), "an encoding has one width");
  }
  return true;
}

std::string dated_seed(const std::string& first, const std::string& second) {
  return with_mode(2, "a,y\n\"" + first + "\",1\n\"" + second + "\",3\nNA,2\n");
}

Inputs csv_seeds() {
  return {with_mode(0, "a,b,y\n1.5,-2,3e3\n4,0.25,6\n7,8,9\n"),
          with_mode(0, "# a y\n1 2\n3 4\n"),
          with_mode(4, "sep=;\r\nTitle\r\n;\"a\";b;y\r\n0;1,5;2;1.234,5\r\n1;(4);5%;6 \u20ac\r\n"),
          with_mode(1, "label,p1,p2,p3,p4\n1,0,255,7,0\n0,9,8,200,6\n"),
          with_mode(3,
                    "id,kind,mass,ok,y\n1,north,12 kg,yes,$3\n2,South,7 kg,no,$5\n"
                    "3,north.,?,yes,$4\n4,south,9 kg,no,$9\nTotal,,28 kg,,$21\n"),
          with_mode(146, "a\tc\ty\n1\tx\t2\n5\tz\t3\n2\tx\t7\n\fc\ta\nw\t4\n"),
          with_mode(2, "k,price,price\n,mean,max\nx,1,2\nz,3,5\nx,2,9\n"),
          dated_seed("2024-03-13T09:30:00.5+01:00", "2024-04-01T00:00Z"),
          dated_seed("3/13/24 9:30 PM", "4/1/24 1:00 AM"),
          dated_seed("Wed Mar 13 09:30:00 EST 2024", "Thu Mar 14 09:30:00 PDT 2024"),
          dated_seed("13 Mar 2024", "2 May 2021"),
          dated_seed("2024\u5e743\u670813\u65e5", "2023\u5e741\u67082\u65e5"),
          dated_seed("2024Q1", "2023Q4"),
          dated_seed("2024-W11", "2023-W02"),
          dated_seed("2012-13", "2014-15"),
          dated_seed("Jan-99", "Mar-98"),
          dated_seed("0 days 01:30:00", "1 day, 2:00:00")};
}

}  // namespace

const Target csv{"csv", parse_csv, csv_seeds};

}  // namespace millrace::fuzz
