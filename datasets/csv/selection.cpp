#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/csv/selection.hpp>
#include <millrace/datasets/io/records.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

using Columns = std::vector<CsvColumn>;

/// The place, from 0, that `3` or `column 3` stands for.
std::optional<std::size_t> position_in(std::string_view name) {
  constexpr std::string_view word = "column ";
  if (name.starts_with(word)) name.remove_prefix(word.size());
  const auto number = parse_exactly<std::size_t>(name);
  return number ? std::optional(*number - 1) : std::nullopt;
}

bool is_real_name(const std::string& name) {
  return !position_in(name);
}

std::optional<std::size_t> find_target(const Columns& columns, const std::string& target) {
  if (target.empty()) return columns.size() - 1;
  return ColumnIndex(columns).find_column(target);
}

/// Without capitals, blanks and punctuation, in which typed names often differ from a file's.
std::string bare_name(std::string_view name) {
  std::string bare = lower_case(trimmed(name));
  std::erase_if(bare, [](char letter) {
    return std::string_view(" _-.,'\"()[]").find(letter) != std::string_view::npos;
  });
  return bare;
}

std::optional<std::size_t> place_under(const auto& places, const std::string& key) {
  const auto found = places.find(key);
  return found == places.end() ? std::nullopt : found->second;
}

CsvSelection all_but(Columns columns, std::size_t target) {
  CsvColumn taken = columns[target];
  columns.erase(columns.begin() + static_cast<std::ptrdiff_t>(target));
  return {.features = std::move(columns), .target = std::move(taken)};
}

CsvSelection by_name(const Columns& columns, const CsvOptions& options, const fs::path& file) {
  const ColumnIndex index(columns);
  CsvSelection selection;
  for (const auto& name : options.features) {
    selection.features.push_back(columns[index.find_feature(name, file)]);
  }
  const auto target = find_target(columns, options.target);
  if (target &&
      std::ranges::count(selection.features, columns[*target].index, &CsvColumn::index) == 0) {
    selection.target = columns[*target];
  } else if (!options.target_optional) {
    refuse_absent(columns, options.target.empty() ? "after the features" : excerpt(options.target),
                  "add the target, or name it with --target", file);
  }
  return selection;
}

CsvSelection by_position(const Columns& columns, const CsvOptions& options, bool file_has_names,
                         const fs::path& file) {
  const std::size_t wanted = options.features.size();
  if (columns.size() == wanted && options.target_optional) return {.features = columns};
  if (columns.size() != wanted + 1) {
    refuse(file,
           "has {} column{}, but the model takes {} feature{} and {} target; give it the columns "
           "that it was trained on, in that order",
           columns.size(), columns.size() == 1 ? "" : "s", wanted, wanted == 1 ? "" : "s",
           options.target_optional ? "perhaps a" : "a");
  }
  auto target = find_target(columns, options.target);
  // A model trained under pandas' header 0, 1, 2... has names that count from 0.
  if (options.features[0] == "0" || options.target == "0") {
    target = find_target(columns,
                         default_column_name(position_in(options.target).value_or(wanted - 1) + 1));
  }
  if (!target && file_has_names && is_real_name(options.target)) {
    refuse_absent(columns, excerpt(options.target), "name one of them with --target", file);
  }
  return all_but(columns, target.value_or(wanted));
}

}  // namespace

ColumnIndex::ColumnIndex(const Columns& columns) : columns_(&columns) {
  for (std::size_t place = 0; place < columns.size(); ++place) {
    const auto add = [place](Places& places, std::string key) {
      auto& only = places.try_emplace(std::move(key), place).first->second;
      if (only != place) only.reset();
    };
    const CsvColumn& column = columns[place];
    exact_.try_emplace(column.name, place);
    add(lower_, lower_case(column.name));
    add(bare_, bare_name(column.name));
    if (column.group.empty()) continue;
    add(grouped_, bare_name(column.group));
    add(grouped_, bare_name(column.group + column.name));
  }
}

std::optional<std::size_t> ColumnIndex::find_name(const std::string& name) const {
  if (const auto found = place_under(exact_, name)) return found;
  if (const auto found = place_under(lower_, lower_case(trimmed(name)))) return found;
  // 1.5 is not 15.
  return is_number(name) ? std::nullopt : place_under(bare_, bare_name(name));
}

std::size_t ColumnIndex::find_feature(const std::string& name, const fs::path& file) const {
  if (const auto found = find_name(name)) return *found;
  refuse_absent(*columns_, excerpt(name), "the model needs it, so add or rename one", file);
}

std::optional<std::size_t> ColumnIndex::find_column(const std::string& name) const {
  if (const auto named = find_name(name)) return named;
  if (const auto position = position_in(name))
    return *position < columns_->size() ? position : std::nullopt;
  return place_under(grouped_, bare_name(name));
}

void refuse_absent(const Columns& columns, std::string_view what, std::string_view cure,
                   const fs::path& file) {
  constexpr std::size_t most_listed = 20;
  std::string names;
  for (std::size_t i = 0; i < std::min(columns.size(), most_listed); ++i) {
    names += (i == 0 ? "" : ", ") + excerpt(columns[i].name);
  }
  refuse(file, "has no column {}, only {}{}; {}", what, names,
         columns.size() > most_listed ? " and more" : "", cure);
}

void refuse_for_few_columns(const fs::path& file) {
  refuse(file,
         "has too few columns; it needs features and a target, with commas, semicolons or "
         "tabs between them");
}

CsvSelection select_columns(const Columns& columns, const CsvOptions& options,
                            const fs::path& file) {
  if (columns.size() < (options.features.empty() ? 2 : 1)) refuse_for_few_columns(file);
  if (options.features.empty()) {
    const auto target = find_target(columns, options.target);
    if (!target) {
      refuse_absent(columns, excerpt(options.target), "give --target a name or a position", file);
    }
    return all_but(columns, *target);
  }
  const bool file_has_names = std::ranges::any_of(columns, is_real_name, &CsvColumn::name);
  if (file_has_names && std::ranges::any_of(options.features, is_real_name)) {
    return by_name(columns, options, file);
  }
  CsvSelection selection = by_position(columns, options, file_has_names, file);
  if (is_real_name(options.features[0]) && columns.size() > 1) {
    selection.note = fmt::format(
        "has no names, so its columns are taken as the model's features in order, from {} on{}",
        excerpt(options.features[0]),
        selection.target ? fmt::format(", and column {} as the target", selection.target->index + 1)
                         : "");
  }
  return selection;
}

}  // namespace millrace::detail
