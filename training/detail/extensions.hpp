#pragma once

// Where the apps give way to users' extensions.

#include <string>

#include <millrace/training/data.hpp>
#include <millrace/training/extension.hpp>

namespace millrace::detail {

/// Whether a plug-in or the program's own extension may have changed the graph.
inline bool has_extensions(const TrainOptions& options) {
  return !options.plugins.empty() || !options.extensions.empty();
}

/// Calls one hook of each extension that has it.
template <class Hook, class... Arguments>
void call_extensions(const TrainOptions& options, Hook Extension::* hook, Arguments&... arguments) {
  for (const Extension& extension : extensions_of(options)) {
    if (extension.*hook) (extension.*hook)(arguments...);
  }
}

/// By the last extension that opens images, and else by `open_image_data`.
ImageData open_images_with(const TrainOptions& options, const std::string& path,
                           const ImageDataOptions& wanted);

/// Null stays null.
DatasetPtr extended(const TrainOptions& options, DatasetPtr samples, Split split = Split::test);

/// Replaces `data.train`, and amends the fingerprint if that changes its size.
void extend_training(const TrainOptions& options, Data& data);

}  // namespace millrace::detail
