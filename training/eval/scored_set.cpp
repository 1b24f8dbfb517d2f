#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/folders/manifest.hpp>
#include <millrace/training/detail/announcements.hpp>
#include <millrace/training/detail/app_data.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/eval/scored_set.hpp>
#include <millrace/training/options/checks.hpp>

namespace millrace::detail {
namespace {

class SetChooser {
 public:
  SetChooser(const App& app, TrainOptions options, std::string split, const About& about,
             const Json& model)
      : app_(&app),
        options_(std::move(options)),
        split_(std::move(split)),
        about_(&about),
        model_(&model) {
    std::error_code missing;
    is_own_ = options_.data.empty() || absolute_name(options_.data) == about.data ||
              std::filesystem::equivalent(options_.data, about.data, missing);
    if (is_own_) about.read_as_the_run_did(app, options_);
    if (is_own_) val_data_ = about.reading_options.value("val-data", "");
  }

  ScoredSet choose() const {
    if (split_ == "all") return all();
    if (split_ == "train") {
      if (draws_split()) return drawn(&DatasetSplit::kept, "train");
      return {training(load(Part::train)).train, "train"};
    }
    if (split_ == "val") return val();
    if (split_ == "test") return test();
    // A text that is named is scored whole.
    if (is_text() && !options_.data.empty()) return all();
    const bool prefers_val =
        app_->data.validates_on_test && options_.reading == ReadingRules::version_1;
    Data data = load(prefers_val || is_text() ? Part::val : Part::test);
    if (data.test && was_left_out(data.test)) {
      data = load(Part::val);
      data.test = nullptr;
    }
    if (!is_text() && (data.test || data.val)) {
      return given(data, data.val && (prefers_val || !data.test));
    }
    if (options_.data.empty() && (about_->val_split > 0 || !val_data_.empty() || data.val))
      return val();
    return all();
  }

  std::vector<LeftOut> left_out() const {
    return opened_.empty() ? std::vector<LeftOut>{} : opened_.begin()->second.left_out;
  }

 private:
  std::string source() const { return options_.data.empty() ? about_->data : options_.data; }
  bool is_text() const { return app_->data.hold_out == HoldOut::end_of_text; }
  bool draws_split() const { return about_->val_split > 0 && !is_text(); }

  /// As a run does with a test set that copies its training samples.
  bool was_left_out(const DatasetPtr& test) const {
    return is_own_ && about_->test_check.empty() && is_mostly_trained(about_->trained, *test) &&
           spot_check(test) != about_->val_check;
  }

  Data open(Part part, const std::string& manifest = "") const {
    TrainOptions reading = options_;
    if (!val_data_.empty()) reading.source.val_labels.clear();  // they are those of --val-data
    reading.source.manifest = manifest;
    return open_part(*app_, reading, *model_, about_->data, part);
  }

  /// Each part is opened once.
  const Data& load(Part part) const {
    const auto found = opened_.find(part);
    return found != opened_.end() ? found->second : (opened_[part] = open(part));
  }

  Data training(Data data) const {
    if (!data.train) throw InputError(source() + " has no training samples");
    extend_training(options_, data);
    return data;
  }

  ScoredSet all() const {
    const bool is_undivided = !is_text() && !opened_.empty() && opened_.begin()->second.train;
    const Data data = training(is_undivided ? opened_.begin()->second : load(Part::all));
    if (split_.empty() && options_.data.empty()) {
      notice(fmt::format("Nothing was held out, so these are scores on the training {}.",
                         is_text() ? "text" : "data"));
    } else if (split_.empty() && (is_own_ || is_training_data(data))) {
      notice("These are scores on the data that the model was trained on.");
    }
    return {data.train, "all"};
  }

  bool is_training_data(const Data& data) const {
    return !data.fingerprint.empty() && data.fingerprint == about_->fingerprint;
  }

  /// A split can be drawn again only from the very data that the run drew it from.
  void expect_unchanged(const Data& data) const {
    if (is_training_data(data)) return;
    throw InputError(fmt::format(
        "{} {}, so the run's validation samples cannot be told from those that it trained on; "
        "name data that it has not seen with --data, or score everything with --split all",
        source(),
        is_own_ ? "has changed since the model was trained"
                : "is not what the model was trained on"));
  }

  /// A part of the run's own split, in which a file that is gone keeps its place.
  ScoredSet drawn(DatasetPtr DatasetSplit::* part, std::string split) const {
    if (!about_->manifest.empty()) opened_[Part::train] = open(Part::train, about_->manifest);
    const Data data = training(load(Part::train));
    expect_unchanged(data);
    const DatasetSplit parts =
        split_for_validation(*app_, data.train, about_->val_split, about_->seed, about_->reading);
    return {parts.*part, std::move(split),
            data.listing ? data.listing->changes.gone_paths() : Words{}};
  }

  ScoredSet val() const {
    if (!val_data_.empty()) return separate_val();
    if (is_text()) return held_out_text();
    if (draws_split() && is_own_) return drawn(&DatasetSplit::held_out, "val");
    if (draws_split() && load(Part::train).train && is_training_data(training(load(Part::train))))
      return drawn(&DatasetSplit::held_out, "val");
    const Data& data = load(Part::val);
    if (data.val || (data.test && app_->data.validates_on_test))
      return given(data, data.val != nullptr);
    if (is_own_ || !data.train || is_training_data(data)) {
      throw InputError("this model was trained with no validation set; see --val-split");
    }
    if (draws_split() && (!model_->contains("classes") || about_->trained.digests.empty()))
      expect_unchanged(data);
    return unseen(data.train, "val");
  }

  ScoredSet separate_val() const {
    const DatasetPtr samples = open_val_data(*app_, options_, *model_, val_data_).val;
    const DatasetPtr as_trained = options_.language.context
                                      ? open_val_data(*app_, options_, about_->model, val_data_).val
                                      : samples;
    if (about_->val_check.empty() || spot_check(as_trained) == about_->val_check)
      return {samples, "val"};
    throw InputError(
        val_data_ +
        " has changed since the model validated on it; name it with --data to score it as it is");
  }

  ScoredSet held_out_text() const {
    const Data& data = load(Part::val);
    if (!data.val)
      throw InputError("this model was trained with no held-out text; see --val-split");
    if (!about_->fingerprint.empty()) {
      // The fingerprint is of windows, so it is taken at the context of training.
      expect_unchanged(
          training(options_.language.context
                       ? open_part(*app_, options_, about_->model, about_->data, Part::val)
                       : data));
    }
    return {extended(options_, data.val), "val"};
  }

  ScoredSet test() const {
    const std::string lack = fmt::format(
        "{} has no test set; name data that the model has not seen with --data",
        options_.data.empty() ? "this " + about_->app + " model's data" : options_.data);
    if (is_text()) {
      if (is_own_) throw InputError(lack);
      if (!about_->fingerprint.empty() && holds_training_text()) throw InputError(lack);
      return unseen(load(Part::all).train, "test");
    }
    const Data& data = load(Part::test);
    if (data.test) return given(data, false);
    // A validation folder is the test set of a run that validated on something else.
    if (data.val && (draws_split() || !val_data_.empty() || !is_own_)) return given(data, true);
    if (data.val && options_.reading == ReadingRules::version_1) {
      // Those rules give a test folder as `val`, where it is asked for.
      const bool has_validated = spot_check(data.val) == spot_check(load(Part::val).val);
      return unseen(data.val, has_validated ? "val" : "test");
    }
    if (data.val)
      throw InputError(lack + ", or pass --split val for the set that picked its best epoch");
    if (!data.train || is_own_ || is_training_data(data)) throw InputError(lack);
    return unseen(data.train, "test");
  }

  bool holds_training_text() const {
    try {
      return is_training_data(open_part(*app_, options_, about_->model, about_->data, Part::train));
    } catch (const InputError&) {
      return false;  // it is too short to be split as the run's was
    }
  }

  /// A part that came with the data. Its name follows from what the run did with it.
  ScoredSet given(const Data& data, bool takes_val) const {
    std::string split = takes_val ? "val" : "test";
    if (is_own_ && about_->val_check.empty() && app_->data.validates_on_test &&
        !about_->recipe.empty()) {
      const bool has_validated = !draws_split() && val_data_.empty() && (takes_val || !data.val);
      split = has_validated ? "val" : "test";
    }
    return unseen(takes_val ? data.val : data.test, split);
  }

  /// Unless the run knows these samples as one of its own sets, they must be new to the model.
  ScoredSet unseen(const DatasetPtr& part, std::string split) const {
    const DatasetPtr samples = extended(options_, part);
    const bool has_checks = !about_->val_check.empty() || !about_->test_check.empty();
    const std::string check = has_checks ? spot_check(samples) : "";
    if (has_checks && check == about_->test_check) return {samples, "test"};
    if (has_checks && check == about_->val_check) {
      split = "val";
    } else {
      // Equal rows, and equal lines of a text, also occur by chance.
      refuse_trained(
          about_->trained, *samples, fmt::format("the {} set of {}", split, source()),
          "name data that the model has not seen with --data, or another part with --split",
          model_->contains("classes") ? 0.02 : 0.3);
    }
    if (split == "val" && split_ == "test") {
      notice("This set picked the model's best epoch, so its scores are reported as val.");
    }
    return {samples, split};
  }

  const App* app_;
  TrainOptions options_;
  std::string split_;
  const About* about_;
  const Json* model_;
  bool is_own_ = false;
  std::string val_data_;
  mutable std::map<Part, Data> opened_;
};

}  // namespace

ScoredSet load_scored_set(const App& app, const TrainOptions& options, const std::string& split,
                          const About& about, const Json& model) {
  if (options.data.empty() && about.data.empty() && !about.recipe.empty()) {
    throw InputError("exported weights do not name their data; name the data to score with --data");
  }
  const SetChooser chooser(app, options, split, about, model);
  ScoredSet set = chooser.choose();
  announce_data({.left_out = chooser.left_out()});
  return set;
}

}  // namespace millrace::detail
