#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <millrace/models/parameters.hpp>

namespace millrace {

struct WeightImport {
  /// A value for each of the model's tensors, and no other.
  Weights weights;
  /// In the model's order. Those left out keep their initial values.
  std::vector<std::string> loaded, left_out;
  /// The file's replaceable tensors that the model has no name for.
  std::vector<std::string> unused;
  /// For each tensor left out, such as "[1000, 512] in the file, [10, 512] in the model".
  std::map<std::string, std::string> reasons;

  /// One or two lines, with no final line break: what was loaded, what was not, and why.
  std::string report() const;
};

/// Fits weights from elsewhere to a model, without the "module." and "_orig_mod." that PyTorch's
/// wrappers put before names. A tensor that `replaceable` picks (see `name_matches`) may be missing
/// or of another shape, and then starts as in a run with `seed`. Any other misfit, and any other
/// tensor that the model has no name for, give an `InputError` that names it.
WeightImport import_weights(const Parameters& parameters, Weights given, std::uint64_t seed,
                            const std::vector<std::string>& replaceable);

}  // namespace millrace
