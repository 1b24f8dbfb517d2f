#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <millrace/devices/ops.hpp>
#include <millrace/devices/update_ops.hpp>

namespace millrace::simulated {

/// The memory of devices that were opened together. A device tensor is a range of addresses with no
/// pages behind it. The few values that the host steers by, which are the counts of targets and the
/// update's state, are kept aside in cells. Every loss is 0. Safe from any thread.
class Memory : public std::enable_shared_from_this<Memory> {
 public:
  std::shared_ptr<void> reserve(std::size_t bytes);
  /// Zeros, which take memory once they are written to. A snapshot of the weights never is.
  std::shared_ptr<void> pin(std::size_t bytes);
  /// The pinned allocation around an address; null for a device's address.
  std::shared_ptr<void> pinned_around(const void* address);

  /// The ops that change cells.
  void apply(const ops::Zero& op);
  void apply(const ops::AccumulateMetrics& op);
  void apply(const ops::PlanUpdate& op);
  /// Copies the cells among these bytes.
  void copy(const void* from, void* to, std::size_t bytes, bool is_to_host);
  /// Gives each tensor the sums of the cells in all of them.
  void sum(const std::vector<TensorView>& tensors);

 private:
  using Address = const std::byte*;
  using Cell = std::vector<std::byte>;

  struct Pinned {
    std::size_t bytes;
    std::weak_ptr<void> owner;
  };

  auto cells_in(const void* start, std::size_t bytes);

  std::mutex mutex_;
  std::map<Address, Cell> cells_;
  std::map<Address, Pinned> pinned_;
};

}  // namespace millrace::simulated
