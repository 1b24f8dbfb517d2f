#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/devices/mpi/module/peer_monitor.hpp>

namespace millrace::mpi {
namespace {

constexpr std::chrono::milliseconds longest_pause(1000);

double as_seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

PeerMonitor::PeerMonitor(const Ranks& ranks, Send send)
    : ranks_(&ranks), send_(std::move(send)), peers_(ranks.rank() == 0 ? ranks.size() : 1) {}

void PeerMonitor::hear(int from, const Message& message) {
  peers_.at(from).heard = now_;
  if (message.kind == Message::Kind::alive) peers_[from].sums = message.number;
}

void PeerMonitor::tick(std::int64_t sums, bool is_waiting) {
  const Clock::time_point before = std::exchange(last_tick_, Clock::now());
  now_ += std::min<Clock::duration>(last_tick_ - before, longest_pause);
  if (const auto wanted = wanted_timeout_.load(); std::exchange(timeout_, wanted) != wanted) {
    for (Peer& peer : peers_) peer.heard = now_;
  }
  if (std::exchange(sums_, sums) != sums || !is_waiting) waiting_since_ = now_;
  stuck_sum_ = timeout_.count() > 0 && now_ - waiting_since_ > timeout_ / 2 ? sums : 0;

  const auto pause = timeout_.count() > 0 ? std::min(timeout_ / 8, longest_pause) : longest_pause;
  if (now_ - last_sign_ < pause) return;
  last_sign_ = now_;
  send_(ranks_->rank() == 0 ? to_all : 0, {Message::Kind::alive, sums});
}

std::optional<std::string> PeerMonitor::silence() const {
  const auto silent =
      std::ranges::find_if(peers_, [&](auto& peer) { return is_overdue(peer.heard, timeout_); });
  if (silent == peers_.end()) return std::nullopt;
  return fmt::format(
      "{} has not answered for {:g} s (--timeout): it has died, or the network between is down",
      ranks_->name(static_cast<int>(silent - peers_.begin())), as_seconds(timeout_));
}

std::optional<std::string> PeerMonitor::delay() const {
  if (!is_overdue(waiting_since_, sum_timeout_)) return std::nullopt;
  return fmt::format("an all-reduce has waited for {:g} s", as_seconds(sum_timeout_));
}

std::string PeerMonitor::absent_from(std::int64_t sum) const {
  for (int rank = 0; rank < std::ssize(peers_) && sum > 0; ++rank) {
    if (now_ - peers_[rank].heard > timeout_ / 2) {
      return "; " + ranks_->name(rank) + " has not answered meanwhile";
    }
    if (peers_[rank].sums < sum) {
      return "; " + ranks_->name(rank) + " has not reached the all-reduce";
    }
  }
  return "";
}

bool PeerMonitor::is_overdue(Clock::duration since, std::chrono::milliseconds timeout) const {
  return timeout.count() > 0 && now_ - since > timeout;
}

}  // namespace millrace::mpi
