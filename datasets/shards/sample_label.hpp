#pragma once

// Which field of a WebDataset sample is its label, and which its split.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/folders/name_meaning.hpp>

namespace millrace::detail {

/// As the label column: no field or column is read, so only an archive's folders can give classes.
constexpr std::string_view labels_by_folders = "folders";

/// A member that may hold a label.
struct SampleField {
  /// In small letters, such as "cls" or "meta.json".
  std::string name;
  std::string content;
};

struct SampleLabel {
  /// The lower, the surer. `other` is a guess, such as `category`.
  enum class Rank : std::uint8_t { cls, label, other, none };

  Rank rank = Rank::none;
  /// Such as ".cls" or "'label' in .json".
  std::string source;
  /// A class's number or name; empty if the field says that there is none.
  std::string text;
  /// Why it cannot be used, and what to do.
  std::string problem;
};

/// Whether a key or column is called `label` or `cls`, which leaves no doubt.
bool is_plain_label(std::string_view name);

/// `column` is the user's choice of a field or a JSON key, or empty.
bool may_hold_label(std::string_view field, std::string_view column);
SampleLabel find_label(const std::vector<SampleField>& fields, std::string_view column);

/// By the key `split` in JSON.
layouts::SplitRole find_split(const std::vector<SampleField>& fields);

/// What follows the last dot.
std::string_view kind_of_field(std::string_view field);

}  // namespace millrace::detail
