#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/net/retry.hpp>
#include <millrace/datasets/store/location.hpp>

namespace millrace::detail {
namespace {

/// When a store is busy, dozens of fetches fail together.
bool is_time_for_retry_notice() {
  using Clock = std::chrono::steady_clock;
  static std::atomic<Clock::time_point> next;
  Clock::time_point due = next;
  return Clock::now() >= due &&
         next.compare_exchange_strong(due, Clock::now() + std::chrono::seconds(10));
}

/// With whether it brought some of what was missing.
std::pair<GetReply, bool> ask_once(const Get& get, const Asking& asking) {
  if (!asking.missing) return {get_once(get, asking.reader), false};
  const std::int64_t before = asking.missing();
  GetReply reply = get_once(get, asking.reader);
  const std::int64_t after = asking.missing();
  if (after == 0) {
    reply.failure.reset();
  } else if (!reply.failure) {
    reply.failure = {.cause = "the reply ended early", .transient = true};
  }
  return {std::move(reply), after < before};
}

}  // namespace

GetReply ask_with_retries(const Location& location, const Asking& asking) {
  constexpr int most_corrections = 4;
  const int allowed = allowed_retries();
  bool was_reached = asking.was_reached;
  for (int retries = 0, corrections = 0;;) {
    Get get = location.request();
    if (asking.prepare) asking.prepare(get);
    auto [reply, has_grown] = ask_once(get, asking);
    if (has_grown) retries = corrections = 0;
    if (location.learn(get, reply) && ++corrections <= most_corrections) continue;
    if (!reply.failure) return reply;
    TransferFailure& failure = *reply.failure;
    end_if_wait_is_too_long(failure);
    was_reached = was_reached || !failure.unreachable;
    if (has_grown && failure.transient && allowed > 0) continue;
    if (!failure.transient || !was_reached || retries == allowed) {
      if (retries > 0) failure.cause += fmt::format(", after {} tries", retries + 1);
      return reply;
    }
    const auto wait = std::max(back_off(retries++), failure.retry_after);
    if (is_time_for_retry_notice()) {
      notice(fmt::format("{}: {}; trying again in {} s (retry {} of {})", location.name(),
                         failure.cause, wait.count(), retries, allowed));
    }
    pause_before_retry(wait);
  }
}

void refuse_location(const Location& location, const GetReply& reply) {
  const TransferFailure failure = reply.failure.value_or(TransferFailure{});
  const std::string message =
      fmt::format("{}: {}; {}", location.name(), failure.cause, location.cure(reply.status));
  if (failure.unreachable) throw NoNetworkError(message);
  if (failure.transient || reply.status == 0 || reply.status == 429) throw DownloadError(message);
  throw InputError(message);
}

}  // namespace millrace::detail
