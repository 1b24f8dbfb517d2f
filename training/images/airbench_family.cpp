// The description of airbench's network has "family" and "width".

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/airbench.hpp>
#include <millrace/models/whitening.hpp>
#include <millrace/training/image_models.hpp>
#include <millrace/training/images/model_family.hpp>

namespace millrace::detail {
namespace {

constexpr const char* airbench_name = "airbench";

void check_airbench_options(const TrainOptions& options) {
  refuse_vit_options(options, "airbench's network");
  if (options.images.stem_pool) throw InputError("--stem-pool is for a ResNet, not for airbench");
  for (const auto side : {options.images.image_size, options.images.eval_size}) {
    if (!side || (*side >= least_airbench_side && *side <= most_airbench_side)) continue;
    throw InputError(
        fmt::format("airbench takes an --image-size and --eval-size of {} to {}, not {}",
                    least_airbench_side, most_airbench_side, *side));
  }
}

bool uses_own_optimizers(const TrainOptions& options) {
  return options.recipe == airbench_name && options.optimizer == "muon";
}

/// It reads the images only if the run starts from new weights. They are evenly spaced, since a
/// folder lists one class after the other.
Initializer whitening_for(const Run& run) {
  if (run.datasets().empty()) return {};
  return [images = run.datasets()[0], bad = run.bad_samples(), input = image_input(run),
          fit = evaluation_transforms(run.model())](std::span<float> values, Random& random) {
    Whitening whitening(input);
    const std::int64_t count = std::min<std::int64_t>(images->size(), 5000);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t index = i * images->size() / count;
      Image image;
      try {
        image = decode_image(images->get(index), fit, random);
      } catch (const InputError& error) {
        image = decode_image(bad.replace(0, index, error), fit, random);
      }
      whitening.add(image.pixels, image.height, image.width);
      Heartbeat::beat();
    }
    whitening.write_filters(values);
  };
}

AirbenchOptions airbench_options(const Json& model, const TrainOptions& options) {
  return {.classes = model.at("classes"),
          .width = model.at("width"),
          .dropout = static_cast<float>(options.dropout),
          .input = input_of(model, options)};
}

class AirbenchFamily final : public ModelFamily {
 public:
  std::string head() const override { return "fc"; }
  std::string name_of(const Json& /*model*/) const override { return airbench_name; }

  void complete(TrainOptions& options, const Json& saved, bool small_images) const override {
    if (!small_images || options.recipe == finetune_recipe_name) {
      throw InputError(
          "airbench's network is trained by `train cifar --recipe airbench`, also from --init");
    }
    check_airbench_options(options);
    const AdamW usual;
    if (uses_own_optimizers(options) &&
        (options.adamw_lr || options.beta1 != usual.beta1 ||
         options.beta2.value_or(usual.beta2) != usual.beta2 ||
         options.epsilon.value_or(usual.epsilon) != usual.epsilon)) {
      throw InputError(
          "airbench's biases and head take SGD, so leave out --adamw-lr, the betas and --epsilon");
    }
    if (saved.is_null()) return;
    options.model = airbench_name;
    if (!options.width) options.width = saved.at("width");
  }

  Json describe(const TrainOptions& options, bool /*small_images*/) const override {
    return {{"family", airbench_name}, {"width", options.width.value_or(AirbenchOptions{}.width)}};
  }

  Model build(const Json& model, const TrainOptions& options) const override {
    return airbench(airbench_options(model, options));
  }

  Objective objective(const Run& run) const override {
    const TrainOptions& options = run.options();
    AirbenchOptions network = airbench_options(json_of(run.model()), options);
    network.whitening = whitening_for(run);
    std::optional<Muon> muon;
    if (uses_own_optimizers(options)) {
      muon = airbench_muon;
      muon->lr = options.lr.value_or(muon->lr);
      muon->momentum = options.momentum;
      muon->weight_decay = options.weight_decay.value_or(0);
    }
    return {.model = airbench(network),
            .adjust = [muon, batch = options.batch_size.value_or(1)](Training& training) {
              // A plug-in may have replaced the network.
              const auto& entries = training.model.parameters.entries();
              if (std::ranges::count(entries, "whiten.weight", &Parameters::Entry::name) == 0)
                return;
              fix_airbench_layers(training);
              if (muon) use_airbench_optimizers(training, *muon, batch);
            }};
  }

  ModelConfig read_config(const ConfigFile& config, const FindFile& /*beside*/) const override {
    refuse_architecture(config, config.has("architecture") ? "architecture" : "model_type");
  }

  Weights with_own_names(const Weights& weights) const override {
    Weights renamed;
    for (const auto& [name, tensor] : weights) {
      renamed[name == "head.weight" ? "fc.weight" : name] = tensor;
    }
    return renamed;
  }

  void describe_weights(const Weights& weights, Json& model) const override {
    const Shape* first = shape_in(weights, "layers.1.conv1.weight", 4);
    if (first == nullptr) {
      throw InputError("it has whiten.weight, as airbench's network, but no layers.1.conv1.weight");
    }
    ImageOptions images = airbench_recipe().images;
    images.eval_size = images.eval_resize = images.image_size;
    model.update(described_input(images));
    model.update({{"family", airbench_name}, {"width", (*first)[0]}});
  }

  bool is_for_small_images(const Json& /*model*/) const override { return true; }

  void amend(SavedModel& /*saved*/, const TrainOptions& options) const override {
    check_airbench_options(options);
  }
};

}  // namespace

const ModelFamily& airbench_family() {
  static const AirbenchFamily family;
  return family;
}

}  // namespace millrace::detail

millrace::TrainOptions millrace::airbench_recipe() {
  return {.recipe = detail::airbench_name,
          .images = {.image_size = 32,
                     .crop_padding = 2,
                     .flip = 0.5,
                     .erase = 0,
                     .augment = "none",
                     .mean = {0.4914, 0.4822, 0.4465},
                     .deviation = {0.2470, 0.2435, 0.2616},
                     .flip_mode = "alternate",
                     .padding_mode = "reflect",
                     .views = "6"},
          .model = detail::airbench_name,
          .label_smoothing = 0.2,
          .epochs = 8,
          .batch_size = 2000,
          .optimizer = "muon",
          .lr = airbench_muon.lr,
          .weight_decay = 0,
          .momentum = airbench_muon.momentum,
          .schedule = "linear",
          .schedule_unit = "step",
          .gpu_precision = "bf16",
          .cpu_precision = "bf16",
          .data_on_device = true};
}
