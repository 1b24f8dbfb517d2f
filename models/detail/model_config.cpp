#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/detail/model_config.hpp>

namespace millrace::detail {

ModelSettings ModelSettings::parse(const char* model, std::string_view text) try {
  return {model, parse_json(text)};
} catch (const Json::exception& error) {
  throw InputError(
      fmt::format("it is not valid JSON ({}); fix it or download it again", error.what()));
}

void ModelSettings::require(const char* key, const std::vector<Json>& allowed) const {
  if (!all_.contains(key) || std::ranges::count(allowed, all_[key]) > 0) return;
  throw InputError(fmt::format(
      "\"{}\" is {}, but Millrace computes {} only with {}; choose a model that has that", key,
      all_[key].dump(), model_, allowed[0].dump()));
}

void ModelSettings::forbid(const char* key, const char* meaning) const {
  if (at(key).empty()) return;
  throw InputError(fmt::format("\"{}\" says that {}; choose a plain {}", key, meaning, model_));
}

void ModelSettings::require_plain(const char* type, const std::vector<std::string>& classes) const {
  require("model_type", {type});
  std::vector<Json> lists(classes.size() + 1);  // the last is null
  for (std::size_t i = 0; i < classes.size(); ++i) lists[i].push_back(classes[i]);
  require("architectures", lists);
  forbid("auto_map", "the model runs code of its own");
  forbid("quantization_config", "the weights are quantized");
  forbid("pruned_heads", "heads were removed");
}

int ModelSettings::size(const char* key, std::int64_t otherwise, const char* alias) const {
  const char* name = *alias != 0 && all_.contains(alias) ? alias : key;
  const Json value = all_.value(name, Json(otherwise));
  if (!value.is_number_integer() || value < 1 || value > std::numeric_limits<int>::max()) {
    throw InputError(
        fmt::format("\"{}\" is {}, but must be a whole number above 0", name, value.dump()));
  }
  return value.get<int>();
}

double ModelSettings::number(const char* key, const Json& otherwise) const {
  const Json value = all_.value(key, otherwise);
  if (value.is_number()) return value.get<double>();
  throw InputError(fmt::format("\"{}\" is {}, but must be a number", key, value.dump()));
}

std::vector<std::int32_t> ModelSettings::tokens(const char* key, std::int64_t vocabulary,
                                                const Json& otherwise) const {
  std::vector<std::int32_t> ids;
  for (const Json& id : all_.value(key, otherwise)) {
    if (id.is_number_integer() && id >= 0 && id < vocabulary) ids.push_back(id);
  }
  return ids;
}

std::optional<std::int32_t> ModelSettings::token(const char* key, std::int64_t vocabulary,
                                                 const Json& otherwise) const {
  const std::vector<std::int32_t> ids = tokens(key, vocabulary, otherwise);
  return ids.empty() ? std::nullopt : std::optional(ids[0]);
}

}  // namespace millrace::detail
