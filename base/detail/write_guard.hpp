#pragma once

// What was checked when a command began may have changed by the time that it writes. Guards look
// again, however far from the command the writing is done.

#include <filesystem>
#include <functional>
#include <memory>

namespace millrace::detail {

/// Gets the absolute path of a file that is about to be replaced, or of a folder whose contents
/// are about to change in another way. It throws to forbid that.
using WriteGuard = std::function<void(const std::filesystem::path&)>;

/// For `place` and all below it, while the result lives.
[[nodiscard]] std::shared_ptr<void> guard_writes(const std::filesystem::path& place,
                                                 WriteGuard guard);

/// Calls the guards of `path`. Safe from any thread.
void ask_guards(const std::filesystem::path& path);

}  // namespace millrace::detail
