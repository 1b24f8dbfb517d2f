#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/error.hpp>
#include <millrace/models/named_tensors.hpp>

namespace millrace::detail {

std::size_t index_of_name(const std::vector<std::string>& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  throw Error(fmt::format(
      "there is no tensor '{}', only {}", name,
      names.empty() ? "one without a name" : fmt::format("'{}'", fmt::join(names, "', '"))));
}

void add_name(std::vector<std::string>& names, std::string name) {
  if (name.empty()) throw Error("one of several tensors has no name");
  if (std::ranges::count(names, name) > 0) throw Error("two tensors are named '" + name + "'");
  names.push_back(std::move(name));
}

TensorView first_sample(const TensorView& batch) {
  return batch.slice(0, Shape(batch.shape.extents().subspan(1)));
}

}  // namespace millrace::detail
