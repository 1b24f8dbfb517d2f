#pragma once

// The config.json that timm or Transformers saves beside an image model's weights.

#include <filesystem>
#include <optional>
#include <vector>

#include <millrace/training/images/config_file.hpp>
#include <millrace/training/weights/weight_format.hpp>

namespace millrace::detail {

class ModelFamily;

/// The key, in a description, that is there if a config gave the mean and the deviation.
inline constexpr const char* configured_key = "configured";

/// The key, in a description, of what its config asks for and Millrace cannot do: an object from
/// the flag that gets round it to the reason.
inline constexpr const char* unsupported_key = "unsupported";

/// Our own key in an exported image processor: the crop's offset is rounded to the nearest pixel,
/// as by timm. Transformers has no such setting, and rounds down.
inline constexpr const char* rounded_crop_key = "millrace_rounds_crop_offset";

struct ModelConfig {
  /// Keys of a description that the tensors tell too, and must agree with.
  Json shapes = Json::object();
  /// Keys that only the config tells, such as how images are prepared.
  Json settings = Json::object();
  /// By output; empty if it has no names.
  std::vector<ImageClass> classes;
  /// For the user: what it had to assume.
  std::string assumed;
  std::filesystem::path file;
  const ModelFamily* family = nullptr;

  /// Adds all that to the description of `weights`. Throws `InputError` if it is another model's.
  void apply(const Weights& weights, Json& model) const;
};

/// Empty if there is no config.json, or it names no architecture. Throws `InputError` if it is
/// damaged, or describes a network that Millrace does not compute.
std::optional<ModelConfig> read_model_config(const FindFile& find);

// For a family's `read_config`.

/// Names the key and its value.
[[noreturn]] void refuse_architecture(const ConfigFile& config, const std::string& key);

/// Adds to the `unsupported_key` of `input`.
void mark_unsupported(Json& input, const char* flag, const ConfigFile& config,
                      const std::string& key, const char* limit);

/// In small letters, without the tag of its weights. Empty for a config of Transformers.
std::string timm_architecture(const ConfigFile& config);
/// Its classes and its input. Many of timm's arguments change a network and none of its tensors, so
/// it refuses all but those that are `free`, and those with their `plain` value.
ModelConfig read_timm_config(const ConfigFile& config, const nlohmann::json& plain,
                             std::initializer_list<std::string_view> free,
                             std::initializer_list<std::string_view> poolings);
/// Its classes, and the input of the image processor beside it. One that names no class is of
/// `usual_processor`, such as "ViT".
ModelConfig read_transformers_config(const ConfigFile& config, const FindFile& beside,
                                     const char* usual_processor);

}  // namespace millrace::detail
