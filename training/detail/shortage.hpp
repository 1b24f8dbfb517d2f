#pragma once

// The standard library and oneTBB say little when threads or memory run out.

#include <exception>
#include <string>

namespace millrace::detail {

std::string what_of(const std::exception_ptr& error);
bool lacks_thread(const std::exception_ptr& error);

/// The error's message. For want of a thread or of host memory, it names the limit to raise.
std::string explained(const std::exception_ptr& error);

/// Such an error cannot be caught where oneTBB starts a worker, or in a destructor. From now on it
/// goes to `end_process` there, instead of aborting. Only for a program's `main`.
void end_on_shortage(void (*end_process)(const std::exception_ptr&));

}  // namespace millrace::detail
