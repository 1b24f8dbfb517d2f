#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::fuzz {

using Inputs = std::vector<std::string>;

/// The first byte of an input is its `mode`, which chooses among a target's parsers and options.
struct Target {
  std::string_view name;
  /// Returns whether a parser took the bytes. It may throw InputError, and nothing else.
  bool (*parse)(unsigned mode, std::string_view bytes);
  /// Inputs that are taken.
  Inputs (*seeds)();

  /// Whether the input was taken.
  bool run(std::string_view input) const;
};

extern const Target archives, huffman, idx, pickle, csv, labels, safetensors, tokens;
std::span<const Target* const> targets();

std::string with_mode(unsigned mode, std::string_view bytes);
std::string little_endian(std::uint64_t value, int bytes);

/// Throws std::logic_error unless `promise` holds.
void expect(bool holds, const char* promise);
/// Whether `parse` ends with no InputError.
bool takes(const std::function<void()>& parse);

/// Writes a file in a folder that lasts as long as the process.
std::filesystem::path as_file(const char* name, std::string_view bytes);

}  // namespace millrace::fuzz
