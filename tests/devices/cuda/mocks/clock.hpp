#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace millrace::mocks {

/// A piece of work: its stream, and its place there counted from 1.
struct Moment {
  std::size_t stream = 0;
  std::uint64_t tick = 0;
};

/// A vector clock: how much of each stream's work is certain to come before some point.
class Clock {
 public:
  bool includes(Moment moment) const {
    return moment.stream < ticks_.size() && ticks_[moment.stream] >= moment.tick;
  }

  void add(Moment moment) {
    if (ticks_.size() <= moment.stream) ticks_.resize(moment.stream + 1);
    ticks_[moment.stream] = std::max(ticks_[moment.stream], moment.tick);
  }

  void join(const Clock& other) {
    for (std::size_t stream = 0; stream < other.ticks_.size(); ++stream) {
      add({stream, other.ticks_[stream]});
    }
  }

 private:
  std::vector<std::uint64_t> ticks_;
};

}  // namespace millrace::mocks
