#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <string>

#include <sys/mman.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/update_rule.hpp>
#include <millrace/devices/simulated/memory.hpp>

namespace millrace::simulated {
namespace {

template <class Real>
using Totals = std::array<Real, ops::AccumulateMetrics::per_class>;

/// A cell of another size has not been written yet, or was last used for something else.
template <class T>
T read_cell(const std::vector<std::byte>& cell) {
  T value{};
  if (cell.size() == sizeof(T)) std::memcpy(&value, cell.data(), sizeof(T));
  return value;
}

template <class T>
void write_cell(std::vector<std::byte>& cell, const T& value) {
  cell.resize(sizeof(T));
  std::memcpy(cell.data(), &value, sizeof(T));
}

double count_in(const std::vector<std::byte>& cell, DType type) {
  return type == DType::f64 ? read_cell<Totals<double>>(cell)[ops::AccumulateMetrics::count]
                            : read_cell<Totals<float>>(cell)[ops::AccumulateMetrics::count];
}

void write_count(std::vector<std::byte>& cell, DType type, double count) {
  static_assert(ops::AccumulateMetrics::count == 1);
  type == DType::f64 ? write_cell(cell, Totals<double>{0, count, 0})
                     : write_cell(cell, Totals<float>{0, static_cast<float>(count), 0});
}

/// Zeros that take memory only once they are written to.
std::shared_ptr<void> map_pages(std::size_t bytes, int access) {
  void* start = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw OutOfMemory("sim: there are no addresses left for " + std::to_string(bytes) +
                      " more bytes; see ulimit -v");
  }
  return {start, [bytes](void* unused) { munmap(unused, bytes); }};
}

}  // namespace

auto Memory::cells_in(const void* start, std::size_t bytes) {
  const auto* first = static_cast<Address>(start);
  return std::ranges::subrange(cells_.lower_bound(first), cells_.lower_bound(first + bytes));
}

std::shared_ptr<void> Memory::reserve(std::size_t bytes) {
  const std::shared_ptr<void> range = map_pages(bytes, PROT_NONE);
  return {range.get(), [self = shared_from_this(), bytes, held = range](void* unused) mutable {
            const std::scoped_lock lock(self->mutex_);
            const auto cells = self->cells_in(unused, bytes);
            self->cells_.erase(cells.begin(), cells.end());
            held.reset();
          }};
}

std::shared_ptr<void> Memory::pin(std::size_t bytes) {
  const std::shared_ptr<void> pages = map_pages(bytes, PROT_READ | PROT_WRITE);
  std::shared_ptr<void> owner(pages.get(),
                              [self = shared_from_this(), held = pages](void* unused) mutable {
                                const std::scoped_lock lock(self->mutex_);
                                self->pinned_.erase(static_cast<Address>(unused));
                                held.reset();
                              });
  const std::scoped_lock lock(mutex_);
  pinned_[static_cast<Address>(owner.get())] = {bytes, owner};
  return owner;
}

std::shared_ptr<void> Memory::pinned_around(const void* address) {
  const std::scoped_lock lock(mutex_);
  const auto after = pinned_.upper_bound(static_cast<Address>(address));
  if (after == pinned_.begin()) return nullptr;
  const auto& [start, pinned] = *std::prev(after);
  return address < start + pinned.bytes ? pinned.owner.lock() : nullptr;
}

void Memory::apply(const ops::Zero& op) {
  const std::scoped_lock lock(mutex_);
  for (auto& [address, cell] : cells_in(op.output.data, op.output.bytes())) {
    std::ranges::fill(cell, std::byte{});
  }
}

void Memory::apply(const ops::AccumulateMetrics& op) {
  const std::scoped_lock lock(mutex_);
  Cell& cell = cells_[op.totals.as<std::byte>()];
  const DType type = op.totals.type;
  write_count(cell, type, count_in(cell, type) + static_cast<double>(op.losses.elements()));
}

void Memory::apply(const ops::PlanUpdate& op) {
  const std::scoped_lock lock(mutex_);
  Cell& cell = cells_[op.state.as<std::byte>()];
  auto state = read_cell<ops::UpdateState>(cell);
  if (state.loss_scale == 0) state = {};
  const auto totals = read_cell<Totals<float>>(cells_[op.totals.as<std::byte>()]);
  backend::plan_update(state, op.rule, totals.data(), 0);
  write_cell(cell, state);
}

void Memory::copy(const void* from, void* to, std::size_t bytes, bool is_to_host) {
  const std::scoped_lock lock(mutex_);
  const auto found = cells_in(from, bytes);
  for (const auto& [address, cell] : std::map<Address, Cell>(found.begin(), found.end())) {
    const std::size_t offset = address - static_cast<Address>(from);
    std::byte* target = static_cast<std::byte*>(to) + offset;
    if (is_to_host) {
      std::copy_n(cell.begin(), std::min(cell.size(), bytes - offset), target);
    } else {
      cells_[target] = cell;
    }
  }
}

void Memory::sum(const std::vector<TensorView>& tensors) {
  const std::scoped_lock lock(mutex_);
  std::map<std::ptrdiff_t, double> counts;  // by offset
  for (const TensorView& tensor : tensors) {
    for (const auto& [address, cell] : cells_in(tensor.data, tensor.bytes())) {
      counts[address - tensor.as<std::byte>()] += count_in(cell, tensor.type);
    }
  }
  for (const TensorView& tensor : tensors) {
    for (const auto& [offset, count] : counts) {
      write_count(cells_[tensor.as<std::byte>() + offset], tensor.type, count);
    }
  }
}

}  // namespace millrace::simulated
