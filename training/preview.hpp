#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/training/app.hpp>

namespace millrace {

struct PreviewOptions {
  /// A PNG file. By default preview.png, in the run's `out` folder if it has one, and with a number
  /// if that name is taken.
  std::string to;
  std::int64_t count = 64;
};

struct Preview {
  std::string file;
  std::int64_t columns = 0;
  /// Of each image, row by row; empty for one that was skipped.
  std::vector<std::string> labels;
};

/// `millrace preview`: a contact sheet of the run's first samples as the model gets them, with only
/// the normalisation undone. What is erased thus has the mean colour.
Preview preview(const App& app, const TrainOptions& options, const PreviewOptions& previewing = {});

std::string to_json(const Preview& preview);
std::string to_text(const Preview& preview);

}  // namespace millrace
