#pragma once

#include <array>
#include <cerrno>
#include <ctime>
#include <filesystem>
#include <string>

#include <fmt/format.h>
#include <sys/stat.h>

namespace millrace::detail {

/// Makes runs/NAME-TIME, with a number after it if another process has made that. If no folder can
/// be made there, writing to the result tells why.
inline std::filesystem::path new_folder_name(const std::string& name) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  const std::string first = fmt::format("runs/{}-{}", name, time.data());
  std::filesystem::path path = first;
  std::error_code left_to_the_writer;
  std::filesystem::create_directory("runs", left_to_the_writer);
  for (int i = 2; mkdir(path.c_str(), 0777) != 0 && errno == EEXIST; ++i) {
    path = fmt::format("{}-{}", first, i);
  }
  return path;
}

}  // namespace millrace::detail
