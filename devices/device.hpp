#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/devices/stream.hpp>
#include <millrace/devices/tensor.hpp>

namespace millrace {

class Ranks;

namespace backend {
class Services;
}

enum class DeviceKind : std::uint8_t { cpu, cuda, simulated };

/// What a device has done that a warmed-up step must not do.
struct DeviceCounters {
  std::int64_t allocations = 0;  // device and pinned
  std::int64_t plans = 0;

  bool operator==(const DeviceCounters&) const = default;
};

/// The devices of other processes that were opened together with a device, and sum with it.
struct RemoteDevices {
  /// Null if there are none.
  std::shared_ptr<Ranks> ranks;
  int count = 0;
  /// Those of lower ranks, which take the earlier shares of a batch.
  int before = 0;
};

/// A GPU, or a CPU replica. After a failure it stays failed: work is dropped, and every event
/// that was not yet done reports the error.
class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;

  virtual DeviceKind kind() const = 0;
  /// As "cuda:1" or "cpu:0".
  virtual std::string name() const = 0;
  /// The hardware, in words.
  virtual std::string description() const = 0;
  virtual DeviceCounters counters() const = 0;
  /// Whether all ops run in this type. A GPU before Ampere, such as the T4, has no bf16.
  virtual bool supports(DType /*type*/) const { return true; }
  /// Throws an `InputError` with the cure if it does not.
  void check_supports(DType type) const;

  virtual Stream& copy_stream() = 0;
  virtual Stream& compute_stream() = 0;
  virtual Stream& communication_stream() = 0;

  /// Uninitialised memory, aligned to 256 bytes, that keeps the device alive. Work enqueued before
  /// the tensor is let go may still use it. Allocating and freeing can wait for this device and its
  /// peers, so a step does neither: see `MemoryPool`.
  Tensor allocate(const Shape& shape, DType type);
  /// The same for host memory that this device's streams can copy to and from.
  Tensor allocate_pinned(const Shape& shape, DType type);

  /// Blocking copies from and to ordinary memory, after the compute stream's work so far. For
  /// set-up and tests.
  void upload(const void* from, const TensorView& to);
  void download(const TensorView& from, void* to);

  /// Blocks until all three streams are done.
  void synchronize();

  /// Fails this device, and its peers wherever they wait for it in a collective. Safe from any
  /// thread; it does not block.
  virtual void abort(const std::string& reason) = 0;

  const RemoteDevices& remote() const { return remote_; }
  /// If `auto` took this CPU although the machine has a GPU: the cause and the cure. Else empty.
  const std::string& gpu_problem() const { return gpu_problem_; }

  /// For Millrace's own stages.
  virtual backend::Services& services();
  /// For `open_devices`.
  void set_remote(RemoteDevices remote) { remote_ = std::move(remote); }
  void set_gpu_problem(std::string problem) { gpu_problem_ = std::move(problem); }

 private:
  /// `bytes` is never 0.
  virtual std::shared_ptr<void> allocate_bytes(std::size_t bytes) = 0;
  virtual std::shared_ptr<void> allocate_pinned_bytes(std::size_t bytes) = 0;

  RemoteDevices remote_;
  std::string gpu_problem_;
};

using Devices = std::vector<std::shared_ptr<Device>>;

/// The 80 GB SXM cards.
enum class SimulatedCard : std::uint8_t { a100, h100 };

/// What `sim:N` models.
struct Simulation {
  /// A device's whole training step, whatever its share. Without it, each op takes what it would
  /// on the card.
  std::optional<std::chrono::duration<double>> step;
  /// Of the link that gradients cross; 0 for no limit.
  double gigabits_per_second = 0;
  /// Without it, the times are an A100's and any model fits.
  std::optional<SimulatedCard> card;
};

struct DeviceOptions {
  /// Host threads, shared among CPU replicas; 0 for what the container allows.
  int threads = 0;
  /// Lets a GPU's f32 products round their inputs to TF32.
  bool tf32 = false;
  /// Picks only algorithms that repeat bit for bit.
  bool deterministic = false;
  /// How long a GPU may wait in one collective before it fails.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  Simulation simulation;
  /// The processes that open their devices together, to sum over all of them; null for this one.
  std::shared_ptr<Ranks> ranks;
};

/// Opens `auto` (every GPU, else the CPU), `cpu`, `cpu:N` (N replicas), `cuda` (every GPU) or
/// `cuda:0,1`. Throws `InputError`, with the cause, for a device that is not there.
Devices open_devices(std::string_view spec, const DeviceOptions& options = {});

/// The cores that this process may use, within its affinity mask and its container's quota.
int usable_cores();

/// Whether this processor has bf16 dot products, as with AVX-512 BF16.
bool cpu_multiplies_bf16();

}  // namespace millrace
