#include <algorithm>
#include <array>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/column_names.hpp>
#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/formats/label_columns.hpp>
#include <millrace/datasets/formats/label_rows.hpp>
#include <millrace/datasets/shards/parquet_columns.hpp>
#include <millrace/datasets/shards/sample_label.hpp>

namespace millrace::detail {
namespace {

using ColumnPlaces = std::vector<std::size_t>;

/// What Hugging Face's `datasets` says of each column.
class HubFeatures {
 public:
  explicit HubFeatures(const ParquetFile& file) : file_(file) {
    const auto found = file.metadata().find("huggingface");
    if (found == file.metadata().end()) return;
    const nlohmann::json all = json_or_null(found->second);
    if (!all.is_object()) refuse_metadata();
    const nlohmann::json::json_pointer place("/info/features");
    if (all.contains(place)) features_ = all[place];
  }

  /// Such as "Image" or "ClassLabel"; empty if it is not told.
  std::string type_of(const std::string& name) const {
    const nlohmann::json& type = member(feature(name), "_type");
    return type.is_string() ? type.get<std::string>() : "";
  }

  std::vector<std::string> class_names(const std::string& name) const {
    if (type_of(name) != "ClassLabel") return {};
    std::vector<std::string> names;
    for (const nlohmann::json& one : member(feature(name), "names")) {
      if (!one.is_string() && !one.is_number_integer()) refuse_metadata();
      names.push_back(one.is_string() ? one.get<std::string>() : one.dump());
    }
    return names;
  }

 private:
  static const nlohmann::json& member(const nlohmann::json& object, std::string_view name) {
    static const nlohmann::json none;
    return object.contains(name) ? object[name] : none;
  }

  const nlohmann::json& feature(const std::string& name) const {
    const std::size_t dot = name.rfind('.');
    if (features_.contains(name) || dot == std::string::npos) return member(features_, name);
    return member(member(features_, name.substr(0, dot)), name.substr(dot + 1));
  }

  [[noreturn]] void refuse_metadata() const {
    refuse(file_.name(), "its `huggingface` metadata, with the class names, cannot be read");
  }

  const ParquetFile& file_;
  nlohmann::json features_;
};

template <class Test>
ColumnPlaces columns_where(const ParquetFile& file, const Test& test) {
  ColumnPlaces places;
  for (std::size_t place = 0; place < file.columns().size(); ++place) {
    if (test(file.columns()[place])) places.push_back(place);
  }
  return places;
}

std::string names_at(const ParquetFile& file, const ColumnPlaces& places) {
  return some_of(places, [&](std::size_t place) {
    const ParquetColumn& column = file.columns()[place];
    return excerpt(column.type == ParquetType::list ? column.field : column.name);
  });
}

std::size_t choose_image(const ParquetFile& file, const HubFeatures& features) {
  ColumnPlaces places = columns_where(file, [&](const ParquetColumn& column) {
    return column.type == ParquetType::binary &&
           (column.name == column.field || column.name == column.field + ".bytes") &&
           is_one_of(features.type_of(column.field), {"", "Image", "Value"});
  });
  const auto prefer = [&](const auto& test) {
    const auto fails = [&](std::size_t place) { return !test(file.columns()[place].field); };
    if (!std::ranges::all_of(places, fails)) std::erase_if(places, fails);
  };
  prefer([&](const std::string& field) { return features.type_of(field) == "Image"; });
  prefer([](const std::string& field) { return is_one_of(field, {"image", "img", "jpg", "png"}); });
  if (places.empty()) {
    refuse(file.name(), "has no column of image files, only {}; store each image's bytes in one",
           file.field_names());
  }
  if (places.size() > 1) {
    refuse(file.name(), "has several columns that may be the images ({}); rename one to 'image'",
           names_at(file, places));
  }
  return places[0];
}

bool can_hold_labels(const ParquetColumn& column) {
  using enum ParquetType;
  return std::ranges::count(std::array{boolean, integer, unsigned_integer, float32, float64, text},
                            column.type) > 0;
}

bool is_named_as_labels(const std::string& name) {
  return layouts::heads_labels(name) ||
         std::ranges::any_of(layouts::name_words(name), [](const std::string& word) {
           return is_one_of(word, {"label", "labels", "class", "cls", "category", "target"});
         });
}

/// As `class_id`, but not `label_verified` or `target_width`.
bool is_only_named_as_labels(const std::string& name) {
  return layouts::heads_labels(name) ||
         std::ranges::all_of(layouts::name_words(name), [](const std::string& word) {
           return is_named_as_labels(word) || is_one_of(word, {"id", "idx", "index", "name"});
         });
}

bool names_splits(const ParquetColumn& column) {
  return column.type == ParquetType::text &&
         is_one_of(column.name, {"split", "set", "subset", "partition", "usage"});
}

/// Its name says that it only tells the image from others, or where it is from.
bool describes_the_file(const std::string& name) {
  return layouts::heads_names(name) || layouts::heads_index(name) || names_an_index(name) ||
         names_a_code(name) || name.starts_with("__") ||
         is_one_of(name, {"width", "height", "url", "key", "md5", "sha256", "license"});
}

std::optional<std::size_t> choose_label(const ParquetFile& file, const HubFeatures& features,
                                        const std::string& image, const std::string& given) {
  if (given == labels_by_folders) return std::nullopt;
  const ColumnPlaces possible = columns_where(file, [&](const ParquetColumn& column) {
    return column.field != image && can_hold_labels(column) && !names_splits(column) &&
           (is_named_as_labels(column.name) || !describes_the_file(column.name) ||
            features.type_of(column.name) == "ClassLabel");
  });
  const ColumnPlaces likely = columns_where(file, [&](const ParquetColumn& column) {
    if (!given.empty()) {
      return column.name == given || (column.field == given && column.type == ParquetType::list);
    }
    if (column.type == ParquetType::list) return layouts::heads_labels(column.field);
    return column.field != image && can_hold_labels(column) &&
           (features.type_of(column.name) == "ClassLabel" || is_named_as_labels(column.name));
  });
  if (likely.empty() && possible.empty()) return std::nullopt;
  const auto is_sure = [&](std::size_t place) {
    const ParquetColumn& column = file.columns()[place];
    if (!given.empty() || column.type == ParquetType::list || is_plain_label(column.name) ||
        features.type_of(column.name) == "ClassLabel") {
      return true;
    }
    return is_only_named_as_labels(column.name) &&
           std::ranges::none_of(possible, [&](std::size_t other) {
             return other != place && layouts::may_head_labels(file.columns()[other].name);
           });
  };
  if (likely.size() == 1 && !is_sure(likely[0])) {
    refuse(file.name(), "has no column that is surely the labels; give --label-column one of {}",
           names_at(file, possible));
  }
  if (likely.empty()) {
    refuse(file.name(), "has no column {}; give --label-column one of {}",
           given.empty() ? "that is named as labels are" : excerpt(given),
           names_at(file, possible));
  }
  if (likely.size() > 1 && given.empty()) {
    refuse(file.name(),
           "has several columns that may be the labels ({}); name one with --label-column",
           names_at(file, likely));
  }
  if (!can_hold_labels(file.columns()[likely[0]])) {
    refuse(file.name(),
           "column {} does not hold one number or name for each image; name another with "
           "--label-column",
           names_at(file, {likely[0]}));
  }
  return likely[0];
}

}  // namespace

ParquetImageColumns choose_image_columns(const ParquetFile& file, const std::string& label_column) {
  const HubFeatures features(file);
  ParquetImageColumns chosen{.image = choose_image(file, features)};
  const std::string& image = file.columns()[chosen.image].field;
  chosen.label = choose_label(file, features, image, label_column);
  const ParquetColumn& label = file.columns()[chosen.label.value_or(chosen.image)];
  if (chosen.label) chosen.class_names = features.class_names(label.name);
  for (const std::size_t place : columns_where(file, names_splits)) {
    if (place == chosen.label) continue;
    if (!chosen.split || same_letters(file.columns()[place].name, "split")) chosen.split = place;
  }
  for (const ParquetColumn& column : file.columns()) {
    if (column.field == image || column.field == label.field) continue;
    if (chosen.unused.empty() || chosen.unused.back() != column.field) {
      chosen.unused.push_back(column.field);
    }
  }
  return chosen;
}

}  // namespace millrace::detail
