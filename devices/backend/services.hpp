#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include <millrace/devices/any_op.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace::backend {

/// A part of a ticket's work on one device.
struct Section {
  enum class Kind : std::uint8_t { forward, backward, update, evaluation };

  Kind kind = Kind::forward;
  /// Of this replica's share; 0 for an update.
  std::int64_t rows = 0;
  /// The micro-batches that a whole step has.
  int micro_batches = 1;
};

/// Work of the compute stream that can be enqueued again with one call, at the same addresses.
class Recording {
 public:
  virtual ~Recording() = default;

  virtual void replay() = 0;
};

/// What a device is doing. When all stand still, it tells the culprit from those that it holds up.
enum class Activity : std::uint8_t {
  idle,
  working,
  waiting_for_peers,
  faulty,  // its own work threw an error that does not name the device
};

/// Follows the scratch memory that a back end would take for ops, without taking it.
class ScratchForecast {
 public:
  virtual ~ScratchForecast() = default;

  /// Returns the most bytes that it would hold during this op.
  virtual std::int64_t note(ops::Any op) = 0;
  /// Between ops. Before the first, it is what the device allocates when it opens.
  virtual std::int64_t held() const = 0;
  /// What its streams would answer.
  virtual bool fuses_pool(const TensorView& /*input*/, std::int64_t /*out*/,
                          const ops::Window& /*window*/) const {
    return false;
  }
};

/// What a run asks of a device beside its streams. A back end overrides what it has.
class Services {
 public:
  virtual ~Services() = default;

  /// The compute stream's work from here to the next call belongs to `section`, or to none. A GPU
  /// marks it for profilers. A simulated device shares its step time out by it, so the warm-up
  /// announces every section too. Called on the issuing thread.
  virtual void announce(const std::optional<Section>& /*section*/) {}

  virtual bool can_record() const { return false; }
  /// Until `end_recording`, the calling thread's work is kept instead of done. It may only be ops
  /// and copies on the compute stream, all of them warmed up. Anything else throws `Error` and
  /// spoils the recording, as does an op that fails; the device stays usable. If this call itself
  /// throws, no recording has begun. Only before the first step.
  virtual void begin_recording() {}
  /// Must follow on the same thread, also after an error. Returns null if there was no work, and
  /// throws `Error` if the recording is spoilt. A tensor that the work names must outlive the
  /// recording's last replay, unless it was let go while recording.
  virtual std::unique_ptr<Recording> end_recording() { return nullptr; }

  /// As `Event::when_done`, but a device with plenty of brief work may do some of that first, so
  /// the call can come after those for later events. It never waits for long work, or for more
  /// work.
  virtual void when_done_at_leisure(const Event& event,
                                    std::function<void(std::exception_ptr)> callback) {
    event.when_done(std::move(callback));
  }

  /// Keeps the calling thread to the cores that are nearest to the device, if those are known.
  virtual void adopt_thread() {}

  /// Grows whenever the device finishes some work. Safe from any thread.
  virtual std::int64_t progress() const { return 0; }
  /// It waits for its peers only in a collective that its own work has reached. Safe from any
  /// thread, and never blocks.
  virtual Activity activity() const { return Activity::idle; }

  /// The bytes that are free, if the device has memory of its own.
  virtual std::optional<std::int64_t> free_memory() const { return std::nullopt; }
  /// For a device like this one that has run nothing. Safe from any thread.
  virtual std::unique_ptr<ScratchForecast> forecast_scratch(bool /*tf32*/) const {
    struct None final : ScratchForecast {
      std::int64_t note(ops::Any /*op*/) override { return 0; }
      std::int64_t held() const override { return 0; }
    };
    return std::make_unique<None>();
  }

  /// The share of the recent past in which a kernel ran, as the driver reports it. It may take a
  /// millisecond. Safe from any thread.
  virtual std::optional<double> utilisation() const { return std::nullopt; }
};

}  // namespace millrace::backend
