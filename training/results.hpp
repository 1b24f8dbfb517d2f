#pragma once

#include <string>
#include <vector>

#include <millrace/models/scores.hpp>

namespace millrace {

/// Scores, and what they are of.
struct Results : Scores {
  /// "test", "val", "train" or "all". A set that picked the best epoch is "val".
  std::string split;
  /// The names of `per_class`.
  std::vector<std::string> classes;
  /// Of a regression.
  std::string target;
  /// If not empty: why the scores are not what the user may take them for.
  std::string warning;
};

}  // namespace millrace
