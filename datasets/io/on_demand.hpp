#pragma once

#include <atomic>
#include <memory>

namespace millrace::detail {

/// Made when it is first needed, perhaps by several threads, of which the first wins. A lock could
/// be left held in a forked child.
template <class Value>
class OnDemand {
 public:
  OnDemand() = default;
  OnDemand(const OnDemand&) = delete;
  OnDemand& operator=(const OnDemand&) = delete;
  ~OnDemand() { delete value_.load(); }

  template <class Make>
  const Value& get(const Make& make) const {
    const Value* known = value_;
    if (known != nullptr) return *known;
    auto made = std::make_unique<const Value>(make());
    return value_.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
  }

 private:
  mutable std::atomic<const Value*> value_ = nullptr;
};

}  // namespace millrace::detail
