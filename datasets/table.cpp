#include <array>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/table.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {

Table::Table(std::vector<std::string> feature_names, std::string target_name,
             std::vector<float> values)
    : feature_names_(std::move(feature_names)),
      target_name_(std::move(target_name)),
      values_(std::move(values)) {
  if (feature_names_.empty()) throw Error("Table: there must be at least one feature");
  if (values_.size() % (feature_names_.size() + 1) != 0) {
    throw Error(fmt::format("Table: {} values are not whole rows of {} features and a target",
                            values_.size(), features()));
  }
}

std::int64_t Table::size() const {
  return std::ssize(values_) / (features() + 1);
}

Record Table::get(std::int64_t index) const {
  detail::check_index(index, size());
  const std::size_t width = feature_names_.size() + 1;
  return {.bytes = std::as_bytes(std::span(values_).subspan(index * width, width))};
}

std::string Table::fingerprint() const {
  const std::array shape{features()};
  return detail::fingerprint_of(shape, values_);
}

std::shared_ptr<const Table> synthetic_table(std::int64_t rows, int features, std::uint64_t seed) {
  if (rows < 1 || features < 1) {
    throw InputError(
        fmt::format("cannot make a table of {} rows and {} features; ask for at least one of each",
                    rows, features));
  }
  constexpr double noise = 0.1;
  Random random = random_for(seed, RandomUse::data);
  const double bias = random.uniform(-1, 1);
  std::vector<double> weights;
  std::vector<std::string> names;
  for (int feature = 0; feature < features; ++feature) {
    weights.push_back(random.uniform(-1, 1));
    names.push_back(detail::default_column_name(feature));
  }
  std::vector<float> values;
  for (std::int64_t row = 0; row < rows; ++row) {
    double target = bias + (noise * random.normal());
    for (const double weight : weights) {
      // 24 bits, because rounding a double to float could reach 1.
      values.push_back(static_cast<float>(random.next() >> 40U) * 0x1p-24F);
      target += weight * values.back();
    }
    values.push_back(static_cast<float>(target));
  }
  return std::make_shared<Table>(std::move(names), detail::default_column_name(features),
                                 std::move(values));
}

}  // namespace millrace
