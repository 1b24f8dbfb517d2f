#include <algorithm>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/number.hpp>
#include <millrace/datasets/formats/image_index.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail::layouts {
namespace {

std::string_view without_extension(std::string_view name) {
  const auto dot = name.find_last_of("./");
  return dot != std::string_view::npos && name[dot] == '.' ? name.substr(0, dot) : name;
}

}  // namespace

ImageIndex::ImageIndex(std::vector<std::string> images) : images_(std::move(images)) {
  for (std::int64_t i = 0; i < std::ssize(images_); ++i) {
    exact_.emplace(images_[i], i);
    const std::string path = lower_case(composed(images_[i]));
    const std::string name = path.substr(path.rfind('/') + 1);
    for (const std::string_view key : {std::string_view(path), without_extension(path),
                                       std::string_view(name), without_extension(name)}) {
      const auto entry = loose_.emplace(key, i).first;
      if (entry->second != i) entry->second = -1;
    }
  }
}

std::int64_t ImageIndex::find(std::string_view name) const {
  constexpr std::size_t longest_path = 4096;
  if (name.empty() || name.size() > longest_path) return -1;
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  std::string key = lower_case(composed(name));
  std::ranges::replace(key, '\\', '/');
  // A data frame writes a column of numbers with a gap in it as `7.0`.
  if (key.ends_with(".0") && whole_number(key) && !loose_.contains(key)) key.resize(key.size() - 2);
  // A number may be a label, so it must match as it is.
  const bool may_be_converted = !is_number(key);
  for (std::size_t slash = 0; slash != std::string::npos; key.erase(0, slash + 1)) {
    auto found = loose_.find(key);
    if (found == loose_.end() && may_be_converted) {
      found = loose_.find(std::string(without_extension(key)));
    }
    if (found != loose_.end()) return found->second;
    slash = key.find('/');
  }
  return -1;
}

}  // namespace millrace::detail::layouts
