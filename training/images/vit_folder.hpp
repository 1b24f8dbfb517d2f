#pragma once

// The configs of ViTs: timm's, and that of Transformers both ways.

#include <millrace/training/images/model_config.hpp>

namespace millrace::detail {

/// For `ModelFamily::read_config`.
ModelConfig read_vit_config(const ConfigFile& config, const FindFile& beside);

/// Writes what `from_pretrained` loads, as a model and as an image processor. It replaces only the
/// files of an earlier export.
void write_vit_folder(const SavedModel& saved, const std::filesystem::path& folder);

}  // namespace millrace::detail
