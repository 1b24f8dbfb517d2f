#pragma once

#include <cstdint>
#include <string_view>

#include <fmt/format.h>

#include <millrace/base/error.hpp>

namespace millrace::detail {

/// Refuses a size in the options of `model`, such as a GPT-2's width, that is not from 1 to `most`.
struct SizeCheck {
  std::string_view model;

  void operator()(std::string_view name, std::int64_t value, std::int64_t most) const {
    if (value >= 1 && value <= most) return;
    throw InputError(
        fmt::format("a {}'s {} must be from 1 to {}, not {}", model, name, most, value));
  }
};

}  // namespace millrace::detail
