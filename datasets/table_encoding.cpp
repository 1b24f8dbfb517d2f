#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/categories.hpp>
#include <millrace/datasets/csv/cell_forms.hpp>
#include <millrace/datasets/csv/column_kind.hpp>
#include <millrace/datasets/csv/selection.hpp>
#include <millrace/datasets/csv/standardize.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/table_encoding.hpp>

namespace millrace {
namespace detail {
namespace {

using CsvColumns = std::vector<CsvColumn>;
using UsedColumns = std::vector<UsedColumn>;

CsvOptions layout_options(const TableReading& reading) {
  return {.target = reading.target,
          .target_optional = reading.inputs_only,
          .decimal = reading.decimal,
          .header = reading.header,
          .decoding = reading.decoding};
}

const CsvColumn& column_for(const char* flag, const std::string& name, const ColumnIndex& index,
                            const CsvCells& cells) {
  if (const auto found = index.find_column(name)) return index.columns()[*found];
  refuse_absent(index.columns(), excerpt(name), fmt::format("give {} a name or a position", flag),
                cells.file());
}

LeftOut left_out_column(const CsvColumn& column, std::string why) {
  return {column.name.starts_with("column ") ? column.name : "column " + excerpt(column.name), 1,
          std::move(why)};
}

std::vector<std::size_t> training_rows(std::size_t count, const HeldOutRows& held_out) {
  std::vector<std::size_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  if (held_out) {
    const std::vector<bool> is_held_out = held_out(std::ssize(rows));
    std::erase_if(rows, [&](std::size_t row) { return is_held_out.at(row); });
  }
  return rows;
}

UsedColumn target_column(const CsvCells& cells, const CsvColumn& target) {
  UsedColumn used{target, find_kind(cells, target, ColumnRole::target).encoding};
  if (used.encoding.kind == ColumnKind::category) {
    const auto& texts = cells.of(target);
    const auto word = std::ranges::find_if(texts, [](auto cell) { return !parse_quantity(cell); });
    cells.refuse_cell(word == texts.end() ? 0 : word - texts.begin(), target,
                      "is not a number, and this column is the target; name a column of numbers, "
                      "or of yes and no, with --target");
  }
  return used;
}

void fit_target(UsedColumn& target, RowList rows, const CsvCells& cells) {
  // The loss is a square in 32 bits, summed over a batch.
  constexpr double largest_deviation = 1e14;
  constexpr double least_deviation = 1e-18;
  fit_moments(target, rows);
  double& scale = target.encoding.scales[0];
  if (scale == 0) scale = 1;
  if (scale >= least_deviation && scale <= largest_deviation) return;
  refuse(cells.file(),
         "the target {} varies by {:.3g}, and its squared errors would not fit a 32-bit float; "
         "give it in another unit",
         excerpt(target.source.name), scale);
}

/// The columns that may be features, with their categories. The others are added to `left_out`.
UsedColumns feature_columns(const CsvCells& cells, const CsvColumn& target,
                            const TableReading& reading, RowList rows,
                            std::vector<LeftOut>& left_out) {
  const CsvColumns& columns = cells.layout().columns;
  const ColumnIndex index(columns);
  std::set<std::size_t> ignored;
  for (const std::string& name : reading.ignore) {
    ignored.insert(column_for("--ignore", name, index, cells).index);
  }
  if (ignored.contains(target.index)) {
    refuse(cells.file(), "--ignore names the target {}; name another with --target",
           excerpt(target.name));
  }
  for (const CsvColumn& column : columns) {
    if (!column.unread.empty()) ignored.insert(column.index);
  }
  UsedColumns features;
  for (const CsvColumn& column : columns) {
    if (column.index == target.index) continue;
    if (ignored.contains(column.index)) {
      const std::string_view why = column.unread.empty() ? "--ignore names it" : column.unread;
      left_out.push_back(left_out_column(column, std::string(why)));
      continue;
    }
    const bool is_alone = columns.size() - ignored.size() == 2;
    auto [encoding, exclusion] =
        find_kind(cells, column, is_alone ? ColumnRole::only_feature : ColumnRole::feature);
    if (!exclusion.empty()) {
      left_out.push_back(left_out_column(column, std::string(exclusion)));
      continue;
    }
    if (encoding.kind == ColumnKind::category) {
      encoding.categories = find_categories(cells.of(column), rows);
    }
    features.push_back({column, std::move(encoding)});
  }
  return features;
}

/// The columns of a file that has no names, or of one for a model that has none, under the names
/// of the training file.
CsvColumns named_by_position(const CsvCells& cells, const TableEncoding& encoding,
                             bool inputs_only) {
  std::vector<std::vector<std::string>> choices{encoding.columns};
  if (inputs_only) {
    std::erase(choices.emplace_back(encoding.columns), encoding.target.name);
    choices.emplace_back();
    for (const auto& feature : encoding.features) choices.back().push_back(feature.name);
  }
  // A column that is all gaps still has its place.
  CsvColumns with_empty(cells.layout().header.cells.empty() ? cells.layout().width : 0);
  for (std::size_t place = 0; place < with_empty.size(); ++place) with_empty[place].index = place;
  for (CsvColumns columns : {with_empty, cells.layout().columns}) {
    for (const auto& names : choices) {
      if (names.size() != columns.size()) continue;
      for (std::size_t i = 0; i < names.size(); ++i) columns[i].name = names[i];
      return columns;
    }
  }
  const std::size_t count = cells.layout().columns.size();
  refuse(cells.file(),
         "has {} column{}, but the model was trained on {}; give it those in the same order{}",
         count, count == 1 ? "" : "s", encoding.columns.size(),
         inputs_only ? ", with or without the target" : "");
}

void add_notes(const CsvCells& cells, const UsedColumns& features,
               std::vector<std::string>& notes) {
  std::vector<std::string> filled;
  for (const auto& [source, encoding, values] : features) {
    std::set<std::string> unknown;
    std::int64_t unknown_rows = 0;
    std::int64_t gaps = 0;
    for (std::size_t row = 0; row < values.size(); ++row) {
      if (!std::isnan(values[row])) continue;
      const std::string_view cell = cells.of(source)[row];
      const bool is_unknown = encoding.kind == ColumnKind::category && !is_gap(cell);
      ++(is_unknown ? unknown_rows : gaps);
      if (is_unknown) unknown.insert(excerpt(cell));
    }
    if (gaps > 0) filled.push_back(fmt::format("{} in {}", gaps, excerpt(source.name)));
    if (unknown.empty()) continue;
    notes.push_back(
        fmt::format("no training row has {} in {}, so {} row{} the average of its categories",
                    some_of({unknown.begin(), unknown.end()}), excerpt(source.name), unknown_rows,
                    unknown_rows == 1 ? " takes" : "s take"));
  }
  if (!filled.empty()) notes.push_back("gaps take the training rows' mean: " + some_of(filled));
}

std::string fingerprint_of_columns(const UsedColumns& features, const UsedColumn* target) {
  std::string parts;
  for (const UsedColumn& column : features) {
    parts += fingerprint_of(column.values);
  }
  if (target != nullptr) parts += fingerprint_of(target->values);
  return fingerprint_of(parts);
}

EncodedTable encoded(const CsvCells& cells, TableEncoding encoding, const UsedColumns& features,
                     const UsedColumn* target) {
  constexpr std::size_t max_values = std::size_t{1} << 29U;
  const auto inputs = static_cast<std::size_t>(encoding.inputs());
  if (cells.rows() * (inputs + 1) > max_values) {
    refuse(cells.file(),
           "its {} rows of {} encoded features pass the limit of 2 GiB; use fewer rows, or leave "
           "columns of many categories out with --ignore",
           cells.rows(), inputs);
  }
  std::vector<std::string> names(inputs);
  for (std::size_t i = 0; i < inputs; ++i) names[i] = default_column_name(i);
  EncodedTable table{
      .samples = std::make_shared<Table>(std::move(names), encoding.target.name,
                                         sample_values(features, target, encoding.whitening)),
      .fingerprint = fingerprint_of_columns(features, target),
      .left_out = cells.left_out()};
  table.encoding = std::move(encoding);
  add_notes(cells, features, table.notes);
  return table;
}

/// The file's columns that hold the encoding's features.
UsedColumns match_features(const CsvCells& cells, const ColumnIndex& index,
                           const TableEncoding& encoding, const TableReading& reading) {
  const CsvColumns& columns = index.columns();
  UsedColumns features;
  std::vector<bool> is_feature(columns.size());
  for (const ColumnEncoding& feature : encoding.features) {
    const std::size_t place = index.find_feature(feature.name, cells.file());
    features.push_back({columns[place], feature});
    is_feature[place] = true;
  }
  const auto refuse_feature = [&](const char* flag, const std::string& name) {
    if (const auto found = index.find_column(name); !found || !is_feature[*found]) return;
    refuse(cells.file(),
           "{} {} is one of the saved model's features; train a new model to do without it", flag,
           excerpt(name));
  };
  for (const std::string& name : reading.ignore) refuse_feature("--ignore", name);
  if (!reading.target.empty()) refuse_feature("--target", reading.target);
  return features;
}

}  // namespace
}  // namespace detail

std::int64_t TableEncoding::inputs() const {
  if (!whitening.empty()) return std::ssize(whitening);
  std::int64_t count = 0;
  for (const ColumnEncoding& feature : features) count += std::ssize(feature.centers);
  return count;
}

EncodedTable fit_table(const std::filesystem::path& file, const TableReading& reading,
                       const HeldOutRows& held_out) {
  using namespace detail;
  CsvCells cells(file, layout_options(reading));
  const CsvColumns& columns = cells.layout().columns;
  if (columns.size() < 2) refuse_for_few_columns(cells.file());
  const ColumnIndex index(columns);
  const CsvColumn& source = reading.target.empty()
                                ? columns.back()
                                : column_for("--target", reading.target, index, cells);
  cells.drop_rows_without(source);
  const std::vector<std::size_t> rows = training_rows(cells.rows(), held_out);

  TableEncoding encoding;
  for (const CsvColumn& column : columns) encoding.columns.push_back(column.name);
  UsedColumn target = target_column(cells, source);
  UsedColumns features = feature_columns(cells, source, reading, rows, encoding.left_out);
  features.push_back(std::move(target));
  read_columns(cells, reading.decimal, features);
  target = std::move(features.back());
  features.pop_back();

  fit_target(target, rows, cells);
  encoding.target = target.encoding;
  const auto is_constant = [](const UsedColumn& column) { return column.encoding.scales[0] == 0; };
  for (UsedColumn& column : features) {
    fit_moments(column, rows);
    if (is_constant(column)) {
      encoding.left_out.push_back(
          left_out_column(column.source, "it does not vary in the training rows"));
    } else {
      encoding.features.push_back(column.encoding);
    }
  }
  std::erase_if(features, is_constant);
  if (features.empty()) {
    const auto reason = [](const LeftOut& part) { return part.what + " (" + part.why + ")"; };
    refuse(cells.file(), "has no feature to learn from, without {}; add rows or columns",
           some_of(encoding.left_out, reason));
  }
  encoding.whitening = fit_whitening(features, rows);
  return encoded(cells, std::move(encoding), features, &target);
}

EncodedTable encode_table(const std::filesystem::path& file, const TableEncoding& encoding,
                          const TableReading& reading) {
  using namespace detail;
  CsvOptions options = layout_options(reading);
  for (const ColumnEncoding& feature : encoding.features) options.features.push_back(feature.name);
  CsvCells cells(file, options);

  const bool file_has_names = !cells.layout().header.cells.empty();
  const bool model_has_names = std::ranges::any_of(
      encoding.columns, [](const std::string& name) { return !name.starts_with("column "); });
  const CsvColumns columns = file_has_names && model_has_names
                                 ? cells.layout().columns
                                 : named_by_position(cells, encoding, reading.inputs_only);
  const ColumnIndex index(columns);
  UsedColumns used = match_features(cells, index, encoding, reading);
  if (!reading.inputs_only) {
    const auto own = index.find_name(encoding.target.name);
    if (!own && reading.target.empty()) {
      refuse_absent(columns, excerpt(encoding.target.name), "add the model's target", cells.file());
    }
    const CsvColumn& source = reading.target.empty()
                                  ? columns[*own]
                                  : column_for("--target", reading.target, index, cells);
    cells.drop_rows_without(source);
    const bool is_own = own && columns[*own].index == source.index;
    used.push_back(is_own ? UsedColumn{source, encoding.target} : target_column(cells, source));
  }
  read_columns(cells, reading.decimal, used);

  TableEncoding result = encoding;
  std::optional<UsedColumn> target;
  if (!reading.inputs_only) {
    target = std::move(used.back());
    used.pop_back();
    if (target->encoding.centers.empty()) {
      fit_target(*target, training_rows(cells.rows(), {}), cells);
      result.target = target->encoding;
    }
  }
  EncodedTable table = encoded(cells, std::move(result), used, target ? &*target : nullptr);
  if (model_has_names && !file_has_names && columns.size() > 1) {
    const auto quoted = [](const CsvColumn& column) { return excerpt(column.name); };
    table.notes.push_back("it has no names, so its columns are taken as " +
                          some_of(columns, quoted));
  }
  return table;
}

}  // namespace millrace
