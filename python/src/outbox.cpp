#include "outbox.hpp"

#include <algorithm>
#include <cerrno>

#include <sys/eventfd.h>
#include <unistd.h>

#include <millrace/base/error.hpp>

namespace millrace::python {
namespace {

Error cancellation() {
  return Error("the loop has left");
}

}  // namespace

Outbox::Outbox(int depth)
    : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), least_depth_(depth), depth_(depth) {
  if (event_ < 0) throw_file_error("cannot make an event for the loader", errno);
}

Outbox::~Outbox() {
  close(event_);
}

// Only the graph's lock calls it, so nothing else raises the count meanwhile.
bool Outbox::reserve() {
  if (under_way_ >= depth_) return false;
  ++under_way_;
  return true;
}

int Outbox::note_size(std::size_t bytes) {
  const std::size_t fitting = (std::size_t{4} << 20U) / std::max<std::size_t>(bytes, 1);
  return depth_ = std::max<int>(least_depth_, std::min<std::size_t>(fitting, most_batches));
}

void Outbox::put(HostBatch batch, const Async<>& done) {
  {
    const std::scoped_lock lock(mutex_);
    throw_if_cancelled();
    ready_.emplace_back(std::move(batch), done);
  }
  wake();
}

std::optional<HostBatch> Outbox::take() {
  std::unique_lock lock(mutex_);
  if (ready_.empty()) {
    eventfd_t wakes = 0;
    eventfd_read(event_, &wakes);
    return std::nullopt;
  }
  auto [batch, done] = std::move(ready_.front());
  ready_.pop_front();
  lock.unlock();
  --under_way_;
  done.finish();
  return std::move(batch);
}

void Outbox::cancel() {
  std::unique_lock lock(mutex_);
  is_cancelled_ = true;
  const auto dropped = std::exchange(ready_, {});
  lock.unlock();
  for (const auto& [batch, done] : dropped) done.fail(std::make_exception_ptr(cancellation()));
}

void Outbox::throw_if_cancelled() const {
  if (is_cancelled_) throw cancellation();
}

void Outbox::wake() const {
  eventfd_write(event_, 1);
}

}  // namespace millrace::python
