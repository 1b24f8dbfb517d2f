#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <utility>

#include <dlfcn.h>
#include <fmt/format.h>

#include <millrace/devices/cuda/cudnn/deprecated.hpp>
#include <millrace/devices/cuda/cudnn/engines.hpp>

namespace millrace::cuda::cudnn {
namespace {

constexpr std::size_t most_timed = 8;

/// These round or transform their inputs, or round their partial sums.
constexpr std::array inexact_notes{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                   CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                                   CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD};

template <class Note>
bool has_note(const Descriptor& engine, Descriptor::Name name, Descriptor::Type type, Note note) {
  std::array<Note, 32> notes{};
  const std::size_t count = engine.read(name, type, notes.size(), notes.data());
  return std::ranges::count(std::span(notes).first(std::min(count, notes.size())), note) > 0;
}

std::vector<Descriptor> ask_heuristic(const Target& target, const Graph& graph,
                                      cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.get())
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .link(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, target.description);
  if (!heuristic.try_finalize()) return {};

  const auto read = [&](std::size_t room, void* values) {
    return heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, room,
                          values);
  };
  std::vector<Descriptor> results(read(0, nullptr));
  if (results.empty()) return {};
  std::vector<cudnnBackendDescriptor_t> pointers;
  for (Descriptor& result : results) {
    result = Descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    pointers.push_back(result.get());
  }
  // The first count is only a bound.
  results.resize(
      std::min(results.size(), read(pointers.size(), static_cast<void*>(pointers.data()))));
  return results;
}

/// From the engine, or else from `serialized`, which an earlier plan of it gave.
std::optional<Descriptor> finalized_plan(const Target& target, const Engine& engine,
                                         const std::string& serialized = "") {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, target.ordinal);
  if (serialized.empty()) {
    plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.configuration.get());
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, serialized.size(),
             serialized.data());
  }
  if (target.library != nullptr) {
    plan.set(deprecated::plan_handle, CUDNN_TYPE_HANDLE, target.library);
  }
  plan.link(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, target.description);
  if (!plan.try_finalize()) return std::nullopt;
  return plan;
}

std::optional<Descriptor> load_plan(const Target& target, const Engine& engine,
                                    const std::string& key) try {
  const std::optional<std::string> serialized = target.cache->load(key);
  return serialized ? finalized_plan(target, engine, *serialized) : std::nullopt;
} catch (const Refusal&) {
  return std::nullopt;
}

void store_plan(const Target& target, const Descriptor& plan, const std::string& key) try {
  const auto read = [&](std::size_t room, char* text) {
    return plan.read(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, room, text);
  };
  std::string serialized(read(0, nullptr), '\0');
  serialized.resize(read(serialized.size(), serialized.data()));
  target.cache->store(key, serialized);
} catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): not every engine can be serialised
}

/// A plan that has yet to be vetted.
struct Candidate {
  Plan plan;
  std::string key;  // empty if it is not for the cache
  bool is_loaded = false;
};

std::size_t workspace_of(const Descriptor& plan) {
  std::int64_t bytes = 0;
  plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
  return static_cast<std::size_t>(bytes);
}

/// `place` is the engine's among those that `find_engines` gives in that `mode`.
std::optional<Candidate> make_candidate(const Target& target, const Problem& problem, Engine engine,
                                        cudnnBackendHeurMode_t mode, int place) {
  std::string key;
  std::optional<Descriptor> descriptor;
  if (engine.needs_compiling && target.cache != nullptr) {
    key = fmt::format("{}; tf32 {}, deterministic {}, mode {}, engine {}", key_of(problem),
                      target.options.tf32, target.options.deterministic, static_cast<int>(mode),
                      place);
    descriptor = load_plan(target, engine, key);
  }
  const bool is_loaded = descriptor.has_value();
  if (!is_loaded) descriptor = finalized_plan(target, engine);
  if (!descriptor) return std::nullopt;
  const std::size_t bytes = workspace_of(*descriptor);
  return Candidate{
      {std::move(engine), std::move(*descriptor), bytes, mode == CUDNN_HEUR_MODE_FALLBACK},
      key,
      is_loaded};
}

/// The cache never decides which engine runs: a loaded plan that fails is compiled, and tried
/// again.
bool vet(const Target& target, Candidate& candidate, const Vetting& works) {
  Plan& plan = candidate.plan;
  if (candidate.is_loaded) {
    if (works(plan)) return true;
    std::optional<Descriptor> compiled = finalized_plan(target, plan.engine);
    if (!compiled) return false;
    plan.descriptor = std::move(*compiled);
    plan.workspace_bytes = workspace_of(plan.descriptor);
  }
  if (!works(plan)) return false;
  if (!candidate.key.empty()) store_plan(target, plan.descriptor, candidate.key);
  return true;
}

/// Unless something holds NVRTC, cuDNN loads and unloads it again and again. NVRTC opens its
/// builtins by name alone, and CUDA 13's wheel gives it no path to them.
const void* hold_compiler() {
  void* compiler = dlopen(fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000).c_str(), RTLD_NOW);
  void* version = compiler != nullptr ? dlsym(compiler, "nvrtcVersion") : nullptr;
  int major = 0;
  int minor = 0;
  Dl_info place{};
  if (version == nullptr || dladdr(version, &place) == 0 ||
      reinterpret_cast<int (*)(int*, int*)>(version)(&major, &minor) != 0) {
    return nullptr;
  }
  const std::string name = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  return dlopen(std::filesystem::path(place.dli_fname).replace_filename(name).c_str(), RTLD_NOW);
}

bool must_repeat(const Target& target, const Problem& problem) {
  return problem.layer == Layer::attention ? !problem.adds : target.options.deterministic;
}

}  // namespace

std::vector<Engine> find_engines(const Target& target, const Problem& problem,
                                 cudnnBackendHeurMode_t mode) {
  [[maybe_unused]] static const void* const compiler = hold_compiler();

  const bool keeps_f32 = problem.type == DType::f32 && !target.options.tf32;
  const auto graph = std::make_shared<const Graph>(problem, target.library);
  std::vector<Engine> engines;
  for (Descriptor& configuration : ask_heuristic(target, *graph, mode)) {
    const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t pointer = engine.get();
    configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                       static_cast<void*>(&pointer));
    const auto is = [&](cudnnBackendNumericalNote_t note) {
      return has_note(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, note);
    };
    const bool uses_tensor_cores = is(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    if (std::ranges::any_of(inexact_notes, is) || (keeps_f32 && uses_tensor_cores) ||
        (must_repeat(target, problem) && is(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC))) {
      continue;
    }
    engines.push_back({graph, std::move(configuration), uses_tensor_cores,
                       has_note(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)});
  }
  return engines;
}

std::vector<Plan> make_plans(const Target& target, const Problem& problem, const Vetting& works) {
  const std::size_t wanted =
      must_repeat(target, problem) || problem.layer == Layer::attention ? 1 : most_timed;
  std::vector<Plan> plans;
  std::vector<Candidate> greedy;
  // Each try compiles for half a second, and some thirty configurations tend to fail alike.
  int compilations_left = 3;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (int place = 0; Engine& engine : find_engines(target, problem, mode)) {
      ++place;
      if (engine.needs_compiling && (!plans.empty() || compilations_left-- <= 0)) continue;
      auto candidate = make_candidate(target, problem, std::move(engine), mode, place);
      if (!candidate) continue;
      if (candidate->plan.workspace_bytes > target.ample_workspace) {
        greedy.push_back(std::move(*candidate));
      } else if (vet(target, *candidate, works)) {
        plans.push_back(std::move(candidate->plan));
        if (plans.size() == wanted) break;
      }
    }
    if (!plans.empty()) return plans;
  }
  // Attention has a plain path, which needs little memory.
  if (problem.layer == Layer::attention) return plans;
  std::ranges::stable_sort(greedy, {}, [](const auto& each) { return each.plan.workspace_bytes; });
  for (Candidate& candidate : greedy) {
    if (!vet(target, candidate, works)) continue;
    plans.push_back(std::move(candidate.plan));
    break;
  }
  return plans;
}

}  // namespace millrace::cuda::cudnn
