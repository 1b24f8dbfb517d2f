#include <algorithm>
#include <span>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/training/detail/kept_names.hpp>
#include <millrace/training/detail/option_checks.hpp>
#include <millrace/training/detail/probabilities.hpp>
#include <millrace/training/detail/scoring.hpp>
#include <millrace/training/detail/settings.hpp>
#include <millrace/training/inference.hpp>

namespace millrace {
namespace {

/// Many files' samples as one set, so that they share batches.
class JoinedInputs final : public Dataset {
 public:
  struct Part {
    const std::string* file = nullptr;
    bool is_folder = false;
    DatasetPtr samples;
    std::int64_t first = 0;
  };

  void add(const std::string& file, bool is_folder, DatasetPtr samples) {
    const std::int64_t first = std::exchange(size_, size_ + samples->size());
    parts_.push_back({&file, is_folder, std::move(samples), first});
  }

  const Part& part_of(std::int64_t index) const {
    return *std::prev(std::ranges::upper_bound(parts_, index, {}, &Part::first));
  }

  std::int64_t size() const override { return size_; }

  Record get(std::int64_t index) const override {
    const Part& part = part_of(index);
    return part.samples->get(index - part.first);
  }

 private:
  std::vector<Part> parts_;
  std::int64_t size_ = 0;
};

/// The five largest, in order. Of equal ones, the first wins.
std::vector<int> likeliest_classes(std::span<const float> logits) {
  constexpr std::size_t most = 5;
  std::vector<int> best;
  for (int index = 0; index < std::ssize(logits); ++index) {
    const auto beats = [&](int other) { return logits[index] > logits[other]; };
    if (best.size() == most && !beats(best.back())) continue;
    best.insert(std::ranges::find_if(best, beats), index);
    if (best.size() > most) best.pop_back();
  }
  return best;
}

class Predictor {
 public:
  explicit Predictor(const UseOptions& options)
      : app_(&detail::find_app(options.app)),
        options_(&options),
        devices_(detail::open_devices_for(options)),
        saved_(detail::load_saved_model(options.from, options.app)),
        shift_(app_->output_shift(saved_.about.model)) {
    detail::ready_for_use(*app_, options, saved_);
    detail::announce_target(saved_.about);
    classes_ = detail::classes_of(saved_.about.model);
    blank_ = {.target = saved_.about.model.value("target", ""), .warning = saved_.about.warning()};
    if (!blank_.warning.empty()) notice(blank_.warning);
  }

  /// Takes files off the front. Tables and files of digits are read whole, so it stops once those
  /// hold some megabytes. Folders and photos are only listed.
  std::shared_ptr<const JoinedInputs> open_some(std::span<const std::string>& files) const {
    constexpr std::int64_t most_bytes = 8 << 20;
    const auto inputs = std::make_shared<JoinedInputs>();
    for (std::int64_t held = 0; !files.empty() && held < most_bytes; files = files.subspan(1)) {
      const DatasetPtr samples = app_->load_inputs(*options_, saved_.about.model, files[0]);
      const bool is_folder = std::filesystem::is_directory(files[0]);
      inputs->add(files[0], is_folder, samples);
      if (is_folder || app_->is_for_photos() || samples->size() == 0) continue;
      held += samples->size() * std::ssize(samples->get(0).bytes);
    }
    return inputs;
  }

  void run(const std::shared_ptr<const JoinedInputs>& inputs, const OnPredictions& give) const {
    constexpr std::size_t most_probabilities = 1 << 16;
    const auto named = std::make_shared<detail::KeptNames>(inputs);
    const BadSamples bad = detail::bad_samples_for(options_->source, inputs->size());
    const std::int64_t batch_size =
        options_->batch_size.value_or(app_->inference_batch_size(devices_));
    std::int64_t index = 0;
    detail::run_saved_model(saved_, {named}, true, *options_, devices_, bad, [&](const Step& step) {
      if (step.outputs.empty()) return;
      const std::size_t width = step.outputs.size() / std::min(batch_size, inputs->size() - index);
      std::vector<Prediction> done;
      for (std::size_t at = 0; at < step.outputs.size(); at += width, ++index) {
        std::string name = named->take(index).name;
        if (bad.has_skipped(0, index)) continue;
        Prediction& one = done.emplace_back(from(std::span(step.outputs).subspan(at, width)));
        if (const JoinedInputs::Part& part = inputs->part_of(index); part.is_folder) {
          one.file = std::move(name);
        } else {
          one.file = *part.file;
          one.item = index - part.first;
          one.items = part.samples->size();
        }
        if (done.size() * width >= most_probabilities) give(std::exchange(done, {}));
      }
      if (!done.empty()) give(std::move(done));
    });
  }

 private:
  Prediction from(std::span<const float> outputs) const {
    Prediction one = blank_;
    if (!app_->has_classes()) {
      one.value = outputs[0] + shift_;
      return one;
    }
    one.probabilities = detail::softmax(outputs);
    for (const int index : likeliest_classes(outputs)) {
      // A plug-in's model may have more outputs than the data has classes.
      const auto [name, description] =
          index < std::ssize(classes_) ? classes_[index] : ImageClass{std::to_string(index)};
      one.top.push_back({index, name, description, one.probabilities[index]});
    }
    one.index = one.top[0].index;
    one.label = one.top[0].label;
    return one;
  }

  const detail::App* app_;
  const UseOptions* options_;
  Devices devices_;
  detail::SavedModel saved_;
  std::vector<ImageClass> classes_;
  double shift_;
  /// What all predictions share.
  Prediction blank_;
};

}  // namespace

void predict(const UseOptions& options, const std::vector<std::string>& files,
             const OnPredictions& on_predictions) {
  detail::find_app(options.app);
  detail::check_options(options);
  if (files.empty()) throw InputError("predict needs at least one file");
  const Predictor predictor(options);
  // The graph would report the caller's own error as that of a stage.
  std::exception_ptr callers_error;
  const OnPredictions give = [&](std::vector<Prediction> predictions) {
    try {
      on_predictions(std::move(predictions));
    } catch (...) {
      callers_error = std::current_exception();
      throw;
    }
  };
  try {
    for (std::span left(files); !left.empty();) predictor.run(predictor.open_some(left), give);
  } catch (...) {
    std::rethrow_exception(callers_error ? callers_error : std::current_exception());
  }
}

std::vector<Prediction> predict(const UseOptions& options, const std::vector<std::string>& files) {
  std::vector<Prediction> all;
  predict(options, files,
          [&](std::vector<Prediction> some) { std::ranges::move(some, std::back_inserter(all)); });
  return all;
}

}  // namespace millrace
