#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <string>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/io/text_file.hpp>
#include <millrace/stages/detail/curve_recorder.hpp>
#include <millrace/stages/detail/run_files.hpp>
#include <millrace/training/report/logged_curves.hpp>

namespace millrace::detail {
namespace {

struct LoggedSteps {
  std::int64_t last = 0;
  ThinnedSeries loss, learning_rate;
  /// The last step of each epoch.
  std::map<std::int64_t, std::int64_t> epoch_ends{{0, 0}};

  /// Returns whether it is the line of a later step.
  bool add(const nlohmann::json& line) {
    const auto field = [&](const char* key) { return line.value(key, nlohmann::json()); };
    if (!line.is_object() || !field("step").is_number_unsigned() ||
        !field("epoch").is_number_unsigned() || !field("lr").is_number() ||
        !(field("loss").is_number() || field("loss").is_null()) || field("step") <= last)
      return false;
    last = epoch_ends[field("epoch")] = field("step");
    const auto x = static_cast<double>(last);
    if (field("loss").is_number()) loss.add(x, field("loss"));
    learning_rate.add(x, field("lr"));
    return true;
  }
};

LoggedSteps read_step_log(const RunFolder& folder) {
  const std::filesystem::path file = folder.steps();
  LoggedSteps steps;
  const std::string start = read_start(file);
  if (start.empty()) return steps;
  std::ifstream in(file, std::ios::binary);
  std::int64_t number = 0;
  std::int64_t broken = 0;
  for (std::string line; std::getline(in, line);) {
    ++number;
    if (trimmed(line).empty()) continue;
    if (broken > 0) refuse(file, "line {} is damaged, or is not of the next step", broken);
    if (steps.add(json_or_null(line))) continue;
    // A line that was cut off lacks its end.
    if (line.find('}') != std::string::npos || (number == 1 && !run_file_at(folder, file)(start)))
      refuse(file, "line {} is damaged, or is not of the next step", number);
    broken = number;
  }
  if (!in.is_open() || in.bad()) throw_file_error(file.string() + ": cannot be read", errno);
  return steps;
}

/// By column and epoch.
using LoggedEpochs = std::map<std::string, std::map<std::int64_t, double>>;

std::string epoch_log_text(const std::filesystem::path& file) {
  std::string bytes = read_start(file, 1 << 30);
  // A power cut may leave zeros in place of the last lines.
  if (!bytes.starts_with("\xFF") && !bytes.starts_with("\xFE"))
    bytes.erase(bytes.find_last_not_of('\0') + 1);
  return to_utf8(bytes, file);
}

LoggedEpochs read_epoch_log(const std::filesystem::path& file) {
  const std::string text = epoch_log_text(file);
  if (text.find_first_of("\r\n") == std::string::npos) return {};
  CsvReader reader = open_rows(text, {});
  CsvRow header;
  if (!reader.next(header)) return {};
  std::map<std::string, std::size_t> places;
  for (const char* name :
       {"epoch", "train_acc", "val_loss", "val_acc", "val_ema_loss", "val_ema_acc"}) {
    const auto is_it = [&](std::string_view cell) { return same_letters(cell, name); };
    places[name] = std::ranges::find_if(header.cells, is_it) - header.cells.begin();
    if (places[name] < header.cells.size()) continue;
    if (!std::string_view(name).starts_with("val_ema"))
      refuse(file, "line {} is not the header of a run's log: it has no {}", header.line, name);
    places.erase(name);
  }
  std::vector<CsvRow> rows;
  for (CsvRow row; reader.next(row);) rows.push_back(row);
  if (!rows.empty() && rows.back().width < header.width && !text.ends_with('\n')) rows.pop_back();

  // A run writes no thousands separators, so a spreadsheet that saves its log keeps none.
  const auto number_in = [&](const CsvRow& row, const std::string& column) {
    const std::string_view cell = row.cell(places[column]);
    const auto value = parse_number(cell, cell.find(',') == std::string_view::npos ? '.' : ',');
    if (column == "epoch" ? !whole_number(cell) : !value && !is_missing(cell))
      refuse(file, "line {} is damaged: its {} is {}", row.line, column, excerpt(cell));
    return value;
  };
  LoggedEpochs epochs;
  for (const CsvRow& row : rows) {
    for (const auto& [column, place] : places) {
      number_in(row, "epoch");
      if (const auto value = number_in(row, column))
        epochs[column][whole_number(row.cell(places["epoch"])).value()] = *value;
    }
  }
  return epochs;
}

}  // namespace

LoggedCurves read_logged_curves(const RunFolder& folder) {
  // In this order, the steps of a run that is under way reach the end of each epoch.
  LoggedEpochs epochs = read_epoch_log(folder.log());
  const LoggedSteps steps = read_step_log(folder);
  LoggedCurves logged{steps.last, epochs["epoch"].empty() ? 0 : epochs["epoch"].rbegin()->first};
  const auto by_step = [&](const char* column) {
    ThinnedSeries series;
    for (const auto& [epoch, value] : epochs[column]) {
      const auto end = steps.epoch_ends.find(epoch);
      if (end != steps.epoch_ends.end()) series.add(static_cast<double>(end->second), value);
    }
    return series.points_to_latest();
  };
  logged.curves = {{"loss", "train", "step", steps.loss.points()},
                   {"loss", "val", "step", by_step("val_loss")},
                   {"loss", "val_ema", "step", by_step("val_ema_loss")},
                   {"accuracy", "train", "step", by_step("train_acc")},
                   {"accuracy", "val", "step", by_step("val_acc")},
                   {"accuracy", "val_ema", "step", by_step("val_ema_acc")},
                   {learning_rate_chart, "", "step", steps.learning_rate.points_to_latest()}};
  std::erase_if(logged.curves, [](const Curve& curve) { return curve.points.empty(); });
  return logged;
}

}  // namespace millrace::detail
