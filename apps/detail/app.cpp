#include <algorithm>
#include <cmath>
#include <format>

#include <millrace/apps/detail/app.hpp>
#include <millrace/apps/detail/saved_model.hpp>
#include <millrace/devices/error.hpp>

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
  return config.substr(first, config.find('\n', first) - first);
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

BadSamples bad_samples_for(const ImageSourceOptions& options, std::int64_t samples) {
  if (options.on_bad_sample == "fail") return BadSamples(0);
  const std::int64_t usual = std::min(std::max<std::int64_t>(100, samples / 100), samples / 2);
  return BadSamples(options.max_bad_samples.value_or(std::max<std::int64_t>(usual, 1)));
}

void run_graph(Graph& graph, const RunOptions& options, const std::string& cure) {
  try {
    graph.run(options);
  } catch (const std::exception& error) {
    const std::exception_ptr failure = std::current_exception();
    if (!is_caused_by<OutOfMemory>(failure) && !is_caused_by<std::bad_alloc>(failure)) throw;
    throw OutOfMemory(std::string(error.what()) + "; " + cure);
  }
}

std::int64_t validation_count(std::int64_t samples, double val_split) {
  if (val_split == 0) return 0;
  const auto size = static_cast<double>(samples);
  const double count = val_split < 1 ? std::max(std::round(val_split * size), 1.0) : val_split;
  if (count != std::floor(count) || count >= size) {
    throw InputError(
        std::format("--val-split {} does not fit {} samples; give a fraction, or a "
                    "whole number that leaves some to train on",
                    val_split, size));
  }
  return static_cast<std::int64_t>(count);
}

}  // namespace millrace::detail
