#pragma once

#include <memory>
#include <string>

#include <millrace/datasets/store/location.hpp>

namespace millrace::detail {

/// For an `http://` or `https://` address of one file. Throws `InputError`.
std::shared_ptr<const Location> web_location(const std::string& address);

}  // namespace millrace::detail
