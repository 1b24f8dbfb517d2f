#include <algorithm>
#include <array>
#include <exception>
#include <mutex>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/environment.hpp>
#include <millrace/devices/cuda/capture.hpp>
#include <millrace/devices/cuda/cudnn/library.hpp>
#include <millrace/devices/cuda/timing.hpp>

namespace millrace::cuda::cudnn {
namespace {

std::size_t bytes_needed(const Plan& plan, std::size_t staging_bytes) {
  return Library::whole_blocks(plan.workspace_bytes) + staging_bytes;
}

}  // namespace

const Plan* Library::plan_for(const Problem& problem, std::size_t staging_bytes, const Trial& trial,
                              const Vetting& preferred) {
  auto found = plans_.find(problem);
  if (found == plans_.end()) {
    Capture::forbid("run an op that was not warmed up and needs a plan from cuDNN");
    found = plans_.emplace(problem, choose_or_fall_back(problem, staging_bytes, trial, preferred))
                .first;
    ++gpu_.plans;
  }
  std::optional<Plan>& plan = found->second;
  if (!plan) return nullptr;
  // Ops whose channels were padded share a plan with those that need no staging.
  workspace_.reserve(bytes_needed(*plan, staging_bytes));
  return &*plan;
}

bool Library::has_plan(const Problem& problem) const {
  const auto found = plans_.find(problem);
  return found != plans_.end() && found->second;
}

std::byte* Library::staging(const Plan& plan) const {
  return workspace_.data() + whole_blocks(plan.workspace_bytes);
}

void Library::execute(const Plan& plan, std::initializer_list<Binding> bindings) const {
  constexpr std::size_t room = static_cast<std::size_t>(Role::intermediate);
  std::array<std::int64_t, room> ids{};
  std::array<const void*, room> addresses{};
  std::size_t count = 0;
  for (const Binding& binding : bindings) {
    if (binding.address == nullptr) continue;
    ids.at(count) = static_cast<std::int64_t>(binding.role);
    addresses.at(count++) = binding.address;
  }
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids.data())
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count,
           static_cast<const void*>(addresses.data()))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
           static_cast<void*>(workspace_.data()))
      .finalize();
  check(cudnnBackendExecute(handle_.get(), plan.descriptor.get(), pack.get()), "running a plan");
}

Target Library::start() {
  if (handle_.get() == nullptr) {
    // The process's first handle must be made before any other thread makes one.
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    decltype(handle_) handle(gpu_.ordinal,
                             [](cudnnHandle_t* made) { check(cudnnCreate(made), "starting"); });
    check(cudnnSetStream(handle.get(), stream_), "starting");
    handle_ = std::move(handle);
    if (const std::filesystem::path folder = find_cache_folder(); !folder.empty()) {
      cache_.emplace(folder / "cudnn",
                     fmt::format("{}, {} multiprocessors, cuDNN {} for CUDA {}", gpu_.description,
                                 gpu_.multiprocessors, version(), cudnnGetCudartVersion()));
    }
  }
  return {.options = gpu_.options,
          .ample_workspace = ample_share_of(gpu_.memory_bytes),
          .ordinal = gpu_.ordinal,
          .library = handle_.get(),
          .cache = cache_ ? &*cache_ : nullptr};
}

std::optional<Plan> Library::choose_or_fall_back(const Problem& problem, std::size_t staging_bytes,
                                                 const Trial& trial, const Vetting& preferred) {
  try {
    return choose(problem, staging_bytes, trial, preferred);
  } catch (const Refusal& refusal) {
    throw_if_sticky(stream_);
    if (problem.layer == Layer::convolution) throw;
    gpu_.notice_once(fmt::format("{}; using a plain path, which is slower", refusal.what()));
    return std::nullopt;
  }
}

Plan Library::choose(const Problem& problem, std::size_t staging_bytes, const Trial& trial,
                     const Vetting& preferred) {
  if (const std::string limit = limit_on(problem, platform()); !limit.empty()) throw Refusal(limit);
  const std::size_t kept_bytes = workspace_.size();
  std::vector<Plan> plans = working_plans(problem, staging_bytes, trial, preferred);
  std::vector<float> times(plans.size());
  for (std::size_t i = 0; plans.size() > 1 && i < plans.size(); ++i) {
    // An allocation that failed for a later candidate has left no workspace.
    workspace_.reserve(bytes_needed(plans[i], staging_bytes));
    times[i] = milliseconds_for(gpu_.ordinal, stream_, [&] { trial(plans[i]); });
  }
  Plan& best = plans[std::ranges::min_element(times) - times.begin()];
  workspace_.resize(std::max(kept_bytes, bytes_needed(best, staging_bytes)));
  if (best.is_fallback) {
    gpu_.notice_once(
        fmt::format("cuDNN has only a fallback engine for {}; it may be slow", to_string(problem)));
  }
  return std::move(best);
}

std::vector<Plan> Library::working_plans(const Problem& problem, std::size_t staging_bytes,
                                         const Trial& trial, const Vetting& preferred) {
  std::exception_ptr lack_of_memory;
  std::string failure;
  const auto works = [&](const Plan& plan) {
    try {
      workspace_.reserve(bytes_needed(plan, staging_bytes));
      trial(plan);
      // The caller may free what the trial writes to.
      cuda::check(cudaStreamSynchronize(stream_), "trying a plan of cuDNN");
      return !preferred || preferred(plan);
    } catch (const OutOfMemory&) {
      // What memory is free must not decide the bits of a run that is to repeat.
      if (gpu_.options.deterministic || problem.layer != Layer::convolution) throw;
      lack_of_memory = std::current_exception();
    } catch (const Refusal& refusal) {
      throw_if_sticky(stream_);
      failure = refusal.what();
    }
    return false;
  };
  std::vector<Plan> plans = make_plans(start(), problem, works);
  if (!plans.empty()) return plans;
  if (preferred) return working_plans(problem, staging_bytes, trial, {});

  if (lack_of_memory && failure.empty()) std::rethrow_exception(lack_of_memory);
  std::string cause = fmt::format("cuDNN {} has no engine for {}", version(), to_string(problem));
  if (!failure.empty()) cause += " that works (" + failure + ")";
  if (problem.layer == Layer::convolution) {
    cause += "; try a smaller --batch-size or another --precision";
    if (gpu_.options.deterministic) cause += ", or leave out --deterministic";
  }
  throw Refusal(cause);
}

}  // namespace millrace::cuda::cudnn
