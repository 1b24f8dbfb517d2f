#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/training/command_line.hpp>

namespace millrace {

/// The options of `millrace pack`, each named after its flag.
struct PackOptions {
  std::string data;
  std::string to;
  /// The short side of each image, which is never enlarged; 0 to keep every size.
  std::int64_t size = 256;
  std::string format = "jpeg";
  std::int64_t quality = 90;
  ImageSourceOptions source;
  std::int64_t threads = 0;
  /// Of label files.
  std::string encoding;
};

struct PackSummary {
  std::string file;
  std::int64_t bytes = 0;
  std::int64_t classes = 0;
  std::int64_t train = 0, val = 0, test = 0;
  /// Why each image that was left out was.
  std::vector<std::string> skipped;
};

/// `millrace pack`: shrinks labelled images into one HDF5 file. After a failure there is no file.
PackSummary pack(PackOptions options);

std::string to_json(const PackSummary& summary);
std::string to_text(const PackSummary& summary);

/// For `main`.
Command pack_command();

}  // namespace millrace
