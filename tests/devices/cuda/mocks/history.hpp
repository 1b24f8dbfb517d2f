#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "mocks/clock.hpp"

namespace millrace::mocks {

enum class Use : std::uint8_t { read, write };

/// Each stream's latest read and write of each byte of one allocation.
class History {
 public:
  struct Access {
    const char* name;
    Moment moment;
    Use use;
    std::size_t begin, end;
  };

  /// A breach if `access` conflicts with an earlier one that `clock` does not include.
  void add(const Access& access, const Clock& clock);

 private:
  /// Disjoint, and keyed by their ends.
  using Ranges = std::map<std::size_t, Access>;

  static void overwrite(Ranges& ranges, const Access& access);

  std::map<std::pair<std::size_t, Use>, Ranges> by_stream_;
};

}  // namespace millrace::mocks
