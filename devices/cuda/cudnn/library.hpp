#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <vector>

#include <millrace/devices/cuda/cudnn/engines.hpp>
#include <millrace/devices/cuda/cudnn/limits.hpp>
#include <millrace/devices/cuda/gpu.hpp>
#include <millrace/devices/cuda/workspace.hpp>

namespace millrace::cuda::cudnn {

struct Binding {
  Role role;
  const void* address;  // null if the graph has no such tensor
};

/// cuDNN for one stream: its handle, its plans and the one workspace that they share. It starts at
/// the first plan, so a model without convolutions pays nothing. The device must be current.
class Library {
 public:
  /// Runs an op with a plan, such that running it again changes nothing.
  using Trial = std::function<void(const Plan&)>;

  Library(Gpu& gpu, cudaStream_t stream) : gpu_(gpu), stream_(stream), workspace_(gpu, stream) {}

  Platform platform() const { return {gpu_.capability, static_cast<int>(cudnnGetVersion())}; }

  /// The plan for a problem. Only the first call for it may wait, allocate, or run `trial`: once
  /// for each candidate, to pass over those that fail, and again to time a convolution's. With no
  /// plan that works, a convolution throws the cause, and attention gets null and a notice.
  /// Those that are not `preferred` are taken only if no other works.
  const Plan* plan_for(const Problem& problem, std::size_t staging_bytes, const Trial& trial,
                       const Vetting& preferred = {});
  /// Whether `plan_for` has given it a plan.
  bool has_plan(const Problem& problem) const;

  /// The `staging_bytes` that the caller may use beside a plan, aligned to 256. `plan_for` can move
  /// them, also from one trial to the next.
  std::byte* staging(const Plan& plan) const;

  void execute(const Plan& plan, std::initializer_list<Binding> bindings) const;

  /// Rounds up so that what follows is aligned too.
  static std::size_t whole_blocks(std::size_t bytes) { return (bytes + 255) / 256 * 256; }

 private:
  Target start();
  std::optional<Plan> choose_or_fall_back(const Problem& problem, std::size_t staging_bytes,
                                          const Trial& trial, const Vetting& preferred);
  /// Throws a `Refusal` if there is none.
  Plan choose(const Problem& problem, std::size_t staging_bytes, const Trial& trial,
              const Vetting& preferred);
  std::vector<Plan> working_plans(const Problem& problem, std::size_t staging_bytes,
                                  const Trial& trial, const Vetting& preferred);

  Gpu& gpu_;
  cudaStream_t stream_;
  Handle<cudnnHandle_t, cudnnDestroy> handle_;
  std::optional<PlanCache> cache_;
  std::map<Problem, std::optional<Plan>> plans_;
  Workspace workspace_;
};

}  // namespace millrace::cuda::cudnn
