#include <algorithm>
#include <random>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/net/giving_up.hpp>
#include <millrace/datasets/net/resumable_file.hpp>
#include <millrace/datasets/net/retry.hpp>

namespace millrace::detail {
namespace {

constexpr std::chrono::seconds longest_back_off{60};
constexpr std::chrono::seconds longest_retry_after{600};
constexpr std::chrono::seconds longest_stall{300};
/// A file that changes at every request must not count as progress for ever.
constexpr int most_restarts = 2;

/// A signal's handler can wake no thread, so this looks from time to time.
void sleep_unless_stopping(std::chrono::milliseconds time) {
  constexpr std::chrono::milliseconds slice(500);
  for (; time.count() > 0; time -= slice) {
    give_up_if_stopping(patience_when_stopping);
    sleep_or_cancel(std::min(time, slice));
  }
}

class RetryLoop {
 public:
  RetryLoop(std::vector<Request> requests, ResumableFile& into, bool are_on_one_server)
      : requests_(std::move(requests)),
        failures_(requests_.size(), {.transient = true}),
        into_(into),
        are_on_one_server_(are_on_one_server),
        longest_part_(into.can_resume() ? into.size() : 0) {}

  RetryOutcome run() {
    outcome_.response.failure = TransferFailure{};
    while (!try_each()) {
      if (!pause()) {
        explain();
        break;
      }
    }
    return std::move(outcome_);
  }

 private:
  bool try_each() {
    worth_retrying_.clear();
    has_grown_ = false;
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      if (!failures_[i].transient) continue;
      if (try_source(i)) return true;
      const TransferFailure& failure = failures_[i];
      if (failure.transient) worth_retrying_.push_back(i);
      // Only a plain error may be about the address rather than the server.
      const bool is_about_server = failure.silent || failure.retry_after.count() > 0 ||
                                   (failure.transient && outcome_.response.status != 500);
      if (are_on_one_server_ && is_about_server) break;
    }
    return false;
  }

  /// Stays with the source for as long as each try brings more of the file in good time.
  bool try_source(std::size_t i) {
    Request& request = requests_[i];
    TransferFailure& failure = failures_[i];
    while (true) {
      outcome_.source = i;
      outcome_.response = transfer(request, into_);
      if (!outcome_.response.failure) return true;
      failure = *outcome_.response.failure;
      request.was_reached = request.was_reached || !failure.unreachable;
      if (failure.needs_patience && request.stall_timeout < longest_stall)
        request.stall_timeout *= 2;
      end_if_wait_is_too_long(failure);
      failure.transient = failure.transient && request.was_reached;
      const bool restarts = failure.must_restart && ++restarts_ <= most_restarts;
      if (restarts || !failure.transient) longest_part_ = into_.size();
      if (restarts) {
        notice(fmt::format("  {}: {}; starting again", request.name, failure.cause));
        continue;
      }
      if (allowed_ == 0 || into_.size() <= longest_part_) return false;
      longest_part_ = into_.size();
      retries_ = 0;
      if (failure.silent) {
        has_grown_ = true;
        return false;
      }
      notice(fmt::format("  {}: {}; trying again", request.name, failure.cause));
    }
  }

  /// False if it is time to give up.
  bool pause() {
    if (worth_retrying_.empty() || retries_ == allowed_) return false;
    std::chrono::seconds wait = has_grown_ ? std::chrono::seconds(0) : back_off(retries_++);
    for (const std::size_t i : worth_retrying_) wait = std::max(wait, failures_[i].retry_after);
    const std::size_t first = worth_retrying_.front();
    notice(fmt::format(
        "  {}: {}; trying again{}", requests_[first].name, failures_[first].cause,
        has_grown_ ? ""
                   : fmt::format(" in {} s (retry {} of {})", wait.count(), retries_, allowed_)));
    pause_before_retry(wait);
    return true;
  }

  void explain() {
    std::string& causes = outcome_.causes;
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      if (failures_[i].cause.empty()) continue;
      causes += fmt::format("{}{}: {}", causes.empty() ? "" : "; ",
                            without_credentials(requests_[i].url), failures_[i].cause);
      if (failures_[i].transient && retries_ > 0)
        causes += fmt::format(", after {} tries", retries_ + 1);
    }
    if (causes.empty()) causes = "no server is known";
    outcome_.lacks_network = std::ranges::none_of(requests_, &Request::was_reached);
  }

  std::vector<Request> requests_;
  /// The last of each request. One that is not transient is final.
  std::vector<TransferFailure> failures_;
  ResumableFile& into_;
  bool are_on_one_server_;
  std::int64_t longest_part_;
  int allowed_ = allowed_retries(), retries_ = 0, restarts_ = 0;
  /// Both are of the current round through the requests.
  std::vector<std::size_t> worth_retrying_;
  bool has_grown_ = false;
  RetryOutcome outcome_;
};

}  // namespace

int allowed_retries() {
  const std::string text = environment("MILLRACE_RETRIES", "6");
  const int count = parse_exactly<int>(text).value_or(-1);
  if (count < 0) {
    throw InputError(
        fmt::format("MILLRACE_RETRIES is '{}'; set it to a whole number from 0", text));
  }
  return count;
}

std::chrono::seconds back_off(int retries) {
  return std::min(std::chrono::seconds(1 << std::min(retries, 8)), longest_back_off);
}

void end_if_wait_is_too_long(TransferFailure& failure) {
  if (!failure.transient || failure.retry_after <= longest_retry_after) return;
  failure.transient = false;
  failure.cause +=
      fmt::format(", with a request to wait {} s; try again then, as {} s is the longest wait",
                  failure.retry_after.count(), longest_retry_after.count());
}

void pause_before_retry(std::chrono::seconds wait) {
  retry_sleep()(std::chrono::milliseconds(wait.count() * (1000 + (std::random_device{}() % 100))));
}

RetryOutcome transfer_with_retries(std::vector<Request> requests, ResumableFile& into,
                                   bool are_on_one_server) {
  return RetryLoop(std::move(requests), into, are_on_one_server).run();
}

std::function<void(std::chrono::milliseconds)>& retry_sleep() {
  static std::function<void(std::chrono::milliseconds)> sleep = sleep_unless_stopping;
  return sleep;
}

}  // namespace millrace::detail
