#pragma once

#include <fstream>
#include <string>

#include <sys/types.h>

namespace millrace::backend {

/// The first word after `key`, as "Name:", in a process's status. Empty if it cannot be read.
inline std::string status_of(pid_t process, const std::string& key) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  std::string word;
  while (status >> word && word != key) {
  }
  return status >> word ? word : "";
}

/// 0 if it cannot be read.
inline pid_t parent_of(pid_t process) {
  return std::stoi("0" + status_of(process, "PPid:"));
}

/// Those of its "cmdline" or "environ" that start with `start`, each followed by a space.
inline std::string words_of(pid_t process, const std::string& file, const std::string& start = "") {
  std::ifstream words("/proc/" + std::to_string(process) + "/" + file);
  std::string line;
  for (std::string word; std::getline(words, word, '\0');) {
    if (word.starts_with(start)) line += word + ' ';
  }
  return line;
}

}  // namespace millrace::backend
