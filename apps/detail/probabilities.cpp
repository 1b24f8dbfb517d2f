#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <fstream>

#include <millrace/apps/detail/probabilities.hpp>
#include <millrace/devices/error.hpp>

namespace millrace::detail {
namespace {

constexpr std::string_view sample_columns = "sample,file,target";

// A spreadsheet would run a cell that starts like a formula.
std::string cell(const std::string& text) {
  std::string quoted = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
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

void check_probabilities_file(const std::string& file) {
  if (!file.ends_with(".csv"))
    throw InputError("--probabilities must name a file that ends in .csv");
  std::string header;
  if (std::getline(std::ifstream(file), header) && !header.starts_with(sample_columns)) {
    throw InputError(file + " holds something else; name another file with --probabilities");
  }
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
