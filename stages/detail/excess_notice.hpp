#pragma once

#include <cstdint>
#include <string>

#include <millrace/pipeline/detail/allowance.hpp>

namespace millrace::detail {

/// Tells the user if the sample under way has taken the run past its memory budget. `name` may be
/// empty.
void tell_of_excess(Allowance& allowance, std::int64_t id, const std::string& name);

}  // namespace millrace::detail
