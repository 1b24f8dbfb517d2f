#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/reading.hpp>
#include <millrace/training/app.hpp>

namespace millrace {

/// How data was read.
struct DataDescription {
  std::string source;
  /// Samples; 0 for a part that there is not.
  std::int64_t train = 0, val = 0, test = 0;
  /// "held out" or "the test set", if `val` is not the data's own.
  std::string val_origin;
  /// Of a text, whose samples are windows.
  std::int64_t train_tokens = 0, val_tokens = 0;
  std::vector<std::string> classes;
  /// Of each class in the training data, before any is held out.
  std::vector<std::int64_t> class_counts;
  /// Of a table.
  std::string target;
  std::vector<std::string> features;
  std::vector<LeftOut> left_out;
};

/// `millrace inspect`: reads the data as `train` would with these options, and trains nothing.
DataDescription inspect(const App& app, const TrainOptions& options);

DataDescription describe_images(const ImageData& data, const std::string& source = "");

std::string to_json(const DataDescription& description);
/// A few lines, with each list cut to `most` names.
std::string to_text(const DataDescription& description, std::size_t most = 12);

}  // namespace millrace
