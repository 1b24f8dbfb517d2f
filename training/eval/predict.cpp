#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/shards/shard_images.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/training/detail/app_data.hpp>
#include <millrace/training/eval/kept_names.hpp>
#include <millrace/training/eval/prediction.hpp>
#include <millrace/training/eval/scoring.hpp>
#include <millrace/training/inference.hpp>
#include <millrace/training/options/settings.hpp>

namespace millrace {
namespace {

/// Many files' samples as one set, so that they share batches.
class JoinedInputs final : public Dataset {
 public:
  struct Part {
    const std::string* file = nullptr;
    /// Whether its samples are told apart by their names.
    bool has_names = false;
    DatasetPtr samples;
    std::int64_t first = 0;
  };

  void add(const std::string& file, bool has_names, DatasetPtr samples) {
    const std::int64_t first = std::exchange(size_, size_ + samples->size());
    parts_.push_back({&file, has_names, std::move(samples), first});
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

class Predictor {
 public:
  Predictor(const App& app, const std::string& from, const TrainOptions& options)
      : run_(app, options, detail::Purpose::predict, from) {
    // Whoever reads the results may take any time.
    if (!options.given.contains("timeout")) run_.running.timeout = {};
    detail::ready_for_use(run_);
    const detail::About& about = saved().about;
    detail::announce_target(about);
    if (app.output_shift) shift_ = app.output_shift(detail::described(about.model));
    classes_ = detail::classes_of(about.model);
    blank_ = {.target = detail::target_of(about.model), .warning = about.warning()};
    if (!blank_.warning.empty()) notice(blank_.warning);
  }

  /// Takes files off the front. Tables and files of digits are read whole, so it stops once those
  /// hold some megabytes. Folders and image files are only listed.
  std::shared_ptr<const JoinedInputs> open_some(std::span<const std::string>& files) const {
    constexpr std::int64_t most_bytes = 8 << 20;
    const auto inputs = std::make_shared<JoinedInputs>();
    for (std::int64_t held = 0; !files.empty() && held < most_bytes; files = files.subspan(1)) {
      const DatasetPtr samples =
          detail::open_inputs(*run_.app, run_.options, saved().about.model, files[0]);
      const bool is_folder = std::filesystem::is_directory(files[0]);
      const bool is_whole = run_.app->data.reads_inputs_whole;
      inputs->add(files[0], is_folder || (!is_whole && detail::names_shards(files[0])), samples);
      if (is_folder || !is_whole || samples->size() == 0) continue;
      held += samples->size() * std::ssize(samples->get(0).bytes);
    }
    return inputs;
  }

  void run(const std::shared_ptr<const JoinedInputs>& inputs, const OnPredictions& give) {
    constexpr std::size_t most_probabilities = 1 << 16;
    const auto named = std::make_shared<detail::KeptNames>(inputs);
    run_.bad_samples = detail::bad_samples_for(run_.options.source, inputs->size());
    std::int64_t index = 0;
    detail::run_saved_model(run_, saved(), {named}, true, run_.options, [&](const Step& step) {
      if (step.outputs.empty()) return;
      const std::size_t width = step.output_shape.elements();
      std::vector<Prediction> done;
      for (std::size_t sample = 0; sample < step.outputs.size() / width; ++sample, ++index) {
        std::string name = named->take(index).name;
        if (run_.bad_samples.has_skipped(0, index)) continue;
        Prediction& one = done.emplace_back(blank_);
        detail::read_outputs(step, sample, classes_, shift_, one);
        if (const JoinedInputs::Part& part = inputs->part_of(index);
            part.has_names && !name.empty()) {
          one.file = std::move(name);
        } else {
          one.file = detail::data_without_credentials(*part.file);
          one.item = index - part.first;
          one.items = part.samples->size();
        }
        if (std::ranges::any_of(std::span(step.outputs).subspan(sample * width, width),
                                [](float output) { return std::isnan(output); })) {
          throw Error(one.file + ": the model gave NaN" + detail::causes_of_nan);
        }
        if (done.size() * width >= most_probabilities) give(std::exchange(done, {}));
      }
      if (!done.empty()) give(std::move(done));
    });
  }

 private:
  const detail::SavedModel& saved() const { return run_.start.saved.value(); }

  Run::State run_;
  std::vector<ImageClass> classes_;
  double shift_ = 0;
  /// What all predictions share.
  Prediction blank_;
};

}  // namespace

void predict(const App& app, const std::string& from, const std::vector<std::string>& files,
             const TrainOptions& options, const OnPredictions& on_predictions) {
  if (files.empty()) throw InputError("predict needs at least one file");
  Predictor predictor(app, from, options);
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

std::vector<Prediction> predict(const App& app, const std::string& from,
                                const std::vector<std::string>& files,
                                const TrainOptions& options) {
  std::vector<Prediction> all;
  predict(app, from, files, options,
          [&](std::vector<Prediction> some) { std::ranges::move(some, std::back_inserter(all)); });
  return all;
}

}  // namespace millrace
