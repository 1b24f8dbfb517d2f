#pragma once

// A run's manifest lists its training files with their labels, so that a later start can keep each
// sample in its place, or tell what has changed. It is a text for a checkpoint's notes; see
// docs/internals/reliability.md.

#include <memory>
#include <string>
#include <vector>

#include <millrace/datasets/folders/file_list.hpp>

namespace millrace::detail {

/// How files differ from their manifest. Paths are relative to `root`.
struct FileChanges {
  std::string root;
  std::vector<std::string> gone, rewritten;
  /// These would move other samples, or change their classes. A `dropped` file is still there.
  std::vector<std::string> added, dropped, relabelled;

  bool keeps_places() const { return added.empty() && dropped.empty() && relabelled.empty(); }
  /// With the root.
  std::vector<std::string> gone_paths() const;
};

struct RestoredFiles {
  FileChanges changes;
  /// If the changes keep the places: the manifest's files and their fingerprint as it was, and the
  /// manifest with the rewritten files as they are now.
  std::shared_ptr<const FileList> files;
  std::string fingerprint, manifest;
};

/// Reads a part of up to 4,096 of the files.
std::string manifest_of(const FileList& files);

RestoredFiles restore_files(const std::shared_ptr<const FileList>& now,
                            const std::string& manifest);

}  // namespace millrace::detail
