#include <algorithm>
#include <array>

#include <millrace/base/error.hpp>
#include <millrace/training/tables/encoding_json.hpp>

namespace millrace::detail {
namespace {

// These names and the keys below are part of the checkpoint format.
constexpr std::array column_kind_names{"number", "boolean", "date", "category"};
constexpr std::array date_order_names{"year first", "day first", "month first", "month and year",
                                      "season"};

[[noreturn]] void refuse_damaged_encoding() {
  throw InputError("the model's encoding of its table is damaged; use another copy of the model");
}

void check_encoding(bool is_sound) {
  if (!is_sound) refuse_damaged_encoding();
}

template <class Enum>
Enum enum_named(const auto& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  check_encoding(found != names.end());
  return static_cast<Enum>(found - names.begin());
}

Json describe_column(const ColumnEncoding& column) {
  Json json{{"kind", column_kind_names.at(static_cast<std::size_t>(column.kind))},
            {"centers", column.centers},
            {"scales", column.scales}};
  if (!column.unit.empty()) json["unit"] = column.unit;
  if (!column.symbol.empty()) json["symbol"] = column.symbol;
  if (column.order) json["order"] = date_order_names.at(static_cast<std::size_t>(*column.order));
  if (!column.categories.empty()) json["categories"] = column.categories;
  return json;
}

ColumnEncoding column_described(const Json& name, const Json& json) {
  ColumnEncoding column{.name = name,
                        .kind = enum_named<ColumnKind>(column_kind_names, json.at("kind")),
                        .unit = json.value("unit", ""),
                        .symbol = json.value("symbol", ""),
                        .categories = json.value("categories", std::vector<std::string>()),
                        .centers = json.at("centers"),
                        .scales = json.at("scales")};
  if (json.contains("order")) column.order = enum_named<DateOrder>(date_order_names, json["order"]);
  const std::size_t numbers = column.kind == ColumnKind::category ? column.categories.size() : 1;
  check_encoding(numbers > 0 && column.centers.size() == numbers &&
                 column.scales.size() == numbers && std::ranges::min(column.scales) > 0);
  return column;
}

TableEncoding encoding_described(const Json& model) {
  const Json& table = model.at("encoding");
  TableEncoding encoding{.columns = table.at("columns"),
                         .target = column_described(model.at("target"), table.at("target"))};
  for (std::size_t i = 0; i < model.at("features").size(); ++i) {
    encoding.features.push_back(
        column_described(model["features"].at(i), table.at("features").at(i)));
  }
  const std::int64_t numbers = encoding.inputs();
  check_encoding(numbers > 0 && encoding.target.kind != ColumnKind::category);
  for (const Json& input : table.at("whitening")) {
    check_encoding(std::ssize(input) == numbers);
    encoding.whitening.push_back(input.get<std::vector<double>>());
  }
  for (const Json& part : table.at("left_out")) {
    encoding.left_out.push_back({.what = part.at("what"), .why = part.at("why")});
  }
  return encoding;
}

}  // namespace

Json describe_table(const TableEncoding& encoding) {
  Json names = Json::array();
  Json features = Json::array();
  for (const ColumnEncoding& feature : encoding.features) {
    names.push_back(feature.name);
    features.push_back(describe_column(feature));
  }
  Json left_out = Json::array();
  for (const LeftOut& part : encoding.left_out) {
    left_out.push_back({{"what", part.what}, {"why", part.why}});
  }
  Json model{{"features", names}, {"target", encoding.target.name}};
  model["encoding"] = {{"columns", encoding.columns},
                       {"features", features},
                       {"target", describe_column(encoding.target)},
                       {"left_out", left_out}};
  model["encoding"]["whitening"] = encoding.whitening;
  return model;
}

bool has_table_encoding(const Json& model) {
  return model.contains("encoding");
}

TableEncoding table_encoding_of(const Json& model) {
  try {
    return encoding_described(model);
  } catch (const Json::exception&) {
    refuse_damaged_encoding();
  }
}

}  // namespace millrace::detail
