#pragma once

#include <string>
#include <vector>

#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// The file at `path`, or the `wanted` ones in and below that folder. None is opened until it is
/// read.
std::vector<ObjectPtr> list_files(const std::string& path, const NameFilter& wanted);

}  // namespace millrace::detail
