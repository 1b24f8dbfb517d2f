#pragma once

// --background and --pixel-range. A model keeps them, so that `eval` and `predict` see images as
// training did.

#include <string>

#include <millrace/training/detail/description_json.hpp>
#include <millrace/training/options.hpp>

namespace millrace::detail {

/// Stores in `model` those that are given, else those of `saved`.
void set_pixel_reading(Json& model, const ImageSourceOptions& source, const Json& saved = {});

PixelReading pixel_reading_of(const Json& model);

/// Images that decode as `model` says. Null stays null.
DatasetPtr with_pixel_reading(DatasetPtr images, const Json& model);

/// Decodes a small sample, and throws `InputError` if the pictures are lost: in their transparency,
/// in a low range of 16 bits, or because most are one and the same flat colour.
void refuse_flat_images(const Dataset& images, const std::string& source);

}  // namespace millrace::detail
