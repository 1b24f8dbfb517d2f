#pragma once

#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// Opens ILSVRC 2012's tars if any of them is among the `objects` that `data` stands for. The
/// training tar or the development kit, named alone, stands for those beside it too. Throws
/// `InputError`.
std::optional<ImageData> open_imagenet_archives(const std::string& data,
                                                const std::vector<ObjectPtr>& objects,
                                                ImageDataOptions options);

}  // namespace millrace::detail
