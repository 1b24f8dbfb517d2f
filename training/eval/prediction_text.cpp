// Predictions as JSON and as text. There may be millions, so no JSON tree is built.

#include <array>
#include <charconv>
#include <cmath>
#include <iterator>
#include <span>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/training/eval/prediction_text.hpp>

namespace millrace {
namespace {

void append_json(std::string& json, std::string_view before, const std::string& text) {
  json.append(before).append(for_terminal(detail::quoted_string(text)));
}

/// The shortest that reads back exactly, and never as a whole number.
void append_json(std::string& json, std::string_view before, double number) {
  json += before;
  if (!std::isfinite(number)) {
    json += "null";
    return;
  }
  std::array<char, 32> digits{};
  const std::string_view text(digits.data(),
                              std::to_chars(digits.data(), &digits.back(), number).ptr);
  json += text;
  if (text.find_first_of(".e") == std::string_view::npos) json += ".0";
}

void append_classes(std::string& json, const Prediction& one) {
  append_json(json, R"(,"index":)" + std::to_string(one.index) + R"(,"label":)", one.label);
  json += R"(,"top5":[)";
  for (const Prediction::Guess& guess : one.top) {
    json += &guess == one.top.data() ? R"({"index":)" : R"(,{"index":)";
    append_json(json, std::to_string(guess.index) + R"(,"label":)", guess.label);
    append_json(json, R"(,"probability":)", guess.probability);
    if (!guess.description.empty()) append_json(json, R"(,"description":)", guess.description);
    json += '}';
  }
  std::string_view before = R"(],"probabilities":[)";
  for (const double probability : one.probabilities) {
    append_json(json, std::exchange(before, ","), probability);
  }
  json += ']';
}

void append_tensor(std::string& json, const OutputValues& tensor) {
  // fmt writes the shortest that reads back as the same f32, and a class as a whole number.
  fmt::format_to(std::back_inserter(json), R"({{"shape":[{}],"values":[)",
                 fmt::join(tensor.shape.extents(), ","));
  for (const float& value : tensor.values) {
    if (&value != tensor.values.data()) json += ',';
    json += std::isfinite(value) ? fmt::to_string(value) : "null";
  }
  json += "]}";
}

/// The members that only some models have.
void append_extras(std::string& json, const Prediction& one) {
  if (one.labels) {
    json += R"(,"labels":[)";
    for (const std::string& label : *one.labels)
      append_json(json, &label == one.labels->data() ? "" : ",", label);
    json += ']';
  }
  if (one.mask) append_tensor(json += R"(,"mask":)", *one.mask);
  for (const OutputValues& output : one.outputs) {
    append_json(json, &output == one.outputs.data() ? R"(,"outputs":{)" : ",", output.name);
    append_tensor(json += ':', output);
  }
  if (!one.outputs.empty()) json += '}';
}

std::string extras_text(const Prediction& one) {
  constexpr std::size_t most_values = 16;
  std::string text;
  if (one.mask) text += " of its pixels";
  if (one.labels && one.labels->size() > one.top.size()) {
    text += printable(fmt::format(", and also {}",
                                  fmt::join(std::span(*one.labels).subspan(one.top.size()), ", ")));
  }
  for (const OutputValues& output : one.outputs) {
    text += "; " + printable(output.name) +
            (output.values.size() > most_values
                 ? " " + to_string(output.shape) + " (see --json)"
                 : fmt::format(" {:.7g}", fmt::join(output.values, " ")));
  }
  return text;
}

}  // namespace

std::string detail::PredictionArray::add(const std::vector<Prediction>& predictions) {
  std::string json;
  for (const Prediction& one : predictions) {
    json += std::exchange(is_open_, true) ? ",\n  " : "[\n  ";
    append_json(json, R"({"file":)", one.file);
    json += R"(,"item":)" + std::to_string(one.item);
    if (one.probabilities.empty()) {
      append_json(json, R"(,"value":)", one.value);
      for (const double& value : one.values) {
        append_json(json, &value == one.values.data() ? R"(,"values":[)" : ",", value);
      }
      append_json(json, one.values.empty() ? R"(,"target":)" : R"(],"target":)", one.target);
    } else {
      append_classes(json, one);
    }
    append_extras(json, one);
    if (!one.warning.empty()) append_json(json, R"(,"warning":)", one.warning);
    json += '}';
  }
  return json;
}

std::string to_json(const std::vector<Prediction>& predictions) {
  detail::PredictionArray array;
  const std::string items = array.add(predictions);
  return items + array.end();
}

std::string to_text(const std::vector<Prediction>& predictions) {
  std::string text;
  for (const Prediction& one : predictions) {
    text += printable(one.file);
    if (one.items > 1) text += '[' + std::to_string(one.item) + ']';
    // A timestamp needs more digits than a measurement.
    text += one.top.empty()
                ? fmt::format(": {:.{}g}", one.value, std::abs(one.value) < 1e7 ? 7 : 13)
                : ":";
    for (std::size_t i = 1; i < one.values.size(); ++i)
      text += fmt::format(" {:.7g}", one.values[i]);
    for (const Prediction::Guess& guess : one.top) {
      // A description lists synonyms; the first will do.
      const std::string words = guess.description.substr(0, guess.description.find(','));
      text += fmt::format("{} {} ({:.1f}%)", &guess == one.top.data() ? "" : ",",
                          printable(words.empty() ? guess.label : words), 100 * guess.probability);
    }
    text += extras_text(one) + '\n';
  }
  return text;
}

}  // namespace millrace
