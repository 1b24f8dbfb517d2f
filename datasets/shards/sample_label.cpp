#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/formats/label_columns.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>
#include <millrace/datasets/shards/sample_label.hpp>

namespace millrace::detail {
namespace {
using LabelRank = SampleLabel::Rank;

LabelRank rank_of_field(std::string_view field, std::string_view column) {
  if (column.starts_with('.')) column.remove_prefix(1);
  const std::string_view kind = kind_of_field(field);
  if (kind == "json") return LabelRank::none;
  if (!column.empty()) return same_letters(field, column) ? LabelRank::cls : LabelRank::none;
  if (kind == "cls") return LabelRank::cls;
  return is_one_of(kind, {"cls2", "class", "label"}) ? LabelRank::other : LabelRank::none;
}

LabelRank rank_of_key(std::string_view key) {
  if (is_plain_label(key)) return LabelRank::label;
  return is_one_of(key, {"class", "labels", "target", "category", "wnid", "class_id", "label_id",
                         "category_id", "class_idx", "class_index", "class_label", "class_name",
                         "label_name"})
             ? LabelRank::other
             : LabelRank::none;
}

SampleLabel label_of_text(std::string_view content, LabelRank rank, std::string source) {
  constexpr std::size_t longest = 512;
  const std::string_view text = trimmed(content);
  SampleLabel label{rank, std::move(source)};
  const auto is_control = [](unsigned char byte) { return byte < ' '; };
  if (const auto number = whole_number(text)) {
    label.text = std::to_string(*number);
  } else if (text.size() > longest || valid_utf8_length(text) < text.size() ||
             std::ranges::any_of(text, is_control)) {
    label.problem = "is not one line of UTF-8 text, and pickles and arrays are never loaded";
  } else if (text.empty() || text == "-1") {
    return label;
  } else if ((is_number(text) && !is_one_of(text, {"true", "false"})) || text.starts_with('[') ||
             text.find_first_not_of("0123456789 ,") == std::string_view::npos) {
    label.problem = fmt::format("is {}, which is not one class's number or name", excerpt(text));
  } else {
    label.text = composed(text);
  }
  if (!label.problem.empty()) {
    label.problem = fmt::format("its label ({}) {}; name another with --label-column", label.source,
                                label.problem);
  }
  return label;
}

SampleLabel label_of_value(const nlohmann::json& value, LabelRank rank, std::string source) {
  if (value.is_string())
    return label_of_text(value.get_ref<const std::string&>(), rank, std::move(source));
  if (value.is_object()) return {};
  return label_of_text(value.is_null() ? "" : value.dump(), rank, std::move(source));
}

/// `column` may be a path, as `meta.species`, or start with the field's name.
const nlohmann::json* value_at(const nlohmann::json& record, std::string_view column) {
  if (!record.is_object()) return nullptr;
  if (const auto found = record.find(column); found != record.end()) return &*found;
  const std::size_t dot = column.find('.');
  if (dot == std::string_view::npos) return nullptr;
  const auto inner = record.find(column.substr(0, dot));
  if (inner != record.end()) return value_at(*inner, column.substr(dot + 1));
  return column.starts_with("json.") ? value_at(record, column.substr(dot + 1)) : nullptr;
}

/// Keeps the surer one.
void weigh_label(SampleLabel& best, SampleLabel other) {
  if (other.rank < best.rank) {
    best = std::move(other);
  } else if (other.rank == best.rank && other.text != best.text) {
    best.problem = fmt::format("its label may be {} or {}; choose with --label-column", best.source,
                               other.source);
  }
}

}  // namespace

std::string_view kind_of_field(std::string_view field) {
  return field.substr(field.rfind('.') + 1);
}

bool is_plain_label(std::string_view name) {
  return is_one_of(name, {"label", "cls"});
}

bool may_hold_label(std::string_view field, std::string_view column) {
  if (column == labels_by_folders) return false;
  return kind_of_field(field) == "json" || rank_of_field(field, column) != LabelRank::none;
}

SampleLabel find_label(const std::vector<SampleField>& fields, std::string_view column) {
  SampleLabel best;
  for (const auto& [name, content] : fields) {
    const LabelRank rank = rank_of_field(name, column);
    if (rank == LabelRank::none) continue;
    weigh_label(best, label_of_text(content, rank, fmt::format(".{}", kind_of_field(name))));
  }
  if (best.rank == LabelRank::cls) return best;
  for (const auto& [name, content] : fields) {
    if (kind_of_field(name) != "json") continue;
    const nlohmann::json record = json_or_null(content);
    const auto weigh = [&](const nlohmann::json& value, LabelRank rank, std::string_view key) {
      if (rank == LabelRank::none) return;
      weigh_label(best, label_of_value(value, rank, fmt::format("'{}' in .json", key)));
    };
    if (!column.empty()) {
      if (const auto* value = value_at(record, column)) weigh(*value, LabelRank::label, column);
    } else if (record.is_object()) {
      for (const auto& [key, value] : record.items()) weigh(value, rank_of_key(key), key);
      if (best.rank != LabelRank::other) continue;
      // A key such as `species` is never taken, but casts doubt on a guess.
      for (const auto& [key, value] : record.items()) {
        if (value.is_string() && layouts::may_head_labels(key)) weigh(value, LabelRank::other, key);
      }
    }
  }
  return best;
}

layouts::SplitRole find_split(const std::vector<SampleField>& fields) {
  for (const auto& [name, content] : fields) {
    if (kind_of_field(name) != "json" || content.find("\"split\"") == std::string::npos) continue;
    const nlohmann::json record = json_or_null(content);
    const nlohmann::json* value = value_at(record, "split");
    if (value == nullptr || !value->is_string()) continue;
    const layouts::NameMeaning meaning(value->get_ref<const std::string&>());
    if (meaning.is_split()) return meaning.role;
  }
  return layouts::SplitRole::none;
}

}  // namespace millrace::detail
