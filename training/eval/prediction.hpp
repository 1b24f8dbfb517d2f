#pragma once

#include <cstddef>
#include <vector>

#include <millrace/training/inference.hpp>

namespace millrace::detail {

/// Fills in what one sample of a batch of predictions means. With no `classes`, and unless they are
/// labels, the first outputs are values, to which `shift` is added.
void read_outputs(const Step& step, std::size_t sample, const std::vector<ImageClass>& classes,
                  double shift, Prediction& into);

}  // namespace millrace::detail
