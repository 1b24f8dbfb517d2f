#pragma once

#include <filesystem>

#include <millrace/models/model_state.hpp>

namespace millrace::detail {

/// A checkpoint was read, and its bytes are wrong. Unlike with one that is busy or cannot be read,
/// trying again later is no use.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// As `read_checkpoint`, without the optimizer's state, which is often two thirds of the file.
ModelState read_checkpoint_for_use(const std::filesystem::path& file);

}  // namespace millrace::detail
