#pragma once

#include <string>
#include <utility>
#include <vector>

namespace millrace::testing {

/// Names and contents, in their order. A name that ends in a slash is a folder; a content that
/// starts with "-> " makes a symbolic link, and one that starts with "=> " a hard link.
using Members = std::vector<std::pair<std::string, std::string>>;

/// `format` and `filter` are libarchive's names, and `options` as for `bsdtar --options`.
std::string archive_of(const Members& members, const std::string& format = "pax",
                       const std::string& filter = "", const std::string& options = "");

}  // namespace millrace::testing
