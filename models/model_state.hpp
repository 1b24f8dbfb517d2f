#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include <millrace/base/error.hpp>
#include <millrace/devices/update_ops.hpp>
#include <millrace/models/parameters.hpp>

namespace millrace {

struct OptimizerState {
  std::string name;
  /// By the optimizer's slot. Frozen parameters have none.
  std::map<std::string, Weights> slots;
  ops::UpdateState update;
};

/// What a checkpoint holds, in host memory.
struct ModelState {
  Weights weights;
  std::optional<OptimizerState> optimizer;
  /// Texts by name, for whatever else must survive: the data position, the options.
  std::map<std::string, std::string> notes;
  /// What users' stages have saved, by the stage's name: any bytes.
  std::map<std::string, std::string> stages;
  /// Of `weights`, from a run with `Training::average`; else empty.
  Weights average;
};

/// A checkpoint is of a later format than this library reads.
class NewerCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// Writes HDF5 (see docs/reference/runs.md). `file` is replaced only once the new one is on the
/// disk. Weights that are not finite are refused.
void write_checkpoint(const std::filesystem::path& file, const ModelState& state);

/// Throws `InputError` for a file that is missing, damaged, of another kind or of a newer format.
ModelState read_checkpoint(const std::filesystem::path& file);
/// The same for the notes alone, which is quick for a file of any size.
std::map<std::string, std::string> read_checkpoint_notes(const std::filesystem::path& file);

}  // namespace millrace
