#pragma once

#include <stop_token>

namespace millrace {

/// Once `stop` is requested, fetching, indexing and tokenizing on this thread soon throw `Error`.
void stop_this_thread_on(std::stop_token stop);

}  // namespace millrace
