#include <algorithm>
#include <cmath>
#include <set>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/weight_import.hpp>

namespace millrace {
namespace {

using Names = std::vector<std::string>;

/// DistributedDataParallel wraps a whole model; torch.compile may wrap any part of one.
std::string unwrapped(std::string name, const Weights& model) {
  constexpr std::string_view parallel = "module.";
  constexpr std::string_view compiled = "_orig_mod.";
  while (!model.contains(name)) {
    if (const auto at = ("." + name).find("." + std::string(compiled)); at != std::string::npos) {
      name.erase(at, compiled.size());
    } else if (name.starts_with(parallel)) {
      name.erase(0, parallel.size());
    } else {
      break;
    }
  }
  return name;
}

/// The name with each number as '#', which is the same in all blocks of one kind.
std::string family_of(const std::string& name) {
  std::string family;
  for (const char letter : name) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !family.ends_with('#')) family += is_digit ? '#' : letter;
  }
  return family;
}

std::set<std::string> families_of(const Weights& weights) {
  std::set<std::string> families;
  for (const auto& [name, tensor] : weights) families.insert(family_of(name));
  return families;
}

/// Both sides of an import, under the model's names.
class Comparison {
 public:
  Comparison(const Weights& model, Weights given, const Names& replaceable)
      : model_(model), replaceable_(replaceable) {
    while (!given.empty()) {
      auto node = given.extract(given.begin());
      const std::string name = node.key() = unwrapped(node.key(), model);
      if (!given_.insert(std::move(node)).inserted) {
        throw InputError("the weights have '" + name +
                         "' twice, under different prefixes; save one copy of the model");
      }
    }
  }

  /// Why the given tensor does not fit; empty if it does.
  std::string misfit(const std::string& name) const {
    const auto found = given_.find(name);
    const std::string wanted = to_string(model_.at(name).shape);
    if (found == given_.end()) return "not in the file, " + wanted + " in the model";
    if (found->second.shape == model_.at(name).shape) return {};
    return to_string(found->second.shape) + " in the file, " + wanted + " in the model";
  }

  bool is_replaceable(const std::string& name) const {
    return std::ranges::any_of(replaceable_,
                               [&](const auto& pattern) { return name_matches(pattern, name); });
  }

  Names unused() const {
    Names names;
    for (const auto& [name, tensor] : given_) {
      if (!model_.contains(name)) names.push_back(name);
    }
    return names;
  }

  /// Says so if the file has tensors that the model has no place for; else empty.
  std::string surplus() const {
    Names unknown = unused();
    std::erase_if(unknown, [&](const std::string& name) { return is_replaceable(name); });
    if (unknown.empty()) return {};
    const auto families = families_of(model_);
    if (std::ranges::all_of(unknown,
                            [&](auto& name) { return families.contains(family_of(name)); })) {
      return "they are of a deeper model, which has '" + unknown[0] + "' too";
    }
    return "they are of another architecture, which has " + detail::some_of(unknown, 4) + " too";
  }

  /// The likely cause of a misfit.
  std::string cause(const std::string& name) const {
    if (given_.empty()) return "there are no weights in the file";
    if (unused().size() == given_.size()) {
      return "no name is the same, and the file's are like '" + given_.begin()->first + "'";
    }
    if (std::string other = surplus(); !other.empty()) return other;
    const bool shallower = !given_.contains(name) && families_of(given_).contains(family_of(name));
    return shallower ? "they may be of a shallower model" : "they are of another model";
  }

  const Tensor& checked_values(const std::string& name) const {
    const Tensor& tensor = given_.at(name);
    if (tensor.type != DType::f32) {
      throw InputError("'" + name + "' is " + to_string(tensor) + " in the weights, not f32");
    }
    for (const float value : tensor.span<float>()) {
      if (std::isfinite(value)) continue;
      throw InputError(fmt::format(
          "'{}' holds {}; the weights are damaged or from a run that diverged, so use others", name,
          value));
    }
    return tensor;
  }

 private:
  const Weights& model_;
  const Names& replaceable_;
  Weights given_;
};

[[noreturn]] void refuse(const std::string& problem) {
  throw InputError("the weights do not fit: " + problem +
                   "; choose the model that they were saved from, or other weights");
}

}  // namespace

std::string WeightImport::report() const {
  std::string text = left_out.empty() ? fmt::format("Loaded all {} tensors", loaded.size())
                                      : fmt::format("Loaded {} of {} tensors", loaded.size(),
                                                    loaded.size() + left_out.size());
  text += unused.empty() ? "." : "; the model has no use for " + detail::some_of(unused, 4) + ".";
  if (left_out.empty()) return text;
  Names items;
  for (const std::string& name : left_out) {
    items.push_back(reasons.contains(name) ? name + " (" + reasons.at(name) + ")" : name);
  }
  return text + "\nLeft out, to start from initial values: " + detail::some_of(items, 4) + ".";
}

WeightImport import_weights(const Parameters& parameters, Weights given, std::uint64_t seed,
                            const Names& replaceable) {
  // Drawing initial values takes longer than all the rest, so the model is only shapes here.
  Weights shapes;
  for (const auto& entry : parameters.entries()) shapes[entry.name].shape = entry.shape;
  const Comparison comparison(shapes, std::move(given), replaceable);

  WeightImport result{.unused = comparison.unused()};
  for (const auto& entry : parameters.entries()) {
    const std::string misfit = comparison.misfit(entry.name);
    if (misfit.empty()) {
      result.loaded.push_back(entry.name);
    } else if (comparison.is_replaceable(entry.name)) {
      result.left_out.push_back(entry.name);
      result.reasons[entry.name] = misfit;
    } else {
      refuse(fmt::format("'{}' is {}; {}", entry.name, misfit, comparison.cause(entry.name)));
    }
  }
  if (const std::string surplus = comparison.surplus(); !surplus.empty()) refuse(surplus);

  if (!result.left_out.empty()) result.weights = parameters.initial_weights(seed);
  for (const std::string& name : result.loaded) {
    result.weights[name] = comparison.checked_values(name);
  }
  return result;
}

}  // namespace millrace
