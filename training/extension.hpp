#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/mnist.hpp>
#include <millrace/datasets/transforms.hpp>
#include <millrace/models/training.hpp>
#include <millrace/pipeline/graph.hpp>
#include <millrace/stages/replicas.hpp>
#include <millrace/training/option.hpp>

namespace millrace {

struct TrainOptions;

/// Changes to an app, from a program or a plug-in; see docs/reference/extending.md. Any may be left
/// empty. A command may build several graphs, so each may be called more than once.
struct Extension {
  /// Opens --data for an app that reads image files, in place of `open_image_data`.
  std::function<ImageData(const std::filesystem::path&, const ImageDataOptions&)> open_images;
  /// Gives the samples to use in place of the app's, with records of the same kind.
  std::function<DatasetPtr(DatasetPtr samples, Split split)> dataset;
  /// For an app that reads image files.
  std::function<void(std::vector<Transform>& training, std::vector<Transform>& evaluation)>
      transforms;
  /// Of a run that trains.
  std::function<void(SamplerOptions&)> sampling;
  /// The model, loss, metrics, optimizer and schedule. `classes` is 0 if the app has none.
  std::function<void(Training&, const BatchShape&, std::int64_t classes)> training;
  /// Every graph, those that only evaluate or predict too, up to the edge into `readback`.
  std::function<void(Graph&, const Replicas&)> graph;
  /// The graph of `train`, from `readback` on. `options.out` is the run folder.
  std::function<void(Graph&, const TrainOptions& options)> sinks;
  /// Flags of its own; see `TrainOptions::own`.
  std::function<Options(TrainOptions&)> options;
  /// Sets the members that depend on options, in a copy, once their values are known.
  std::function<void(Extension&, const TrainOptions&)> configure;
};

/// The plug-ins in the order given, then the program's own extensions, all configured.
std::vector<Extension> extensions_of(const TrainOptions& options);

}  // namespace millrace
