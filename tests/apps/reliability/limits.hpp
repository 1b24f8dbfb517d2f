#pragma once

#include <map>
#include <string>

#include <catch2/catch_test_macros.hpp>

#include "apps/program.hpp"

namespace millrace::testing {

/// A sanitizer keeps freed memory, maps terabytes, and opens pipes to check addresses.
inline void skip_if_sanitized() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  SKIP("a sanitizer's memory and files are not the program's");
#endif
}

/// Runs the program after a shell command, such as "ulimit -v 900000".
inline Exit run_after(const Program& millrace, const std::string& first, const std::string& command,
                      Words wrapper = {}) {
  wrapper.insert(wrapper.end(),
                 {"/bin/sh", "-c", first + " && exec \"$0\" " + command, MILLRACE_PROGRAM});
  return millrace.wait_for(millrace.spawn(wrapper));
}

/// Runs the program in a mount namespace where /sys/fs/cgroup has only these files. It sees the
/// limits, and nothing enforces them.
inline Exit run_in_group(const Program& millrace, const std::map<std::string, std::string>& files,
                         const std::string& command) {
  for (const auto& [name, text] : files) write_text(millrace / "group" / name, text + "\n");
  const Words unshare{"/usr/bin/env", "unshare", "--map-root-user", "--mount"};
  const std::string mount = "mount --bind group /sys/fs/cgroup";
  if (run_after(millrace, mount + " && exit", "", unshare).status != 0) {
    SKIP("this user may not make a mount namespace");
  }
  return run_after(millrace, mount, command, unshare);
}

inline Exit run_with_memory(const Program& millrace, std::int64_t mebibytes,
                            const std::string& command) {
  const std::string bytes = std::to_string(mebibytes << 20);
  return run_in_group(millrace, {{"memory.max", bytes}, {"memory/memory.limit_in_bytes", bytes}},
                      command);
}

}  // namespace millrace::testing
