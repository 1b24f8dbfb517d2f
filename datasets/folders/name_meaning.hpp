#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail::layouts {

enum class SplitRole : std::uint8_t { none, train, val, test };

constexpr bool is_held_out(SplitRole role) {
  return role == SplitRole::val || role == SplitRole::test;
}

/// The words of a name, in small letters. `TrainingSet`, `trainingset` and `training_set2` all give
/// "training" and "set".
std::vector<std::string> name_words(std::string_view name);

/// What the words in the name of a folder, a table or a column say of it.
struct NameMeaning {
  explicit NameMeaning(std::string_view name);

  SplitRole role = SplitRole::none;
  /// The other words, joined: "seg" for `seg_train`.
  std::string rest;
  /// The role is only the start or the end of a word, as in `mnisttrain`, but also `contest`.
  bool is_fragment = false;
  /// It has only words that folders and tables of any data set have: `train_images`, `labels`.
  bool is_generic = true;
  /// One of its words is such as "images".
  bool says_images = false;
  /// Such as "mask" or "labels", which a class may be called too.
  bool may_annotate = false;
  /// Such as "annotations", which no class is called.
  bool annotates = false;
  /// Such as "unlabeled" or "pred".
  bool is_unlabelled = false;

  /// As `train`, `TestSet` and `val2017`, but not `bullet train` or `train_masks`.
  bool is_split() const { return role != SplitRole::none && is_generic && !may_annotate; }
  /// As `images` and `JPEGImages`.
  bool is_image_store() const { return says_images && is_generic && !may_annotate; }
};

/// As `samples`, `test`, `all_images` and `single_prediction`, which classes are seldom called.
bool names_loose_images(std::string_view name);

/// Whether folders only cut a set into portions, as `images_001` and `images_002` do.
bool are_portions(const std::vector<std::string>& folders);

/// Whether a file is named as a CSV or TSV file is, compressed or not.
bool has_table_name(std::string_view file);

/// Whether a file's name allows that it holds labels.
bool may_hold_labels(std::string_view file);

/// Without its extensions: "train" for `train.csv.gz`.
std::string_view table_stem(std::string_view file);

}  // namespace millrace::detail::layouts
