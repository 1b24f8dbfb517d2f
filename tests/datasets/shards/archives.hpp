#pragma once

#include <string>

#include "datasets/archive_writer.hpp"
#include "datasets/image_data/samples.hpp"
#include "datasets/loopback_server.hpp"

namespace millrace::testing {

/// The samples `first` and on, each with the image "image N" and the label N % 3 in `.cls`.
Members numbered_samples(int first, int count);

/// "CLASS CONTENT" for each sample; nothing for a null part.
Texts samples_of(const ImageData& data, const DatasetPtr& part);

/// A scratch folder, an empty cache, and the notices.
struct ShardFolder {
  ScratchFolder folder, cache;
  ScopedVariable cache_variable{"MILLRACE_CACHE", cache.path()};
  Notices notices;

  /// Returns its path.
  std::filesystem::path put(const std::string& name, const std::string& bytes) const;
  std::filesystem::path put_tar(const std::string& name, const Members& members) const {
    return put(name, archive_of(members));
  }
  /// Serves the folder's files to the user "me" with the password "hush". Returns the address with
  /// both.
  std::string serve_with_password(LoopbackServer& server) const;
};

}  // namespace millrace::testing
