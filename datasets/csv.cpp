#include <utility>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/csv.hpp>
#include <millrace/datasets/csv/values.hpp>
#include <millrace/datasets/io/records.hpp>

namespace millrace {

std::shared_ptr<const Table> read_csv(const std::filesystem::path& file,
                                      const CsvOptions& options) {
  const std::string text = detail::read_table_text(file, options.decoding);
  const auto layout = detail::find_layout(detail::open_rows(text, options), file, options);
  const auto selection = detail::select_columns(layout.columns, options, file);
  auto values = detail::read_values(layout, selection, options, file);
  for (const LeftOut& part : layout.left_out) {
    notice(fmt::format("{}: left out {}, as {}", file.string(), part.what, part.why));
  }
  if (!selection.note.empty()) notice(file.string() + ": " + selection.note);

  std::vector<std::string> names;
  names.reserve(selection.features.size());
  for (const auto& column : selection.features) names.push_back(column.name);
  std::string target = selection.target ? selection.target->name : options.target;
  if (target.empty()) target = detail::default_column_name(names.size());
  return std::make_shared<Table>(std::move(names), std::move(target), std::move(values));
}

}  // namespace millrace
