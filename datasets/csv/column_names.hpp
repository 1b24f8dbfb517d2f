#pragma once

#include <string>

namespace millrace::detail {

/// Whether the name says that its numbers only identify something.
bool names_a_code(const std::string& name);

/// Whether it may say so, as `Order No` does and `Room number` need not.
bool may_name_an_id(const std::string& name);

/// Whether pandas or readr gives this name to a data frame's index.
bool names_an_index(const std::string& name);

/// Whether it may be an index, as `index` and `Unnamed: 3` may.
bool may_name_an_index(const std::string& name);

/// Whether it names what a series is measured along. R calls its row names `X`.
bool names_an_axis(const std::string& name);

}  // namespace millrace::detail
