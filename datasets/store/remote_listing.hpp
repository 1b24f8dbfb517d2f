#pragma once

#include <string>
#include <vector>

#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// The objects that these addresses stand for, in their order. Many are asked for at once.
std::vector<ObjectPtr> list_addresses(const std::vector<std::string>& addresses,
                                      const NameFilter& wanted);

}  // namespace millrace::detail
