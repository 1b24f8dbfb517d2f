#pragma once

// Which field of a WebDataset sample is its label.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

/// A member that may hold a label.
struct SampleField {
  /// In small letters, such as "cls" or "meta.json".
  std::string name;
  std::string content;
};

struct SampleLabel {
  /// The lower, the surer. Fields such as `.id` are often no classes.
  enum class Rank : std::uint8_t { cls, label, other, doubtful, none };

  Rank rank = Rank::none;
  /// Such as ".cls" or "'label' in .json".
  std::string source;
  /// A class's number or name; empty if the field says that there is none.
  std::string text;
  /// Why it cannot be used, and what to do.
  std::string problem;
};

/// `column` is the user's choice of a field or a JSON key, or empty.
bool may_hold_label(std::string_view field, std::string_view column);
SampleLabel find_label(const std::vector<SampleField>& fields, std::string_view column);

/// What follows the last dot.
std::string_view kind_of_field(std::string_view field);

}  // namespace millrace::detail
