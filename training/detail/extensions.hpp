#pragma once

// Where the apps give way to users' extensions.

#include <string>
#include <vector>

#include <millrace/training/detail/app.hpp>
#include <millrace/training/extension.hpp>

namespace millrace::detail {

/// The plug-ins in the order given, then the program's own.
std::vector<Extension> extensions_of(const std::vector<std::string>& plugins,
                                     const std::vector<Extension>& own);

/// Whether a plug-in or the program's own extension may have changed the graph.
inline bool has_extensions(const TrainOptions& options) {
  return !options.plugins.empty() || !options.extensions.empty();
}

/// Calls one hook of each extension that has it.
template <class Options, class Hook, class... Arguments>
void call_extensions(const Options& options, Hook Extension::* hook, Arguments&... arguments) {
  for (const Extension& extension : extensions_of(options.plugins, options.extensions)) {
    if (extension.*hook) (extension.*hook)(arguments...);
  }
}

/// By the last extension that opens images, and else by `open_image_data`.
ImageData open_images_with(const std::vector<Extension>& extensions, const std::string& path,
                           const ImageDataOptions& wanted);

/// Null stays null.
DatasetPtr extended(const std::vector<Extension>& extensions, DatasetPtr samples, Split split);

/// Replaces `data.train`, and amends the fingerprint if that changes its size.
void extend_training(const std::vector<Extension>& extensions, Data& data);

/// `App::load`, with the extensions' data sets.
Data load_data(const App& app, const TrainOptions& options, const Json& saved);

/// The end of every app's graph: `data_parallel`, with the extensions' model and stages.
Flow<Step> on_devices(Graph& graph, const Flow<Batch>& batches, const BatchShape& shape, Job job);

}  // namespace millrace::detail
