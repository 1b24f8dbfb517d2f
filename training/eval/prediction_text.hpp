#pragma once

#include <string>
#include <vector>

#include <millrace/training/inference.hpp>

namespace millrace::detail {

/// The JSON array of predictions, piece by piece.
class PredictionArray {
 public:
  std::string add(const std::vector<Prediction>& predictions);
  std::string end() const { return is_open_ ? "\n]\n" : "[\n]\n"; }

 private:
  bool is_open_ = false;
};

}  // namespace millrace::detail
