#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/eval/probabilities.hpp>

namespace millrace::detail {
namespace {

constexpr std::string_view sample_columns = "sample,file,target";

// A spreadsheet would run a cell that starts like a formula.
std::string cell(const std::string& text) {
  std::string quoted = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

// The first class follows in quotes. Tables of version 0.1.0 have no column "predicted".
bool starts_as_probabilities(std::string_view start) {
  const std::string_view columns = start.substr(0, start.find(",\""));
  return columns == sample_columns || columns == std::string(sample_columns) + ",predicted";
}

}  // namespace

std::vector<double> softmax(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  std::vector<double> probabilities;
  double sum = 0;
  for (const double logit : logits) sum += probabilities.emplace_back(std::exp(logit - largest));
  for (double& probability : probabilities) probability /= sum;
  return probabilities;
}

std::shared_ptr<void> check_probabilities_file(const std::string& file) {
  if (!file.ends_with(".csv"))
    throw InputError("--probabilities must name a file that ends in .csv");
  return claim_output(file, starts_as_probabilities, "an earlier table of probabilities",
                      "--probabilities");
}

void write_probabilities_header(std::ostream& out, const std::vector<std::string>& classes) {
  out << sample_columns << ",predicted";
  for (const std::string& name : classes) out << ',' << cell(name);
  out << '\n';
}

void write_probabilities_row(std::ostream& out, std::int64_t index, const Record& record,
                             const std::vector<double>& probabilities) {
  out << std::to_string(index) << ',' << cell(record.name) << ',' << std::to_string(record.label)
      << ',' << std::to_string(std::ranges::max_element(probabilities) - probabilities.begin());
  for (const double value : probabilities) {
    std::array<char, 32> text{','};
    const char* end = std::to_chars(&text[1], &text.back(), static_cast<float>(value)).ptr;
    out.write(text.data(), end - text.data());
  }
  out << '\n';
}

}  // namespace millrace::detail
