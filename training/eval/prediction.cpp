#include <algorithm>
#include <cmath>
#include <iterator>
#include <span>

#include <millrace/training/eval/prediction.hpp>
#include <millrace/training/eval/probabilities.hpp>

namespace millrace::detail {
namespace {

/// The indices of the largest, in order. Of equal ones, the first wins.
template <class Scores>
std::vector<int> likeliest(const Scores& scores, std::size_t most) {
  std::vector<int> best;
  for (int index = 0; index < std::ssize(scores); ++index) {
    const auto beats = [&](int other) { return scores[index] > scores[other]; };
    if (best.size() == most && !beats(best.back())) continue;
    best.insert(std::ranges::find_if(best, beats), index);
    if (best.size() > most) best.pop_back();
  }
  return best;
}

double sigmoid_of(double logit) {
  return 1 / (1 + std::exp(-logit));
}

void read_pixels(std::span<const float> logits, const Shape& shape, bool has_labels,
                 Prediction& into) {
  const auto width = static_cast<std::size_t>(shape[-1]);
  OutputValues& mask = into.mask.emplace();
  mask.shape = has_labels ? shape : Shape(shape.extents().first(shape.rank() - 1));
  into.probabilities.resize(width);
  for (std::size_t at = 0; at < logits.size(); at += width) {
    const auto pixel = logits.subspan(at, width);
    if (has_labels) {
      for (std::size_t i = 0; i < width; ++i) {
        mask.values.push_back(static_cast<float>(sigmoid_of(pixel[i])));
        if (pixel[i] > 0) ++into.probabilities[i];
      }
    } else {
      const auto best = std::ranges::max_element(pixel) - pixel.begin();
      mask.values.push_back(static_cast<float>(best));
      ++into.probabilities[best];
    }
  }
  const std::size_t pixels = logits.size() / width;
  for (double& share : into.probabilities) share /= static_cast<double>(pixels);
}

void read_classes(std::span<const float> logits, const Shape& shape, bool has_labels,
                  const std::vector<ImageClass>& classes, Prediction& into) {
  constexpr std::size_t shown = 5;
  // A plug-in's model may have more outputs than the data has classes.
  const auto class_at = [&](int index) {
    return index < std::ssize(classes) ? classes[index] : ImageClass{std::to_string(index)};
  };
  if (shape.rank() > 1 && shape.elements() > shape[-1]) {
    read_pixels(logits, shape, has_labels, into);
  } else if (has_labels) {
    std::ranges::transform(logits, std::back_inserter(into.probabilities), sigmoid_of);
    into.labels.emplace();
    for (const int index : likeliest(logits, logits.size())) {
      if (logits[index] > 0) into.labels->push_back(class_at(index).name);
    }
  } else {
    into.probabilities = softmax(logits);
  }
  for (const int index :
       into.mask ? likeliest(into.probabilities, shown) : likeliest(logits, shown)) {
    const auto [name, description] = class_at(index);
    into.top.push_back({index, name, description, into.probabilities[index]});
  }
  into.index = into.top[0].index;
  into.label = into.top[0].label;
}

}  // namespace

void read_outputs(const Step& step, std::size_t sample, const std::vector<ImageClass>& classes,
                  double shift, Prediction& into) {
  const auto of_sample = [&](std::span<const float> all, const Shape& shape) {
    return all.subspan(sample * shape.elements(), shape.elements());
  };
  for (const OutputValues& output : step.other_outputs) {
    const auto values = of_sample(output.values, output.shape);
    into.outputs.push_back({output.name, output.shape, {values.begin(), values.end()}});
  }
  const auto outputs = of_sample(step.outputs, step.output_shape);
  if (step.task == Task::labels || (!classes.empty() && step.task != Task::values)) {
    return read_classes(outputs, step.output_shape, step.task == Task::labels, classes, into);
  }
  into.value = outputs[0] + shift;
  for (std::size_t i = 0; outputs.size() > 1 && i < outputs.size(); ++i)
    into.values.push_back(outputs[i] + shift);
}

}  // namespace millrace::detail
