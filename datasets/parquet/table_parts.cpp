#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/net/curl_handle.hpp>
#include <millrace/datasets/parquet/table_parts.hpp>
#include <millrace/datasets/shards/shard_series.hpp>

namespace millrace::detail {
namespace {

/// The part of `name` below the deepest folder that `data` names too.
std::filesystem::path path_below(std::string_view name, std::string_view data) {
  const std::string root = data_without_credentials(data) + '/';
  const std::size_t shared = std::ranges::mismatch(name, root).in1 - name.begin();
  return name.substr(name.substr(0, shared).rfind('/') + 1);
}

void check_one_split(const std::vector<ObjectPtr>& parts, const std::string& data) {
  std::map<layouts::SplitRole, std::string> examples;
  for (const ObjectPtr& part : parts) {
    const std::filesystem::path below = path_below(part->name(), data);
    for (const auto& piece : below) {
      const layouts::NameMeaning meaning(piece.native());
      if (meaning.role == layouts::SplitRole::none || meaning.is_fragment) continue;
      if (piece.native().find('=') == std::string::npos) examples.emplace(meaning.role, below);
    }
  }
  if (examples.size() < 2) return;
  refuse(data_without_credentials(data),
         "holds several splits, such as {} and {}; name the files of one, with braces if there are "
         "many, as in train-{{0..3}}.parquet",
         examples.begin()->second, examples.rbegin()->second);
}

std::vector<TableField> partition_fields(const ParquetFile& part, std::string_view data) {
  std::vector<TableField> fields;
  for (const auto& folder : path_below(part.name(), data).parent_path()) {
    const std::size_t sign = folder.native().find('=');
    if (sign == std::string::npos || sign == 0) continue;
    const std::string name = percent_decoded(folder.native().substr(0, sign));
    const std::string value = percent_decoded(folder.native().substr(sign + 1));
    if (part.find_column(name)) continue;
    fields.push_back(
        {.name = name, .constant = value == "__HIVE_DEFAULT_PARTITION__" ? "" : value});
  }
  return fields;
}

std::vector<TableField> stored_fields(const ParquetFile& part) {
  std::vector<TableField> fields;
  for (std::size_t place = 0; place < part.columns().size(); ++place) {
    const ParquetColumn& column = part.columns()[place];
    if (column.name != column.field || column.type == ParquetType::list) {
      if (place > 0 && part.columns()[place - 1].field == column.field) continue;
      fields.push_back({.name = column.field, .unread = "it holds lists or structs"});
    } else if (column.type == ParquetType::binary || column.type == ParquetType::uuid) {
      fields.push_back({.name = column.name, .unread = "it holds binary values"});
    } else {
      fields.push_back({.name = column.name, .column = place});
    }
  }
  return fields;
}

/// pandas stores its index last, or as a range in the metadata. Throws `nlohmann::json::exception`.
std::vector<TableField> with_pandas_meaning(std::vector<TableField> fields,
                                            const nlohmann::json& pandas) {
  std::map<std::string, const nlohmann::json*> described;
  for (const auto& column : pandas.at("columns")) {
    if (column.contains("field_name") && column["field_name"].is_string()) {
      described[column["field_name"]] = &column;
    }
  }
  for (TableField& field : fields) {
    if (!described.contains(field.name)) continue;
    const std::string type = described[field.name]->value("numpy_type", "");
    for (const auto& [unit, scale] : {std::pair{"[s]", 0}, {"[ms]", 3}, {"[us]", 6}, {"[ns]", 9}}) {
      if (type.starts_with("timedelta64") && type.ends_with(unit)) field.duration_scale = scale;
    }
  }
  std::vector<TableField> ordered;
  for (const auto& index : pandas.at("index_columns")) {
    if (index.is_string()) {
      const auto found = std::ranges::find(fields, index.get<std::string>(), &TableField::name);
      if (found == fields.end()) continue;
      ordered.push_back(std::move(*found));
      fields.erase(found);
      std::string& name = ordered.back().name;
      if (described.contains(name) && described[name]->at("name").is_null()) name.clear();
    } else if (index.at("name").is_string()) {
      ordered.push_back(
          {.name = index["name"], .start = index.at("start"), .step = index.at("step")});
    }
  }
  ordered.insert(ordered.end(), fields.begin(), fields.end());
  return ordered;
}

}  // namespace

std::vector<ObjectPtr> find_table_parts(const std::string& data, std::vector<LeftOut>& left_out) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(data, ignored);
  if (!is_folder && !is_shard_list(data)) {
    if (!std::filesystem::is_regular_file(data, ignored)) return {};
    if (!is_parquet_name(data) && kind_of_file(peek_start(data, 8)) != "a Parquet file") return {};
  }
  std::int64_t others = 0;
  bool has_log = false;
  bool was_listed = false;
  std::vector<ObjectPtr> parts = list_objects(data, [&](std::string_view name) {
    was_listed = true;
    const std::filesystem::path below = path_below(name, data);
    has_log = has_log || std::ranges::count(below, "_delta_log") > 0;
    // Such as Spark's _SUCCESS and _temporary/.
    const auto is_own = [](const auto& piece) { return piece.native().starts_with('_'); };
    if (std::ranges::any_of(below, is_own)) return false;
    others += is_parquet_name(name) ? 0 : 1;
    return is_parquet_name(name);
  });
  const std::string shown = data_without_credentials(data);
  if (parts.empty() && !is_folder) refuse(shown, "holds no Parquet file");
  if (has_log) {
    refuse(shown, "is a Delta table, whose files may hold deleted rows; export it as Parquet");
  }
  if (was_listed) check_one_split(parts, data);
  if (!parts.empty() &&
      parts[0]->name().starts_with((std::filesystem::path(shown) / "").native())) {
    const std::string lacks = check_shard_series(shown, FilePaths(parts.begin(), parts.end()));
    if (!lacks.empty()) notice(lacks);
  }
  if (others > 0) left_out.push_back({"other files", others, "they are not Parquet"});
  return parts;
}

std::vector<TableField> table_fields(const ParquetFile& part, std::string_view data) {
  std::vector<TableField> own = stored_fields(part);
  if (const auto pandas = part.metadata().find("pandas"); pandas != part.metadata().end()) {
    try {
      own = with_pandas_meaning(std::move(own), parse_json(pandas->second));
    } catch (const nlohmann::json::exception&) {
      refuse(part.name(), "its `pandas` metadata cannot be read; save the table again");
    }
  }
  std::vector<TableField> fields = partition_fields(part, data);
  for (TableField& field : own) {
    if (field.name.starts_with("__index_level_") || field.name == "__null_dask_index__") {
      field.name.clear();
    }
    fields.push_back(std::move(field));
  }
  return fields;
}

}  // namespace millrace::detail
