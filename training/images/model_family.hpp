#pragma once

// What the kinds of network do differently in an image app. The keys of their descriptions are part
// of the checkpoint format. Those of the input are the same for all: "mean", "deviation",
// "eval_size" and "eval_resize", and where they are not the usual, "interpolation", "crop_mode" and
// "views".

#include <string>
#include <vector>

#include <millrace/training/images/model_config.hpp>
#include <millrace/training/run.hpp>

namespace millrace::detail {

class ModelFamily {
 public:
  virtual ~ModelFamily() = default;

  /// The module that is its classifier.
  virtual std::string head() const = 0;
  /// The value of --model that is closest to this description.
  virtual std::string name_of(const Json& model) const = 0;

  // Training.

  /// Fills in the options that the `saved` model decides. That is null if it is of another family.
  /// Throws `InputError` for an option of another family.
  virtual void complete(TrainOptions& options, const Json& saved, bool small_images) const = 0;
  /// Without the keys of the input, and of the classes.
  virtual Json describe(const TrainOptions& options, bool small_images) const = 0;
  /// `options` give what a description leaves out, such as the dropout.
  virtual Model build(const Json& model, const TrainOptions& options = {}) const = 0;
  /// The model for a run, with its groups and whatever else it needs of training.
  virtual Objective objective(const Run& run) const {
    return {.model = build(json_of(run.model()), run.options())};
  }

  // Saved weights.

  /// Throws `InputError` if `config` describes a network that `build` does not make.
  virtual ModelConfig read_config(const ConfigFile& config, const FindFile& beside) const = 0;
  /// From those of torchvision, timm or Transformers. Names that it does not know stay.
  virtual Weights with_own_names(const Weights& weights) const = 0;
  /// Adds what the tensors tell to `model`, which has a recipe's input.
  virtual void describe_weights(const Weights& weights, Json& model) const = 0;
  virtual bool is_for_small_images(const Json& model) const = 0;
  /// For --init: fits the `weights` of `saved` to `model`. Adds the patterns of those that may be
  /// left out to `replaceable`, and returns lines for the report.
  virtual std::string adapt(const SavedModel& /*saved*/, const Json& /*model*/,
                            Weights& /*weights*/, std::vector<std::string>& /*replaceable*/) const {
    return "";
  }
  /// For `eval` and `predict`, once the input is settled.
  virtual void amend(SavedModel& saved, const TrainOptions& options) const = 0;
  /// Returns false if it has no form for a folder.
  virtual bool export_folder(const SavedModel& /*saved*/,
                             const std::filesystem::path& /*folder*/) const {
    return false;
  }
};

const ModelFamily& resnet_family();
const ModelFamily& vit_family();
const ModelFamily& airbench_family();

/// By a value of --model.
inline const ModelFamily& family_named(const std::string& name) {
  if (name == "airbench") return airbench_family();
  return name.starts_with("vit") ? vit_family() : resnet_family();
}
/// A ResNet's description has no "family".
inline const ModelFamily& family_of_model(const Json& model) {
  return family_named(model.value("family", ""));
}

/// Throws `InputError` for an option that only a ViT has.
void refuse_vit_options(const TrainOptions& options, const std::string& network = "a ResNet");

/// The keys of the input. Both sizes of evaluation must be set.
Json described_input(const ImageOptions& images);

/// How the model normalises its images.
ImageInput input_of(const Json& model, const TrainOptions& options);

/// The border that the crop cuts off keeps its share.
void set_eval_size(Json& model, std::int64_t size);

/// Null unless `weights` have such a tensor, with that many axes and some elements.
const Shape* shape_in(const Weights& weights, const std::string& name, int rank);

}  // namespace millrace::detail
