#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include <millrace/models/safetensors.hpp>
#include <millrace/training/weights/saved_model.hpp>

namespace millrace::detail {

/// The path of the file of that name beside the weights, if there is one.
using FindFile = std::function<std::optional<std::filesystem::path>(const std::string& name)>;

/// How an app takes and gives weights. This base takes only those that the app itself saved.
/// `is_named` says that the user named the app. Else another app may be the one for the weights,
/// and an empty result leaves them to it.
class WeightFormat {
 public:
  virtual ~WeightFormat() = default;

  /// Whether it takes the models of this other app.
  virtual bool takes_models_of(const std::string& /*app*/) const { return false; }
  /// The model in another program's folder, if `from` names one.
  virtual std::optional<SavedModel> import_folder(const std::string& /*from*/,
                                                  bool /*is_named*/) const {
    return std::nullopt;
  }
  /// Throws `InputError` for another architecture, before its weights are downloaded.
  virtual void check_config(const FindFile& /*beside*/) const {}
  /// A safetensors file with no description. The caller sets the app's name.
  virtual std::optional<SavedModel> import_file(const std::filesystem::path& /*file*/,
                                                const WeightFile& /*content*/,
                                                const FindFile& /*beside*/,
                                                bool /*is_named*/) const {
    return std::nullopt;
  }

  /// The weights for `model` to start from, and in `report` what became of the saved ones.
  virtual Weights start_from(const SavedModel& saved, const Json& /*model*/, std::uint64_t /*seed*/,
                             std::string& /*report*/) const {
    return saved.state.weights;
  }
  /// Applies the options of `eval` and `predict` that amend a saved model's description.
  virtual void amend(SavedModel& /*saved*/, const TrainOptions& /*options*/) const {}

  /// The pattern of the tensors that --backbone leaves out; empty if it does not apply.
  virtual std::string head(const Json& /*model*/) const { return ""; }
  /// Removes what names the user's files.
  virtual void remove_paths(Json& /*model*/) const {}
  /// Returns false if it has no form for a folder.
  virtual bool export_folder(const SavedModel& /*saved*/,
                             const std::filesystem::path& /*folder*/) const {
    return false;
  }
};

inline const WeightFormat& weight_format(const App& app) {
  static const WeightFormat own_only;
  return app.weights ? *app.weights : own_only;
}

}  // namespace millrace::detail
