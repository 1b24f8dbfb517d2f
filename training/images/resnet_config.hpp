#pragma once

// The config.json that timm or transformers saves beside a ResNet's weights.

#include <filesystem>
#include <optional>
#include <vector>

#include <millrace/training/weights/weight_format.hpp>

namespace millrace::detail {

/// The key, in a description, that is there if a config gave the mean and the deviation.
inline constexpr const char* configured_key = "configured";

/// The key, in a description, of what its config asks for and Millrace cannot do: an object from
/// the flag that gets round it to the reason.
inline constexpr const char* unsupported_key = "unsupported";

struct ResNetConfig {
  std::filesystem::path file;
  int depth = 0;
  /// Keys of a description: how images are prepared.
  Json input = Json::object();
  /// By output; empty if it has no names.
  std::vector<ImageClass> classes;

  /// Adds all that to the description of `weights`. Throws `InputError` if it is another model's.
  void apply(const Weights& weights, Json& model) const;
};

/// Empty if there is no config.json, or it names no architecture. Throws `InputError` if it is
/// damaged, or describes anything but torchvision's ResNet.
std::optional<ResNetConfig> read_resnet_config(const FindFile& find);

}  // namespace millrace::detail
