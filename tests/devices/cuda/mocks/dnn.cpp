// cuDNN's handles, and the calls that finalize and execute.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <thread>

#include "mocks/dnn_binding.hpp"
#include "mocks/dnn_engines.hpp"
#include "mocks/stream.hpp"

using namespace millrace::mocks;
using namespace millrace::mocks::dnn;

namespace {

struct Handle {
  int device;
  cudaStream_t stream = nullptr;
  bool busy = false;
};

/// Handles are numbers that are never used again.
std::map<cudnnHandle_t, Handle>& handles() {
  static auto* const all = new std::map<cudnnHandle_t, Handle>;
  return *all;
}

/// Real calls take time, during which another thread could come in.
void linger(Call& call, bool& busy, int microseconds) {
  if (machine().settings.seed == 0) return;
  busy = true;
  call.lock().unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
  call.lock().lock();
  busy = false;
}

Handle& use(Call& call, cudnnHandle_t handle) {
  static millrace::Random random(machine().settings.seed);
  const auto found = handles().find(handle);
  if (found == handles().end()) call.breach("the handle was destroyed, or never made");
  Handle& state = found->second;
  if (state.busy) call.breach("two threads are in one handle");
  call.require_current(state.device, "the handle");
  if (random.next() % 8 == 0) linger(call, state.busy, 20);
  return state;
}

thread_local const char* last_failure = "";

cudnnStatus_t fail(cudnnStatus_t status, const char* reason) {
  last_failure = reason;
  return status;
}

void inherit(Descriptor& descriptor, Name parent) {
  descriptor.graph = descriptor.child(parent).graph;
  descriptor.engine = descriptor.child(parent).engine;
  descriptor.device = descriptor.child(parent).device;
}

/// The handle's device, or with no handle the current one.
int device_of(Call& call, const Descriptor& descriptor, Name handle) {
  return descriptor.has(handle) ? use(call, descriptor.value<cudnnHandle_t>(handle)).device
                                : call.current_device();
}

/// A plan's text is only a name for its configuration, which stays here.
std::map<std::vector<char>, Descriptor>& serialized_configurations() {
  static auto* const all = new std::map<std::vector<char>, Descriptor>;
  return *all;
}

cudnnStatus_t finalize_plan(Call& call, Descriptor& plan) {
  constexpr Name configuration = CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG;
  constexpr Name text = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  const bool is_loaded = plan.has(text);
  if (is_loaded == plan.has(configuration)) {
    call.breach("either EXECUTION_PLAN_ENGINE_CONFIG or a serialised plan is required");
  }
  if (is_loaded) {
    const auto found = serialized_configurations().find(plan.list<char>(text));
    if (found == serialized_configurations().end()) return fail(CUDNN_STATUS_BAD_PARAM, "no plan");
    const auto loaded = std::make_shared<Descriptor>(found->second);
    loaded->device = device_of(call, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
    plan.attributes[configuration].descriptors = {loaded};
  }
  inherit(plan, configuration);
  if (device_of(call, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE) != plan.device) {
    call.breach("the engine was chosen for another device");
  }
  // It may compile and load a module.
  call.require_no_half_launch(plan.device);
  if (call.begin(plan.device) != cudaSuccess) {
    return fail(CUDNN_STATUS_INTERNAL_ERROR, "the device has failed");
  }
  if (!plan.engine->plans) return fail(CUDNN_STATUS_NOT_SUPPORTED, "this engine never plans");
  plan.attributes[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] =
      plan.child(configuration).attributes.at(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
  ++(is_loaded ? machine().counters.loaded_plans : machine().counters.plans);
  if (machine().settings.serializes && !is_loaded) {
    const std::string name = "{\"plan\": " + std::to_string(std::random_device()()) + "}";
    plan.put(text, CUDNN_TYPE_CHAR, std::vector(name.c_str(), name.c_str() + name.size() + 1));
    serialized_configurations().emplace(plan.list<char>(text), plan.child(configuration));
  }
  return CUDNN_STATUS_SUCCESS;
}

void check_pack(const Call& call, const Descriptor& pack) {
  const auto ids = pack.list<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  if (ids.size() != pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).size() ||
      ids.size() != std::set(ids.begin(), ids.end()).size()) {
    call.breach("a variant pack has one pointer for each id, and no id twice");
  }
}

}  // namespace

size_t cudnnGetVersion() {
  return settings().cudnn_version;
}

size_t cudnnGetCudartVersion() {
  return CUDART_VERSION;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_SUCCESS:
      return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_NOT_INITIALIZED:
      return "CUDNN_STATUS_NOT_INITIALIZED";
    case CUDNN_STATUS_NOT_SUPPORTED:
      return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_INTERNAL_ERROR:
      return "CUDNN_STATUS_INTERNAL_ERROR";
    case CUDNN_STATUS_EXECUTION_FAILED:
      return "CUDNN_STATUS_EXECUTION_FAILED";
    default:
      return "CUDNN_UNKNOWN_STATUS";
  }
}

void cudnnGetLastErrorString(char* message, size_t max_size) {
  std::snprintf(message, max_size, "%s", std::exchange(last_failure, ""));
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  static std::uintptr_t made = 0;
  static bool starting = false;
  Call call(__func__);
  if (starting) call.breach("the first handle must be made before other threads make theirs");
  if (made == 0) linger(call, starting, 20'000);
  call.require_no_half_launch(call.current_device());
  if (call.begin(call.current_device()) != cudaSuccess) {
    return fail(CUDNN_STATUS_NOT_INITIALIZED, "the device has failed");
  }
  *handle = reinterpret_cast<cudnnHandle_t>(0x1000 + ++made);
  handles()[*handle] = {call.current_device()};
  ++machine().counters.live_handles;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  // It is documented to synchronise the device.
  Call call(__func__);
  const int device = use(call, handle).device;
  handles().erase(handle);
  call.require_no_half_launch(device);
  drain(call, device);
  --machine().counters.live_handles;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  Call call(__func__);
  use(call, handle).stream = stream;
  Stream::find_current(call, stream);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Call call(__func__);
  Descriptor& descriptor = find(call, handle);
  if (descriptor.finalized) call.breach("the descriptor is finalized already");
  require_complete(call, descriptor);
  switch (descriptor.kind) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
      Tensor::from(call, descriptor);
      break;
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
      check_pack(call, descriptor);
      break;
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      descriptor.graph = std::make_shared<Graph>(Graph::from(call, descriptor));
      descriptor.device = device_of(call, descriptor, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
      break;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      inherit(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
      call.require_current(descriptor.device, "the graph");
      list_engines(call, descriptor);
      break;
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
      call.breach("making engines by hand has no mock");
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      if (const auto status = finalize_plan(call, descriptor)) return status;
      break;
    default:
      node_from(call, descriptor);
  }
  descriptor.finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t execution_plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  Call call(__func__);
  const auto queue = Stream::find_current(call, use(call, handle).stream);
  const Descriptor& plan =
      find_finalized(call, execution_plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  call.require_current(plan.device, "the plan");
  const auto binding = std::make_shared<Binding>(
      call, plan, find_finalized(call, variant_pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
  if (queue->begin(call) != cudaSuccess) {
    return fail(CUDNN_STATUS_EXECUTION_FAILED, "the device or the capture has failed");
  }
  const auto compute = [binding, arithmetic = begin_execution(plan)] { binding->run(arithmetic); };
  queue->enqueue({call.name(), binding->ranges, unlocked(compute), call.effect()});
  return CUDNN_STATUS_SUCCESS;
}
