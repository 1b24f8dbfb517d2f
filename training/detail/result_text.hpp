// Parts that several commands' results have.
#pragma once

#include <string>
#include <vector>

#include <fmt/format.h>

#include <millrace/datasets/reading.hpp>
#include <millrace/training/detail/description_json.hpp>

namespace millrace::detail {

inline Json left_out_json(const std::vector<LeftOut>& left_out) {
  Json json = Json::array();
  for (const auto& [what, count, why] : left_out) {
    json.push_back({{"what", what}, {"count", count}, {"why", why}});
  }
  return json;
}

inline std::string skipped_line(const std::vector<std::string>& skipped) {
  if (skipped.empty()) return "";
  return fmt::format("Skipped {} bad sample{}.\n", skipped.size(), skipped.size() > 1 ? "s" : "");
}

}  // namespace millrace::detail
