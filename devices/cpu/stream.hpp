#pragma once

#include <memory>

#include <millrace/devices/cpu/collective.hpp>
#include <millrace/devices/cpu/executor.hpp>
#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace::cpu {

/// What a replica's streams share. The executor's thread keeps the last two alive for its tasks.
struct DeviceParts {
  int rank;
  std::shared_ptr<Executor> executor;
  std::shared_ptr<Kernels> kernels;
  std::shared_ptr<Collective> collective;  // null for a lone replica

  std::string name() const { return "cpu:" + std::to_string(rank); }
};

/// `Services::when_done_at_leisure`.
void when_done_at_leisure(const Event& event, std::function<void(std::exception_ptr)> callback);

/// Turns each piece of work into a task of the device's executor.
class CpuStream final : public Stream {
 public:
  CpuStream(const DeviceParts& device, StreamKind kind) : Stream(kind), device_(&device) {}

  EventPtr record(Timing timing) override;
  void wait(const Event& event) override;
  bool fuses_pool(const TensorView& input, std::int64_t out,
                  const ops::Window& window) const override;

 private:
  void enqueue(ops::Any any) override;
  void enqueue_copy(const void* from, void* to, std::size_t bytes) override;
  void enqueue_all_reduce(const TensorView& values) override;

  template <class Op>
  void defer(const Op& op);
  void defer(const ops::Custom& op);

  const DeviceParts* device_;
};

}  // namespace millrace::cpu
