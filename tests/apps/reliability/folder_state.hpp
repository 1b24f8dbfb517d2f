#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "support/files.hpp"

namespace millrace::testing {

/// A hash of each file below `folder`, by its path. Equal states mean that nothing has changed.
inline std::map<std::string, std::size_t> folder_state(const std::filesystem::path& folder) {
  std::map<std::string, std::size_t> state;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    state[entry.path().lexically_relative(folder)] =
        entry.is_regular_file() ? std::hash<std::string>{}(read_text(entry)) : 0;
  }
  return state;
}

}  // namespace millrace::testing
