#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include <sys/mman.h>
#include <sys/resource.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/simulated/dry_device.hpp>

namespace millrace::simulated {
namespace {

/// Unused pages count against these limits, and other threads may need the room.
bool are_pages_free() {
  return std::ranges::all_of(std::array{RLIMIT_AS, RLIMIT_DATA}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
  });
}

struct DryParts {
  DryOptions options;
  backend::ScratchForecast* scratch;
  Tally* tally;
  /// Where the time of the section under way goes, if anywhere.
  Seconds* clock = nullptr;
  bool is_in_section = false;
};

class DryEvent final : public Event {
 public:
  explicit DryEvent(bool is_in_section) : is_in_section_(is_in_section) {}

  void when_done(std::function<void(std::exception_ptr)> callback) const override {
    callback(is_in_section_ ? std::make_exception_ptr(Error("a pass waits for its device"))
                            : nullptr);
  }
  std::chrono::nanoseconds since(const Event& /*earlier*/) const override { return {}; }

 private:
  bool is_in_section_;
};

class DryStream final : public Stream {
 public:
  DryStream(const DryParts& device, StreamKind kind) : Stream(kind), device_(&device) {}

  EventPtr record(Timing /*timing*/) override {
    return std::make_shared<DryEvent>(device_->is_in_section);
  }
  void wait(const Event& /*event*/) override {}
  bool fuses_pool(const TensorView& input, std::int64_t out,
                  const ops::Window& window) const override {
    return device_->scratch->fuses_pool(input, out, window);
  }

 private:
  void enqueue(ops::Any any) override {
    Tally& tally = *device_->tally;
    tally.peak = std::max(tally.peak, tally.tensors + device_->scratch->note(any));
    if (device_->clock == nullptr) return;
    any.visit([&](const auto& op) {
      *device_->clock +=
          device_->options.card->time_of(backend::Cost::of(op), device_->options.tf32);
    });
  }
  void enqueue_copy(const void* /*from*/, void* /*to*/, std::size_t /*bytes*/) override {}
  void enqueue_all_reduce(const TensorView& /*values*/) override {}

  const DryParts* device_;
};

class DryDevice final : public Device, backend::Services {
 public:
  explicit DryDevice(const DryParts& parts) : parts_(parts) {}

  DeviceKind kind() const override { return DeviceKind::simulated; }
  std::string name() const override { return "dry"; }
  std::string description() const override { return "counts memory and time"; }
  DeviceCounters counters() const override { return {}; }
  Stream& copy_stream() override { return copy_; }
  Stream& compute_stream() override { return compute_; }
  Stream& communication_stream() override { return communication_; }
  void abort(const std::string& /*reason*/) override {}
  backend::Services& services() override { return *this; }

 private:
  void announce(const std::optional<backend::Section>& section) override {
    using Part = backend::Section::Kind;
    parts_.is_in_section = section.has_value();
    parts_.clock = nullptr;
    if (!section || section->kind == Part::evaluation) return;
    Tally& tally = *parts_.tally;
    parts_.clock = section->kind == Part::update ? &tally.update : &tally.passes[section->rows];
    if (section->kind != Part::backward) *parts_.clock = {};
  }

  std::shared_ptr<void> allocate_bytes(std::size_t bytes) override {
    parts_.tally->tensors += static_cast<std::int64_t>(bytes);
    return addresses_for(bytes);
  }
  std::shared_ptr<void> allocate_pinned_bytes(std::size_t bytes) override {
    parts_.tally->pinned += static_cast<std::int64_t>(bytes);
    return addresses_for(bytes);
  }

  std::shared_ptr<void> addresses_for(std::size_t bytes) {
    constexpr std::uintptr_t most_mapped = std::uintptr_t{64} << 30U;
    const std::uintptr_t offset = used_;
    if (bytes >= unmapped - used_) throw OutOfMemory("the run needs more than any machine has");
    used_ += (bytes + 255) / 256 * 256;
    if (has_pages_ && used_ <= most_mapped) {
      void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (pages != MAP_FAILED) return {pages, [bytes](void* start) { munmap(start, bytes); }};
    }
    return {reinterpret_cast<void*>(unmapped + offset), [](void* /*start*/) {}};
  }

  /// No process has addresses from here on.
  static constexpr std::uintptr_t unmapped = std::uintptr_t{1} << 58U;

  DryParts parts_;
  DryStream copy_{parts_, StreamKind::copy};
  DryStream compute_{parts_, StreamKind::compute};
  DryStream communication_{parts_, StreamKind::communication};
  bool has_pages_ = parts_.options.has_pages && are_pages_free();
  std::uintptr_t used_ = 0;
};

}  // namespace

std::shared_ptr<Device> open_dry(const DryOptions& options, backend::ScratchForecast& scratch,
                                 Tally& tally) {
  return std::make_shared<DryDevice>(DryParts{options, &scratch, &tally});
}

}  // namespace millrace::simulated
