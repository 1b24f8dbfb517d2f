#include "mocks/history.hpp"

#include <string>

#include "shim/breach.hpp"

namespace millrace::mocks {
namespace {

std::string describe(const History::Access& access) {
  return std::string(access.name) + (access.use == Use::write ? " writes" : " reads") + " bytes " +
         std::to_string(access.begin) + " to " + std::to_string(access.end) + " on stream " +
         std::to_string(access.moment.stream);
}

}  // namespace

void History::add(const Access& access, const Clock& clock) {
  for (const auto& [key, ranges] : by_stream_) {
    const auto [stream, use] = key;
    if (stream == access.moment.stream || (use == Use::read && access.use == Use::read)) continue;
    for (auto other = ranges.upper_bound(access.begin);
         other != ranges.end() && other->second.begin < access.end; ++other) {
      if (clock.includes(other->second.moment)) continue;
      shim::breach("use across streams without an event: " + describe(other->second) + ", and " +
                   describe(access));
    }
  }
  overwrite(by_stream_[{access.moment.stream, access.use}], access);
}

void History::overwrite(Ranges& ranges, const Access& access) {
  auto old = ranges.upper_bound(access.begin);
  while (old != ranges.end() && old->second.begin < access.end) {
    if (old->second.begin < access.begin) {
      Access left = old->second;
      left.end = access.begin;
      ranges.emplace(left.end, left);
    }
    if (old->second.end > access.end) {
      old->second.begin = access.end;
      break;
    }
    old = ranges.erase(old);
  }
  ranges.emplace(access.end, access);
}

}  // namespace millrace::mocks
