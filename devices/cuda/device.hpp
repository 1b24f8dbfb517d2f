#pragma once

#include <memory>

#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/cuda/nvml.hpp>
#include <millrace/devices/cuda/nvtx.hpp>
#include <millrace/devices/cuda/stream.hpp>
#include <millrace/devices/device.hpp>

namespace millrace::cuda {

class CudaDevice final : public Device, private backend::Services {
 public:
  CudaDevice(int ordinal, const DeviceOptions& options,
             const std::shared_ptr<Communicators>& communicators, std::size_t rank);
  ~CudaDevice() override;

  DeviceKind kind() const override { return DeviceKind::cuda; }
  std::string name() const override { return device_name(parts_.gpu.ordinal); }
  std::string description() const override { return parts_.gpu.description; }
  DeviceCounters counters() const override { return {parts_.gpu.allocations, parts_.gpu.plans}; }
  bool supports(DType type) const override {
    return type != DType::bf16 || parts_.gpu.capability >= 80;
  }

  Stream& copy_stream() override { return copy_; }
  Stream& compute_stream() override { return compute_; }
  Stream& communication_stream() override { return communication_; }

  void abort(const std::string& reason) override;
  backend::Services& services() override { return *this; }

 private:
  void announce(const std::optional<backend::Section>& section) override {
    range_.move_to(section);
  }
  bool can_record() const override { return true; }
  void begin_recording() override { compute_.begin_capture(); }
  std::unique_ptr<backend::Recording> end_recording() override;
  void adopt_thread() override;
  std::int64_t progress() const override { return parts_.timeline->progress(); }
  backend::Activity activity() const override { return parts_.timeline->activity(); }
  std::optional<std::int64_t> free_memory() const override;
  std::optional<double> utilisation() const override { return nvml_.utilisation(); }

  std::shared_ptr<void> allocate_bytes(std::size_t bytes) override;
  std::shared_ptr<void> allocate_pinned_bytes(std::size_t bytes) override;

  template <class Memory>
  std::shared_ptr<void> share(Memory memory);
  void drain();

  DeviceParts parts_;
  CudaStream copy_;
  CudaStream compute_;
  CudaStream communication_;
  Nvml nvml_;
  SectionRange range_;
};

}  // namespace millrace::cuda
