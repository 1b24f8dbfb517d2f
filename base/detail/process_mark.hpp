#pragma once

// Names for the files that a process keeps for a while, which tell others whether it has ended.
// That needs no file locks, which network file systems lack or keep within one host.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace millrace::detail {

/// Part of a file's name. No two calls give the same, on any host.
std::string new_process_mark();

enum class MarkOwner : std::uint8_t {
  none,  // it is no mark
  ended,
  running,
  on_this_host,  // and out of sight, as in another container
  elsewhere
};

MarkOwner owner_of_mark(const std::string& mark);

/// Whether the process whose mark ends the file's name has ended. Of one that is out of sight, only
/// the `silence` since its last write tells.
bool is_abandoned(const std::filesystem::path& file, std::chrono::seconds silence);

/// A hidden name beside `file` for its next contents, which no other writer gets. It first removes
/// the temporary files that killed writers of `file` have left.
std::filesystem::path temporary_beside(const std::filesystem::path& file);

/// The file that `temporary` stands for, if `temporary_beside` gave that name.
std::optional<std::filesystem::path> target_of_temporary(const std::filesystem::path& temporary);

}  // namespace millrace::detail
