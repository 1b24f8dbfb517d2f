#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

namespace millrace::detail {

/// The settings in Hugging Face's config.json of a language model. One that is missing has the
/// default that the caller gives. Each member throws an `InputError` that names the setting.
class ModelSettings {
 public:
  using Json = nlohmann::json;

  /// `model` is the architecture's name, for messages.
  ModelSettings(const char* model, Json all) : model_(model), all_(std::move(all)) {}
  static ModelSettings parse(const char* model, std::string_view text);

  /// Null if it is missing.
  Json at(const char* key) const { return all_.contains(key) ? all_[key] : Json(); }

  /// The first of `allowed` is the usual value.
  void require(const char* key, const std::vector<Json>& allowed) const;
  /// For a setting whose presence makes it another model.
  void forbid(const char* key, const char* meaning) const;
  /// Refuses another `type`, a class that is not among `classes`, custom code and quantization.
  void require_plain(const char* type, const std::vector<std::string>& classes) const;

  /// Hugging Face takes an `alias` too.
  int size(const char* key, std::int64_t otherwise, const char* alias = "") const;
  double number(const char* key, const Json& otherwise) const;
  /// One id or a list of them, without those outside the vocabulary.
  std::vector<std::int32_t> tokens(const char* key, std::int64_t vocabulary,
                                   const Json& otherwise) const;
  /// The first of those.
  std::optional<std::int32_t> token(const char* key, std::int64_t vocabulary,
                                    const Json& otherwise) const;

 private:
  const char* model_;
  Json all_;
};

}  // namespace millrace::detail
