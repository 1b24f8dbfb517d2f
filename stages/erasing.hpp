#pragma once

#include <cstdint>

#include <millrace/datasets/samples.hpp>
#include <millrace/devices/image_ops.hpp>

namespace millrace {

/// For a stage that erases on the host: the box that `ops::NormalizeImages` takes for a sample with
/// this key. It is empty for none.
Box box_to_erase(const ops::Erasing& erasing, std::uint64_t key, int height, int width);

}  // namespace millrace
