#pragma once

// GPT-2 models as Hugging Face folders.

#include <filesystem>
#include <optional>
#include <string>

#include <millrace/training/weights/saved_model.hpp>

namespace millrace::detail {

/// Whatever --from may name, as a GPT-2.
SavedModel load_gpt2(const std::string& from);

}  // namespace millrace::detail
