#include <utility>

#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/stop.hpp>

namespace millrace::detail {

std::stop_token& thread_stop_token() {
  thread_local std::stop_token token;
  return token;
}

}  // namespace millrace::detail

void millrace::stop_this_thread_on(std::stop_token stop) {
  detail::thread_stop_token() = std::move(stop);
}
