#pragma once

#include <utility>

namespace millrace::backend {

/// While one lives, nobody wants the results of the layers and losses that its thread enqueues. A
/// back end may then just build their plans and reserve their scratch memory, and leave any values
/// in their outputs. A CPU does, since a large model's pass takes it seconds.
class WarmUp {
 public:
  WarmUp() : was_on_(std::exchange(flag(), true)) {}
  WarmUp(const WarmUp&) = delete;
  WarmUp& operator=(const WarmUp&) = delete;
  ~WarmUp() { flag() = was_on_; }

  static bool is_on() { return flag(); }

 private:
  static bool& flag() {
    thread_local bool is_on = false;
    return is_on;
  }

  bool was_on_;
};

}  // namespace millrace::backend
