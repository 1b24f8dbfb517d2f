#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>

#include <millrace/devices/any_op.hpp>

namespace millrace {

/// A point in a stream's work. Only `Stream::record` makes one, so no wait can precede its record.
class Event {
 public:
  virtual ~Event() = default;

  /// Calls `callback` once the point is reached, or with the error that the device met instead.
  /// The call comes at once or from a thread of the device; it must be brief and must not throw.
  /// It comes even if the event is let go first.
  virtual void when_done(std::function<void(std::exception_ptr)> callback) const = 0;

  /// Both events are timed, done, and of one device.
  virtual std::chrono::nanoseconds since(const Event& earlier) const = 0;
};

using EventPtr = std::shared_ptr<const Event>;

enum class Timing : std::uint8_t { off, on };

/// A device has one stream of each kind. They are in the order of their urgency.
enum class StreamKind : std::uint8_t { communication, copy, compute };

/// An ordered queue of a device's work. Calls return before the work is done, so its memory must
/// stay untouched until then. Any thread may use a stream, one at a time.
class Stream {
 public:
  explicit Stream(StreamKind kind) : kind_(kind) {}
  virtual ~Stream() = default;

  StreamKind kind() const { return kind_; }

  /// Takes any op, as in `run(ops::Relu{input, output})`. Throws an `Error` that names the op if
  /// its tensors do not fit together.
  void run(ops::Any op);

  /// Whether a convolution of this input to `out` channels may have an `ops::FusedPool` here.
  virtual bool fuses_pool(const TensorView& /*input*/, std::int64_t /*out*/,
                          const ops::Window& /*window*/) const {
    return false;
  }

  /// Between this device's memory and pinned memory, in any direction. The sizes must be equal.
  void copy(const TensorView& from, const TensorView& to);

  /// Sums bf16, f32 or f64 `values` in place over the devices that were opened together. All of
  /// them make the same calls in the same order, on their communication streams, each from a thread
  /// of its own; all get the same bits.
  void all_reduce(const TensorView& values);

  virtual EventPtr record(Timing timing) = 0;
  EventPtr record() { return record(Timing::off); }
  /// Holds later work back until `event`, which may belong to any device of the same kind.
  virtual void wait(const Event& event) = 0;

  /// Blocks until the work so far is done. Throws if the device has failed.
  void synchronize();

 private:
  /// A back end's one entry point for ops. The op has passed its checks, and lives only for the
  /// call.
  virtual void enqueue(ops::Any op) = 0;
  virtual void enqueue_copy(const void* from, void* to, std::size_t bytes) = 0;
  virtual void enqueue_all_reduce(const TensorView& values) = 0;

  StreamKind kind_;
};

}  // namespace millrace
