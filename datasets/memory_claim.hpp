#pragma once

#include <cstdint>
#include <functional>

namespace millrace {

/// Call it before allocating so many bytes for one sample, in `Dataset::get` or in a transform. If
/// the run's memory budget has no room just now, it throws something that is no `std::exception`.
/// Let that pass: the sample is begun again later. Outside `read` and `decode` it does nothing.
void claim_memory(std::int64_t bytes);

namespace detail {

/// While this lives, it takes the calling thread's claims.
class ClaimHandler {
 public:
  explicit ClaimHandler(std::function<void(std::int64_t)> handle);
  ClaimHandler(const ClaimHandler&) = delete;
  ClaimHandler& operator=(const ClaimHandler&) = delete;
  ~ClaimHandler();

 private:
  std::function<void(std::int64_t)> handle_;
  const std::function<void(std::int64_t)>* outer_;
};

}  // namespace detail
}  // namespace millrace
