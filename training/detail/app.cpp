#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/detail/app.hpp>
#include <millrace/training/detail/saved_model.hpp>
#include <millrace/training/detail/shortage.hpp>
#include <millrace/training/detail/tuning.hpp>

namespace millrace::detail {

Weights App::start_from(const SavedModel& saved, const Json& /*model*/, std::uint64_t /*seed*/,
                        std::string& /*report*/) const {
  return saved.state.weights;
}

Json App::describe_weights(const Weights& /*weights*/) const {
  throw InputError("these weights were not exported from the " + recipe("").app + " app");
}

void App::amend(SavedModel& /*saved*/, const UseOptions& /*options*/) const {}

const App& find_app(const std::string& name) {
  if (name == "cifar") return cifar_app();
  if (name == "gpt2") return gpt2_app();
  if (name == "imagenet") return imagenet_app();
  if (name == "mnist") return mnist_app();
  if (name == "regression") return regression_app();
  throw InputError("there is no app '" + name +
                   "'; the apps are regression, mnist, cifar, imagenet and gpt2");
}

void refuse_option(bool is_given, const std::string& flag, const TrainOptions& options) {
  if (is_given) throw InputError(flag + " does not apply to the " + options.app + " app");
}

bool is_left_to_recipe(const TrainOptions& options, const std::string& key) {
  return !options.given.contains(key) &&
         value_in(to_toml(options), key) ==
             value_in(to_toml(recipe(options.app, options.recipe)), key);
}

std::string value_in(const std::string& config, const std::string& key) {
  const std::string start = "\n" + key + " = ";
  const std::size_t at = config.find(start);
  if (at == std::string::npos) return "";
  const std::size_t first = at + start.size();
  // Older runs stored bytes that are not UTF-8 as they were.
  std::string value;
  for (const char letter : escape_bytes(config.substr(first, config.find('\n', first) - first))) {
    value += letter == '\0' ? "\\u0000" : std::string(1, letter);
  }
  return value;
}

std::vector<ImageClass> classes_of(const Json& model) {
  std::vector<ImageClass> classes;
  for (const Json& one : model.value("class_names", Json::array())) {
    classes.push_back({one.at(0), one.at(1)});
  }
  const std::size_t count = model.value("classes", 0);
  while (classes.size() < count) classes.push_back({std::to_string(classes.size())});
  return classes;
}

std::int64_t most_bad_samples(const ImageSourceOptions& options, std::int64_t samples) {
  if (options.on_bad_sample == "fail") return 0;
  const std::int64_t usual = std::min(std::max<std::int64_t>(100, samples / 100), samples / 2);
  return options.max_bad_samples.value_or(std::max<std::int64_t>(usual, 1));
}

BadSamples bad_samples_for(const ImageSourceOptions& options, std::int64_t samples) {
  return BadSamples(most_bad_samples(options, samples));
}

void run_graph(Graph& graph, const RunOptions& options, const std::string& cure) {
  fit_allocator(graph.check(options));
  try {
    graph.run(options);
  } catch (const std::exception&) {
    const std::exception_ptr failure = std::current_exception();
    if (lacks_thread(failure)) throw SystemError(explained(failure));
    if (!is_caused_by<OutOfMemory>(failure) && !is_caused_by<std::bad_alloc>(failure)) throw;
    const std::string cause = explained(failure);
    // These allocate for the model or for one sample, whatever the batch is.
    const bool is_of_batch =
        std::ranges::none_of(std::array{"read", "decode", "checkpoint"},
                             [&](const char* stage) { return cause.starts_with(stage); });
    throw OutOfMemory(is_of_batch ? cause + "; " + cure : cause);
  }
}

std::int64_t validation_count(std::int64_t samples, double val_split) {
  if (val_split == 0) return 0;
  const auto size = static_cast<double>(samples);
  const double count = val_split < 1 ? std::max(std::round(val_split * size), 1.0) : val_split;
  if (count != std::floor(count) || count >= size) {
    throw InputError(
        fmt::format("--val-split {} does not fit {} samples; give a fraction, or a "
                    "whole number that leaves some to train on",
                    val_split, size));
  }
  return static_cast<std::int64_t>(count);
}

}  // namespace millrace::detail
