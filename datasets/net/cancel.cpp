#include <millrace/datasets/net/cancel.hpp>

namespace millrace::detail {

// Inline, the Python module would have one of its own.
std::stop_token& thread_stop_token() {
  thread_local std::stop_token token;
  return token;
}

}  // namespace millrace::detail
