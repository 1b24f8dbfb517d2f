#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/training/detail/app_data.hpp>
#include <millrace/training/tables.hpp>
#include <millrace/training/tables/encoding_json.hpp>

namespace millrace {
namespace {

using detail::excerpt;
using detail::has_table_encoding;
using detail::Json;
using detail::table_encoding_of;

constexpr const char* synthetic_source = "built-in rows with a noisy linear target";

// The same rows for every --seed, so that runs can be compared.
std::shared_ptr<const Table> synthetic_rows() {
  return synthetic_table(1000, 10, 0);
}

TableReading table_reading(const TrainOptions& options) {
  TableReading reading{.ignore = options.table.ignore,
                       .decoding = {options.language.text.encoding, options.reading}};
  if (options.decimal != "auto")
    reading.decimal = options.decimal == "comma" ? Decimal::comma : Decimal::point;
  if (options.table.header) reading.header = *options.table.header == "yes";
  return reading;
}

/// For a model with no encoding, which takes numbers only.
std::shared_ptr<const Table> read_numbers(const std::filesystem::path& file, const Json& model,
                                          const TableReading& reading) {
  const CsvOptions options{
      .target = reading.target.empty() ? model.at("target").get<std::string>() : reading.target,
      .features = model.at("features"),
      .target_optional = reading.inputs_only,
      .decimal = reading.decimal,
      .header = reading.header,
      .decoding = reading.decoding};
  const auto refuse_feature = [&](const std::string& flag, const std::string& name) {
    if (std::ranges::count(options.features, name) == 0) return;
    throw InputError(flag + " " + name + " is one of the saved model's features");
  };
  refuse_feature("--target", options.target);
  for (const std::string& name : reading.ignore) refuse_feature("--ignore", name);
  return read_csv(file, options);
}

/// `saved` is null, or a model whose scaling is kept.
Data data_of_numbers(const std::string& source, const std::shared_ptr<const Table>& table,
                     const Json& saved) {
  const Json no_scaling{{"centers", Json::array()}, {"scales", Json::array()}};
  return {.train = table,
          .model = detail::described({{"features", table->feature_names()},
                                      {"target", table->target_name()},
                                      {"input", saved.is_null() ? no_scaling : saved.at("input")}}),
          .source = source,
          .fingerprint = table->fingerprint()};
}

Data data_of_encoded(const std::string& source, const EncodedTable& table) {
  return {.train = table.samples,
          .model = detail::described(detail::describe_table(table.encoding)),
          .source = source,
          .fingerprint = table.fingerprint,
          .left_out = table.left_out};
}

std::string short_table_name(const std::filesystem::path& data) {
  const std::filesystem::path name = detail::data_without_credentials(data.native());
  return name.has_filename() ? name.filename() : name;
}

void tell_notes(const std::filesystem::path& file, const EncodedTable& table) {
  for (const std::string& note : table.notes) {
    notice(fmt::format("{}: {}.", short_table_name(file), note));
  }
}

/// Says how the columns that are not bare numbers were read.
void tell_encoding(const TableEncoding& encoding) {
  std::vector<std::string> parts;
  const auto tell = [&](const ColumnEncoding& column) {
    std::string how = column.unit.empty() ? "" : "numbers in " + excerpt(column.unit);
    if (column.kind == ColumnKind::category)
      how = fmt::format("{} categories", column.categories.size());
    if (column.kind == ColumnKind::boolean) how = "1 or 0";
    if (column.kind == ColumnKind::date) how = "days";
    if (column.symbol == "%") how = "fractions (1% is 0.01)";
    if (!how.empty()) parts.push_back(excerpt(column.name) + " as " + how);
  };
  tell(encoding.target);
  for (const ColumnEncoding& feature : encoding.features) tell(feature);
  if (!parts.empty()) notice("Encoded " + detail::some_of(parts) + ".");
}

Data open_table(const TrainOptions& options, const ModelDescription& weights) {
  const Json& saved = detail::json_of(weights);
  if (options.data.empty()) {
    if (!options.target.empty()) throw InputError("--target needs a CSV file in --data");
    if (!options.table.ignore.empty()) throw InputError("--ignore needs a CSV file in --data");
    if (options.table.header) throw InputError("--header needs a CSV file in --data");
    if (has_table_encoding(saved)) {
      throw InputError("these weights were trained on a table; name one like it with --data");
    }
    return data_of_numbers(synthetic_source, synthetic_rows(), saved);
  }
  TableReading reading = table_reading(options);
  reading.target = options.target;
  if (!saved.is_null() && !has_table_encoding(saved)) {
    return data_of_numbers(options.data, read_numbers(options.data, saved, reading), saved);
  }
  const auto held_out = [&](std::int64_t rows) {
    const std::int64_t count = detail::validation_count(rows, options.val_split);
    return count == 0 ? std::vector<bool>(rows) : draw_held_out(rows, count, options.seed);
  };
  const EncodedTable table = saved.is_null()
                                 ? fit_table(options.data, reading, held_out)
                                 : encode_table(options.data, table_encoding_of(saved), reading);
  tell_encoding(table.encoding);
  tell_notes(options.data, table);
  Data data = data_of_encoded(options.data, table);
  data.left_out.insert(data.left_out.begin(), table.encoding.left_out.begin(),
                       table.encoding.left_out.end());
  return data;
}

Data open_table_part(const TrainOptions& options, const ModelDescription& saved,
                     const std::string& source, Part /*part*/) {
  const Json& model = detail::json_of(saved);
  const std::string& from = options.data.empty() ? source : options.data;
  if (from == synthetic_source) return data_of_numbers(from, synthetic_rows(), model);
  if (!has_table_encoding(model)) {
    return data_of_numbers(from, read_numbers(from, model, table_reading(options)), model);
  }
  const EncodedTable table = encode_table(from, table_encoding_of(model), table_reading(options));
  if (!options.data.empty()) tell_notes(from, table);
  return data_of_encoded(from, table);
}

DatasetPtr open_table_inputs(const TrainOptions& options, const ModelDescription& saved,
                             const std::filesystem::path& file) {
  const Json& model = detail::json_of(saved);
  TableReading reading = table_reading(options);
  reading.inputs_only = true;
  if (!has_table_encoding(model)) return read_numbers(file, model, reading);
  const EncodedTable table = encode_table(file, table_encoding_of(model), reading);
  tell_notes(file, table);
  for (const LeftOut& part : table.left_out) {
    notice(fmt::format("{}: left out {}, as {}.", short_table_name(file), part.what, part.why));
  }
  return table.samples;
}

}  // namespace

Options table_options(TrainOptions& options) {
  auto& [ignore, header] = options.table;
  const Options all{
      {&options.target, "--target", "NAME", "The column to predict; by default the last"},
      {&ignore, "--ignore", "COLUMN", "Leave this column out", inference_too},
      {&header, "--header", "yes|no", "Whether the first row names the columns", of_reading},
      {&options.decimal, "--decimal", "auto|point|comma", "The decimal mark", of_reading},
      encoding_option(options.language.text.encoding)};
  return joined({all}, "Table");
}

DataSource table_source() {
  return {open_table, open_table_part, open_table_inputs,
          [](const TrainOptions&) { return data_of_numbers("", synthetic_rows(), {}).model; }};
}

std::optional<TableEncoding> table_encoding(const ModelDescription& model) {
  const Json& json = detail::json_of(model);
  return has_table_encoding(json) ? std::optional(table_encoding_of(json)) : std::nullopt;
}

std::int64_t input_width(const ModelDescription& model) {
  const std::optional<TableEncoding> encoding = table_encoding(model);
  return encoding ? encoding->inputs()
                  : std::ssize(model.get<std::vector<std::string>>("features"));
}

DecodeRow row_decoder(const ModelDescription& model) {
  if (!model.has("input")) return {};  // an encoding's samples need no more scaling
  return {model.get<std::vector<double>>("input/centers"),
          model.get<std::vector<double>>("input/scales")};
}

}  // namespace millrace
