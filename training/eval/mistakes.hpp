#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <millrace/datasets/dataset.hpp>
#include <millrace/training/summary.hpp>

namespace millrace::detail {

/// Throws `InputError` unless this HTML file is new, or is an earlier page of mistakes. The result
/// is that of `claim_output`.
std::shared_ptr<void> check_mistakes_file(const std::string& file);

/// A classifier's confusion matrix and its worst samples, for `eval --mistakes`.
class Mistakes {
 public:
  void add(std::int64_t index, std::int32_t label, const std::vector<double>& probabilities);

  /// One HTML file, with the pictures in it.
  std::string page(const Results& results, const Dataset& samples) const;

 private:
  struct Wrong {
    /// That of the right class; the least is the worst.
    double probability = 0;
    std::int64_t index = 0;
    std::int32_t label = 0, predicted = 0;
    double confidence = 0;

    auto operator<=>(const Wrong&) const = default;
  };

  std::string matrix(const Results& results) const;
  std::string gallery(const Results& results, const Dataset& samples) const;

  /// By the label and the predicted class.
  std::map<std::pair<std::size_t, std::size_t>, std::int64_t> counts_;
  std::vector<Wrong> wrong_;
};

}  // namespace millrace::detail
