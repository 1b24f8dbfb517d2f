#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <millrace/datasets/transforms.hpp>
#include <millrace/training/detail/app.hpp>

namespace millrace::detail {

/// What `cifar` and `imagenet` share: a ResNet on labelled images in any layout.
class PhotoApp : public App {
 public:
  std::string gpu_precision(const std::string& /*recipe*/) const final { return "bf16"; }
  bool has_classes() const final { return true; }
  bool is_for_photos() const final { return true; }
  void choose_model(TrainOptions& options, const Json& saved, DeviceKind kind) const override;
  std::optional<ImageInput> image_input(const Job& job) const final;

  Data load(const TrainOptions& options, const Json& saved) const final;
  Data placeholder(const TrainOptions& options) const final;
  Data load_part(const UseOptions& options, const Json& model, const std::string& source,
                 Part part) const final;
  DatasetPtr load_inputs(const UseOptions& options, const Json& model,
                         const std::filesystem::path& file) const final;

  Weights start_from(const SavedModel& saved, const Json& model, std::uint64_t seed,
                     std::string& report) const final;
  Json describe_weights(const Weights& weights) const final;
  void amend(SavedModel& saved, const UseOptions& options) const final;

  Flow<Step> wire(Graph& graph, Job job) const final;

 private:
  /// Whether it is the CIFAR variant, whose data comes with a test set.
  virtual bool has_small_images() const = 0;
  /// The data if the user names none.
  virtual std::filesystem::path own_data() const = 0;
  virtual std::vector<Transform> training_transforms(const ImageOptions& options) const = 0;

  Json describe(const TrainOptions& options, const std::vector<ImageClass>& classes) const;
};

ImageDataOptions image_data_options(const ImageSourceOptions& source, TextDecoding decoding);

/// Adds the flip and the augmentation that the options ask for.
std::vector<Transform> with_augmentation(std::vector<Transform> transforms,
                                         const ImageOptions& options, AutoAugment::Policy policy,
                                         Interpolation interpolation);

}  // namespace millrace::detail
