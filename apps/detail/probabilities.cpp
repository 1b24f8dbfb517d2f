#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>

#include <millrace/apps/detail/probabilities.hpp>
#include <millrace/apps/detail/scoring.hpp>
#include <millrace/stages/run_folder.hpp>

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

void write_probabilities(const SavedModel& saved, const DatasetPtr& samples,
                         const UseOptions& options, const Devices& devices,
                         const BadSamples& bad_samples) {
  const std::vector<ImageClass> classes = classes_of(saved.about.model);
  write_file(options.probabilities, [&](std::ostream& out) {
    out << sample_columns;
    for (const ImageClass& one : classes) out << ',' << cell(one.name);
    out << '\n';
    std::int64_t index = 0;
    run_saved_model(saved, {samples}, true, options, devices, bad_samples, [&](const Step& step) {
      for (std::size_t at = 0; at < step.outputs.size(); at += classes.size(), ++index) {
        if (bad_samples.has_skipped(0, index)) continue;
        const Record record = samples->get(index);
        out << std::to_string(index) << ',' << cell(record.name) << ','
            << std::to_string(record.label);
        for (const double value : softmax(std::span(step.outputs).subspan(at, classes.size()))) {
          std::array<char, 32> text{','};
          const char* end = std::to_chars(&text[1], &text.back(), static_cast<float>(value)).ptr;
          out.write(text.data(), end - text.data());
        }
        out << '\n';
      }
    });
  });
}

}  // namespace millrace::detail
