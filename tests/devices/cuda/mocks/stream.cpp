#include "mocks/stream.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "mocks/capture.hpp"

namespace millrace::mocks {
namespace {

/// A stream's number is used again once it is gone, to keep the clocks short.
struct Slot {
  std::shared_ptr<Stream> stream;
  cudaStream_t handle = nullptr;
  std::uint64_t ticks = 0;
};

std::vector<Slot>& slots() {
  static auto* const all = new std::vector<Slot>;
  return *all;
}

bool writes_pinned(const Range& range) {
  return range.use == Use::write && range.allocation->device == pinned;
}

void count(const Work& work) {
  Usage& usage = machine().usage[work.name];
  ++usage.calls;
  usage.blocks = std::max(usage.blocks, work.blocks);
  if (work.notes_own_ranges) return;
  for (const Range& range : work.ranges) usage.bytes += static_cast<std::int64_t>(range.size);
}

void spoil_results(const Work& work) {
  for (const Range& range : work.ranges) {
    if (range.use == Use::write) std::fill_n(range.data(), range.size / 8 * 4, std::byte{0});
  }
}

}  // namespace

std::function<void(Stream&, Lock&)> unlocked(std::function<void()> compute) {
  return [compute = std::move(compute)](Stream& /*stream*/, Lock& lock) {
    lock.unlock();
    compute();
    lock.lock();
  };
}

Stream::Stream(int device, std::size_t id, std::uint64_t ticks)
    : device_(device),
      id_(id),
      enqueued_(ticks),
      finished_(ticks),
      random_(Random(machine().settings.seed).fork(id)) {}

cudaStream_t Stream::create(int device) {
  static std::uintptr_t handles = 0x1000;
  auto slot = std::ranges::find(slots(), nullptr, &Slot::stream);
  if (slot == slots().end()) slot = slots().emplace(slot);
  slot->stream = std::make_shared<Stream>(device, slot - slots().begin(), slot->ticks);
  slot->handle = reinterpret_cast<cudaStream_t>(++handles);
  std::thread([stream = slot->stream] { stream->serve(); }).detach();
  return slot->handle;
}

std::shared_ptr<Stream> Stream::find(const Call& call, cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    call.breach("use of the legacy stream, or another default one");
  }
  const auto slot = std::ranges::find(slots(), handle, &Slot::handle);
  if (slot == slots().end()) call.breach("the stream was destroyed, or never made");
  return slot->stream;
}

std::shared_ptr<Stream> Stream::find_current(const Call& call, cudaStream_t handle) {
  auto stream = find(call, handle);
  call.require_current(stream->device(), "the stream");
  return stream;
}

cudaError_t Stream::begin(Call& call, const char* name, cudaError_t injected) {
  if (capture_ && capture_->invalidated) return cudaErrorStreamCaptureInvalidated;
  if (!capture_) count_call(call.name());
  return call.begin_as(name != nullptr ? name : call.name(), device_, injected);
}

void Stream::hold_behind(const OpenCollective& collective) {
  count_call("a collective");
  if (!collective.expired()) holds_.emplace_back(collective, calls_);
}

void Stream::count_call(const char* name) {
  ++calls_;
  while (!holds_.empty() && holds_.front().first.expired()) holds_.pop_front();
  if (holds_.empty() || calls_ - holds_.front().second <= machine().settings.launch_queue) return;
  shim::breach(std::string(name) + ": this can deadlock, because the launch queue of device " +
               std::to_string(device_) + " is full behind a half-launched collective");
}

void Stream::enqueue(Work work) {
  if (capture_) return capture_->add(*this, std::move(work));
  if (reserved_) {
    shim::breach(std::string(work.name) +
                 ": it overtakes a collective that still reports ncclInProgress on this stream");
  }
  for (const Range& range : work.ranges) {
    if (!writes_pinned(range)) continue;
    ++range.allocation->pending_writes;
    stop_watching(range);
  }
  ++enqueued_;
  for (const Range& range : work.ranges) {
    if (range.use == Use::read && range.allocation->device == pinned)
      watch(range, {id_, enqueued_});
  }
  queue_.push_back({std::move(work), machine().host_clock, machine().resumes});
  has_work_.notify_one();
}

void Stream::note(const char* name, const Range& range) {
  if (range.allocation->freed) shim::breach(std::string(name) + ": its memory was freed");
  if (range.size == 0) return;
  range.allocation->history.add(
      {name, {id_, finished_ + 1}, range.use, range.offset, range.offset + range.size}, clock_);
}

Clock Stream::wait(Lock& lock) const {
  machine().progress.wait(lock, [this, last = enqueued_] { return finished_ >= last; });
  return finished_clock_;
}

void Stream::destroy() {
  slots()[id_].handle = nullptr;
  destroyed_ = true;
  has_work_.notify_one();
}

void Stream::serve() {
  Lock lock(machine().mutex);
  while (true) {
    has_work_.wait(lock, [this] { return destroyed_ || !queue_.empty(); });
    if (queue_.empty()) break;
    run(queue_.front(), lock);
    queue_.pop_front();
    ++finished_;
    finished_clock_ = clock_;
    machine().progress.notify_all();
  }
  slots()[id_] = {.ticks = finished_};
}

void Stream::run(Pending& pending, Lock& lock) {
  const Work& work = pending.work;
  dawdle(lock);
  if (work.effect == Effect::crash) machine().crashed.insert(device_);
  if (work.effect == Effect::stall) {
    machine().progress.wait(lock, [&] { return machine().resumes != pending.resumes; });
  }
  clock_.join(pending.host_clock);
  finished_clock_ = clock_;
  clock_.add({id_, finished_ + 1});
  if (health(device_) == cudaSuccess) {
    if (!work.ranges.empty()) count(work);
    if (machine().settings.computes || work.ranges.empty()) {
      if (!work.notes_own_ranges) {
        for (const Range& range : work.ranges) note(work.name, range);
      }
      work.body(*this, lock);
      if (work.effect == Effect::wrong && !work.notes_own_ranges) spoil_results(work);
    }
  }
  for (const Range& range : work.ranges) {
    if (writes_pinned(range)) --range.allocation->pending_writes;
  }
}

void Stream::dawdle(Lock& lock) {
  const std::uint64_t draw = random_.next();
  if (machine().settings.seed == 0 || draw % 16 != 0) return;
  const std::uint64_t longest = draw % 512 == 0 ? 3000 : 200;
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds((draw >> 16U) % longest));
  lock.lock();
}

Clock drain(Call& call, int device) {
  Clock done;
  for (const Slot& slot : std::vector(slots())) {
    if (!slot.stream || (device >= 0 && slot.stream->device() != device)) continue;
    done.join(slot.stream->wait(call.lock()));
  }
  return done;
}

}  // namespace millrace::mocks
