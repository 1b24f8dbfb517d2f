#pragma once

#include <functional>
#include <string>

namespace millrace {

/// Tells the user something that does not stop the work. Safe from any thread.
void notice(const std::string& message);

using NoticeHandler = std::function<void(const std::string&)>;

/// Sends notices to `handler`, or to standard error if it is empty. Returns the one before.
NoticeHandler set_notice_handler(NoticeHandler handler);

}  // namespace millrace
