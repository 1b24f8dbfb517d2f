#include <atomic>

#include <millrace/datasets/net/giving_up.hpp>

namespace millrace::detail {
namespace {

std::atomic<bool> has_signal_to_stop = false, may_give_up = false, has_given_up = false;

}  // namespace

void note_signal_to_stop() noexcept {
  has_signal_to_stop = true;
}

void allow_giving_up(bool is_allowed) {
  may_give_up = is_allowed;
}

void give_up_if_stopping(std::chrono::nanoseconds waited) {
  if (!has_signal_to_stop || !may_give_up) return;
  if (waited >= patience_when_stopping) has_given_up = true;
  if (has_given_up) throw StoreGivenUp("the store kept the run waiting after a signal");
}

}  // namespace millrace::detail
