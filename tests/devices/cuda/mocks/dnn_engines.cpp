// Which graphs have engines, and with which notes, follows what cuDNN 9.19 answers for an H100.
// The order does not: the engines that a caller has to pass over come first.

#include "mocks/dnn_engines.hpp"

#include <algorithm>

#include <millrace/devices/random.hpp>

#include "mocks/dnn_attention.hpp"

namespace millrace::mocks::dnn {
namespace {

using enum Engine::Family;
using enum Engine::Demand;
using Workspace = Engine::Workspace;

constexpr unsigned tensor_core = 1U << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
constexpr unsigned down_converts = 1U << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
constexpr unsigned narrow_sums = 1U << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
constexpr unsigned varies = 1U << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
constexpr unsigned strict_nan = 1U << CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;

constexpr Engine engines[] = {
    {.family = convolution, .demand = aligned, .plans = false},
    {.family = convolution, .demand = aligned, .workspace = Workspace::whole_device},
    {.family = convolution, .demand = aligned, .calls_cublas = true},
    {.family = convolution, .notes = tensor_core | down_converts, .demand = aligned_f32},
    {.family = convolution, .notes = tensor_core | narrow_sums | varies, .demand = aligned},
    {.family = convolution, .notes = tensor_core | varies, .demand = aligned},
    {.family = convolution, .notes = tensor_core, .demand = aligned},
    {.family = convolution, .notes = varies, .demand = f32, .workspace = Workspace::none},
    {.family = convolution, .demand = f32},
    {.family = convolution, .is_fallback = true, .notes = narrow_sums | varies},
    {.family = convolution, .is_fallback = true, .notes = strict_nan, .workspace = Workspace::none},
    {.family = attention, .notes = tensor_core, .demand = aligned, .plans = false},
    {.family = attention, .notes = tensor_core | varies, .demand = aligned},
    {.family = attention, .notes = tensor_core, .demand = aligned},
    {.family = attention, .is_fallback = true, .notes = tensor_core | varies, .demand = aligned},
    {.family = attention, .is_fallback = true, .notes = tensor_core, .demand = aligned},
};

bool is_f32(const Graph& graph) {
  return graph.nodes[0].inputs[0].type == CUDNN_DATA_FLOAT;
}

bool is_offered(const Engine& engine, const Graph& graph, bool fallback) {
  const Engines offer = machine().settings.engines;
  if (engine.is_fallback != fallback || offer == Engines::none ||
      (offer == Engines::fallback && !fallback) ||
      (offer == Engines::convolutions && engine.family != convolution)) {
    return false;
  }
  if (!std::ranges::all_of(graph.nodes, &Node::supported)) return false;
  const auto is_bf16 = [](const auto& entry) { return entry.second.type == CUDNN_DATA_BFLOAT16; };
  if (machine().settings.capability < 80 &&
      (engine.family == attention || std::ranges::any_of(graph.tensors, is_bf16))) {
    return false;
  }
  if (engine.family == attention) {
    const auto found = Attention::from(graph);
    return found &&
           (found->pass == Attention::Pass::gathering_backward) == ((engine.notes & varies) != 0);
  }
  const Node& first = graph.nodes[0];
  return graph.nodes.size() == 1 && first.name == "convolution" &&
         (!engine.calls_cublas || first.is_matmul);
}

bool fits(const Engine& engine, const Graph& graph) {
  if ((engine.demand == f32 || engine.demand == aligned_f32) && !is_f32(graph)) return false;
  if (engine.demand == nothing || engine.demand == f32) return true;
  return std::ranges::all_of(graph.tensors, [](const auto& entry) {
    return entry.second.is_virtual || entry.second.by_value || entry.second.alignment >= 16;
  });
}

std::int64_t workspace_bytes(const Engine& engine, const Graph& graph) {
  if (engine.workspace == Workspace::none) return 0;
  if (engine.workspace == Workspace::whole_device) {
    return std::int64_t{machine().settings.memory_mib} << 20U;
  }
  if (const auto found = Attention::from(graph);
      found && found->pass == Attention::Pass::repeatable_backward) {
    // It keeps the scores' 16-bit gradient, in whole tiles.
    const auto tiled = [](std::int64_t length) { return (length + 63) / 64 * 64; };
    const Integers& scores = found->scores;
    return 2 * scores[0] * scores[1] * tiled(scores[2]) * tiled(scores[3]);
  }
  // It differs between problems and engines, so that a buffer sized for another falls short.
  return graph.nodes[0].inputs[0].elements() + (131 * (1 + &engine - engines));
}

Descriptor configuration(const Descriptor& heuristics, const Engine& engine) {
  std::vector<cudnnBackendNumericalNote_t> notes;
  for (int note = 0; note < CUDNN_NUMERICAL_NOTE_TYPE_COUNT; ++note) {
    const auto named = static_cast<cudnnBackendNumericalNote_t>(note);
    if (engine.has(named)) notes.push_back(named);
  }
  std::vector<cudnnBackendBehaviorNote_t> behaviour;
  if (engine.family != convolution) behaviour.push_back(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  Descriptor described{.kind = CUDNN_BACKEND_ENGINE_DESCRIPTOR, .finalized = true};
  described.put(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, Integers{&engine - engines});
  described.put(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes);
  described.put(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, behaviour);

  Descriptor result{.kind = CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                    .finalized = true,
                    .graph = heuristics.graph,
                    .engine = &engine,
                    .device = heuristics.device};
  result.attributes[CUDNN_ATTR_ENGINECFG_ENGINE].descriptors = {
      std::make_shared<Descriptor>(described)};
  result.put(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
             Integers{workspace_bytes(engine, *heuristics.graph)});
  return result;
}

}  // namespace

void list_engines(const Call& call, Descriptor& heuristics) {
  const auto mode = heuristics.value<int>(CUDNN_ATTR_ENGINEHEUR_MODE);
  if (mode < 0 || mode >= CUDNN_HEUR_MODES_COUNT) call.breach("there is no such heuristics mode");
  auto& results = heuristics.attributes[CUDNN_ATTR_ENGINEHEUR_RESULTS].descriptors;
  for (const Engine& engine : engines) {
    if (!is_offered(engine, *heuristics.graph, mode == CUDNN_HEUR_MODE_FALLBACK)) continue;
    results.push_back(fits(engine, *heuristics.graph)
                          ? std::make_shared<Descriptor>(configuration(heuristics, engine))
                          : nullptr);
  }
}

Arithmetic begin_execution(const Descriptor& plan) {
  const Engine& engine = *plan.engine;
  Counters& counters = machine().counters;
  ++counters.executions;
  counters.fallback_executions += engine.is_fallback ? 1 : 0;

  // By device, since the order in which their threads come here depends on timing.
  const Random random =
      Random(machine().settings.seed).fork(plan.device).fork(++machine().executions[plan.device]);
  const auto fused = Attention::from(*plan.graph);
  const bool wide = fused ? fused->type == CUDNN_DATA_FLOAT : is_f32(*plan.graph);
  const Arithmetic arithmetic{.tf32 = wide && (engine.notes & tensor_core) != 0,
                              .half_inputs = (engine.notes & down_converts) != 0,
                              .narrow_partial_sums = !wide && (engine.notes & narrow_sums) != 0,
                              .tensor_cores = (engine.notes & tensor_core) != 0,
                              .calls_cublas = engine.calls_cublas,
                              .factors = fused ? fused->type : CUDNN_DATA_FLOAT,
                              .split = (engine.notes & varies) != 0 ? random.key() : 0};
  counters.tf32_executions += arithmetic.tf32 ? 1 : 0;
  counters.narrowed_executions += arithmetic.half_inputs || arithmetic.narrow_partial_sums ? 1 : 0;
  counters.varying_executions += arithmetic.split != 0 ? 1 : 0;
  return arithmetic;
}

}  // namespace millrace::mocks::dnn
