#include <algorithm>
#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/classes.hpp>
#include <millrace/models/linear_probe.hpp>
#include <millrace/training/detail/app_data.hpp>
#include <millrace/training/eval/scoring.hpp>
#include <millrace/training/image_models.hpp>
#include <millrace/training/images/model_family.hpp>

namespace millrace {
namespace {

/// Up to equally many samples of each class, evenly spaced in it.
ClassMembers samples_for_head(const Dataset& training, std::int64_t classes) {
  const auto most = static_cast<std::size_t>(std::max<std::int64_t>(2048 / classes, 8));
  ClassMembers members = class_members(training, classes);
  for (std::vector<std::int64_t>& of_class : members) {
    if (of_class.size() <= most) continue;
    for (std::size_t i = 0; i < most; ++i) of_class[i] = of_class[i * of_class.size() / most];
    of_class.resize(most);
  }
  return members;
}

/// Every rank's bytes, in rank order.
std::vector<std::string> of_all_ranks(const detail::ProcessGroup& group, const std::string& own) {
  return group.ranks() ? group.ranks()->all_gather(own) : std::vector{own};
}

/// Whether any rank has skipped each sample.
std::vector<bool> skipped_samples(const detail::ProcessGroup& group, const BadSamples& bad,
                                  std::int64_t samples) {
  std::string own;
  for (std::int64_t i = 0; i < samples; ++i) own += bad.has_skipped(0, i) ? 'y' : 'n';
  std::vector<bool> skipped(samples);
  for (const std::string& marks : of_all_ranks(group, own)) {
    for (std::size_t i = 0; i < marks.size(); ++i) skipped[i] = skipped[i] || marks[i] == 'y';
  }
  return skipped;
}

/// [samples, width]: what the head gets. They are the outputs of a head that passes them on.
std::vector<float> features_of(const DatasetPtr& samples, const Weights& weights,
                               const std::string& head, const Run::State& run) {
  const std::int64_t width = weights.at(head + ".weight").shape[1];
  detail::SavedModel body{.state = {weights},
                          .about = {.app = run.options.app, .model = detail::json_of(run.model)}};
  body.about.model["classes"] = width;
  body.state.weights[head + ".bias"] = host_tensor({width});
  const Tensor& identity = body.state.weights[head + ".weight"] = host_tensor({width, width});
  for (std::int64_t i = 0; i < width; ++i) identity.as<float>()[i * (width + 1)] = 1;

  TrainOptions options{.batch_size = run.options.eval_batch_size, .owned = run.options.owned};
  for (const Extension& one : extensions_of(run.options)) {
    options.extensions.push_back({.transforms = one.transforms, .graph = one.graph});
  }
  std::vector<std::string> batches;
  const auto keep = [&](const Step& step) {
    if (step.ticket.phase != Phase::predict) return;
    batches.emplace_back(reinterpret_cast<const char*>(step.outputs.data()),
                         step.outputs.size() * sizeof(float));
  };
  detail::run_saved_model(run, body, {samples}, true, options, keep);

  std::string bytes;
  for (const std::string& own : batches) {
    for (const std::string& share : of_all_ranks(run.group, own)) bytes += share;
  }
  std::vector<float> features(bytes.size() / sizeof(float));
  std::memcpy(features.data(), bytes.data(), bytes.size());
  return features;
}

/// Whether the head gets most of the samples right as it is.
bool classifies_already(const Weights& weights, const std::string& head,
                        std::span<const float> features, std::span<const std::int32_t> labels) {
  constexpr std::size_t most = 256;
  const Tensor& weight = weights.at(head + ".weight");
  const std::size_t count = std::min(labels.size(), most);
  const auto width = static_cast<std::size_t>(weight.shape[1]);
  std::size_t correct = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t sample = i * labels.size() / count;
    const auto row = features.subspan(sample * width, width);
    const auto bias = weights.at(head + ".bias").span<float>();
    std::vector<float> logits(bias.begin(), bias.end());
    for (std::size_t label = 0; label < logits.size(); ++label) {
      logits[label] +=
          std::inner_product(row.begin(), row.end(), weight.as<float>() + (label * width), 0.0F);
    }
    correct += std::ranges::max_element(logits) - logits.begin() == labels[sample] ? 1 : 0;
  }
  const auto classes = static_cast<double>(weight.shape[0]);
  // Three fifths of the way from chance to all.
  return static_cast<double>(correct) / static_cast<double>(count) > 0.6 + (0.4 / classes);
}

}  // namespace

void fit_finetuning(TrainOptions& options, const Data& data) {
  if (options.recipe != finetune_recipe_name) return;
  std::int64_t samples = data.train->size();
  if (!data.val && options.val_data.empty() && !options.no_eval &&
      !options.given.contains("val-split")) {
    const auto classes =
        std::ranges::count_if(data.class_counts, [](auto count) { return count > 0; });
    const std::int64_t tenth =
        std::clamp<std::int64_t>(samples / 10, classes, std::max<std::int64_t>(classes, 10'000));
    options.val_split = static_cast<double>(
        std::max<std::int64_t>(std::min({tenth, samples / 4, samples - classes}), 0));
  }
  samples -= detail::validation_count(samples, options.val_split);
  const std::int64_t usual_batch = samples < 1000 ? 16 : samples < 10'000 ? 32 : 64;
  if (!options.batch_size && !options.batch_per_device && samples < 10'000) {
    options.batch_size = usual_batch;
  }
  if (!options.given.contains("lr") && !options.scale_lr && samples < 10'000) {
    options.lr = samples < 1000 ? 3e-5 : 5e-5;
  }
  if (!options.given.contains("epochs")) {
    options.epochs = std::clamp<std::int64_t>(1000 / samples, 3, 10);
  }
  if (options.schedule == "cosine" && options.schedule_unit == "step" &&
      !options.given.contains("warmup")) {
    options.warmup = std::min<std::int64_t>(options.epochs * samples / usual_batch / 10, 200);
  }
}

void fit_head(const Run& run, Weights& weights) {
  if (run.options().recipe != finetune_recipe_name) return;
  const std::string head = detail::family_of_model(detail::json_of(run.model())).head();
  const auto is_head = [&](const std::string& pattern) {
    return name_matches(pattern, head + ".weight");
  };
  if (std::ranges::any_of(run.options().freeze, is_head)) return;
  const Run::State& state = run.state();
  const detail::ProcessGroup& group = state.group;
  const std::int64_t classes = run.model().class_count();
  const ClassMembers members = samples_for_head(*state.data.parts.kept, classes);
  std::vector<std::int64_t> indices;
  for (const auto& of_class : members)
    indices.insert(indices.end(), of_class.begin(), of_class.end());
  if (group.leads())
    notice(fmt::format("Fitting the head to the features of {} images.", indices.size()));
  const std::vector<float> all =
      features_of(subset(state.data.parts.kept, indices), weights, head, state);
  const std::vector<bool> skipped = skipped_samples(group, run.bad_samples(), std::ssize(indices));
  if (!group.leads()) return;

  // A small class repeats its samples, so that each class counts the same.
  const std::size_t width = all.size() / indices.size();
  const std::size_t each =
      std::ranges::max(members, {}, [](const auto& of) { return of.size(); }).size();
  std::vector<float> features;
  std::vector<std::int32_t> labels;
  std::size_t first = 0;
  for (std::int32_t label = 0; label < classes; first += members[label++].size()) {
    for (std::size_t i = 0; i < each && !members[label].empty(); ++i) {
      const std::size_t row = first + (i % members[label].size());
      if (skipped[row]) continue;
      const auto values = std::span(all).subspan(row * width, width);
      features.insert(features.end(), values.begin(), values.end());
      labels.push_back(label);
    }
  }
  if (labels.empty()) return;
  if (classifies_already(weights, head, features, labels))
    return notice("The saved head fits them, and stays.");
  const LinearProbe probe = fit_linear_probe(*run.devices()[0], features, labels, classes);
  weights[head + ".weight"] = probe.weight;
  weights[head + ".bias"] = probe.bias;
}

}  // namespace millrace
