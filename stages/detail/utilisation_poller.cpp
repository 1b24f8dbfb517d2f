#include <algorithm>
#include <chrono>

#include <millrace/base/detail/sleep.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/stages/detail/utilisation_poller.hpp>

namespace millrace::detail {

UtilisationPoller::UtilisationPoller(const Devices& devices) : sums_(devices.size()) {
  if (devices[0]->kind() != DeviceKind::cuda) return;
  thread_ = std::jthread([this, devices](const std::stop_token& stop) {
    constexpr std::chrono::milliseconds period(250);
    while (sleep_unless_stopped(period, stop)) poll(devices);
  });
}

void UtilisationPoller::poll(const Devices& devices) {
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const std::optional<double> share = devices[i]->services().utilisation();
    if (!share) continue;
    const std::scoped_lock lock(mutex_);
    sums_[i].shares += *share;
    ++sums_[i].samples;
  }
}

void UtilisationPoller::restart() {
  const std::scoped_lock lock(mutex_);
  std::ranges::fill(sums_, Sum{});
}

std::optional<double> UtilisationPoller::mean(int replica) const {
  const std::scoped_lock lock(mutex_);
  const Sum& sum = sums_.at(replica);
  return sum.samples > 0 ? std::optional(sum.shares / sum.samples) : std::nullopt;
}

}  // namespace millrace::detail
