#pragma once

#include <memory>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

std::vector<double> softmax(std::span<const float> logits);

/// Throws `InputError` unless this CSV file is new, or is an earlier one of probabilities. The
/// result is that of `claim_output`.
std::shared_ptr<void> check_probabilities_file(const std::string& file);

void write_probabilities_header(std::ostream& out, const std::vector<std::string>& classes);
void write_probabilities_row(std::ostream& out, std::int64_t index, const Record& record,
                             const std::vector<double>& probabilities);

}  // namespace millrace::detail
