#pragma once

#include <mutex>

namespace millrace::detail {

/// For what a forked child shares with fetches that run in its parent. A fork waits until it is
/// free, so hold it only to copy or set a few values.
std::mutex& fork_safe_mutex();

}  // namespace millrace::detail
