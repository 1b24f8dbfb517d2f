#include <algorithm>

#include <millrace/devices/mpi/module/stop_vote.hpp>

namespace millrace::mpi {
namespace {

constexpr int bits_of_point = 40;

std::int64_t series_of(std::int64_t point) {
  return point >> bits_of_point;
}

}  // namespace

void StopVote::begin_points() {
  std::unique_lock lock(mutex_);
  settled_.wait(lock, [&] { return error_ || (!is_holding_ && wanted_ == 0); });
  passed_ = (series_of(passed_) + 1) << bits_of_point;
}

void StopVote::wish(int wishes) {
  const std::scoped_lock lock(mutex_);
  for (const Grant& grant : grants_) {
    if (series_of(grant.point) == series_of(passed_)) wishes &= ~grant.wishes;
  }
  if ((wishes & ~wanted_) == 0) return;
  wanted_ |= wishes;
  send_(0, {Message::Kind::wish});
}

int StopVote::pass_point() {
  std::unique_lock lock(mutex_);
  settled_.wait(lock, [&] { return error_ || (!is_holding_ && wanted_ == 0); });
  if (error_) std::rethrow_exception(error_);
  ++passed_;
  int granted = 0;
  std::erase_if(grants_, [&](const Grant& grant) {
    if (grant.point == passed_) granted |= grant.wishes;
    return grant.point <= passed_;
  });
  return granted;
}

void StopVote::receive(const Message& message) {
  const std::scoped_lock lock(mutex_);
  if (message.kind == Message::Kind::wish && answers_missing_ == 0) {
    answers_missing_ = ranks_;
    proposal_ = {};
    send_(to_all, {Message::Kind::hold});
  } else if (message.kind == Message::Kind::hold) {
    is_holding_ = true;
    offered_ = wanted_;
    send_(0, {Message::Kind::held, passed_, offered_});
  } else if (message.kind == Message::Kind::held) {
    count(message);
  } else if (message.kind == Message::Kind::granted) {
    grants_.push_back({message.number, message.code});
    is_holding_ = false;
    wanted_ &= ~(offered_ | message.code);
    // Rank 0 ignores a wish that comes during a round.
    if (wanted_ != 0) send_(0, {Message::Kind::wish});
    settled_.notify_all();
  }
}

/// Only wishes of the latest series count.
void StopVote::count(const Message& answer) {
  if (series_of(answer.number) > series_of(proposal_.point)) proposal_.wishes = 0;
  proposal_.point = std::max(proposal_.point, answer.number + 1);
  if (series_of(answer.number) == series_of(proposal_.point)) proposal_.wishes |= answer.code;
  if (--answers_missing_ == 0) {
    send_(to_all, {Message::Kind::granted, proposal_.point, proposal_.wishes});
  }
}

void StopVote::fail(const std::exception_ptr& error) {
  const std::scoped_lock lock(mutex_);
  error_ = error;
  settled_.notify_all();
}

}  // namespace millrace::mpi
