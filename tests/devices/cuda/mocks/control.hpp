#pragma once

// How a test steers and watches the mocks. Each setting starts from the environment variable
// named beside it, which is how a whole program is steered.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <sched.h>

namespace millrace::mocks {

/// Which products cuBLASLt has an algorithm for.
enum class Heuristic : std::uint8_t {
  usual,
  plain,  // no epilogue
  none,
};

/// Which engines cuDNN offers.
enum class Engines : std::uint8_t {
  usual,
  convolutions,  // none for attention
  fallback,      // none but in heuristics mode FALLBACK
  none,
};

struct Settings {
  int devices = 4;                         // MILLRACE_DOUBLES_DEVICES
  int multiprocessors = 2;                 // MILLRACE_DOUBLES_MULTIPROCESSORS
  int memory_mib = 2048;                   // MILLRACE_DOUBLES_MEMORY_MIB, of each device
  int driver_version = 13000;              // MILLRACE_DOUBLES_DRIVER; 0 for no driver
  int seed = 1;                            // MILLRACE_DOUBLES_SEED; 0 for no delays
  Heuristic heuristic = Heuristic::usual;  // MILLRACE_DOUBLES_HEURISTIC
  Engines engines = Engines::usual;        // MILLRACE_DOUBLES_ENGINES
  int cudnn_version = 91900;               // MILLRACE_DOUBLES_CUDNN
  int capability = 90;                     // MILLRACE_DOUBLES_CAPABILITY; 75 for a T4
  int launch_queue = 1024;                 // MILLRACE_DOUBLES_LAUNCH_QUEUE, of each stream
  int first_card = 0;  // MILLRACE_DOUBLES_FIRST_CARD: the host's card that is device 0
  /// If not, work on memory is checked and counted but not done, so that a model of any size takes
  /// no time. Neither its order nor a kernel's bytes are known then.
  bool computes = true;  // MILLRACE_DOUBLES_COMPUTES
  /// Whether cuDNN serialises a plan, which only this process can then load.
  bool serializes = false;
};

Settings settings();
void configure(const Settings& settings);

/// Arms a fault, written as EFFECT:CALL:DEVICE:N, at the Nth call from now; with N+, at all
/// later ones too. CALL is a vendor function's name; a kernel's is cudaLaunchKernel.
/// MILLRACE_DOUBLES_FAULTS lists some, with commas.
///
///   error  The call returns a failure; an allocation runs out of memory.
///   crash  The call succeeds, and its work fails on the stream: a collective with an asynchronous
///          NCCL error, anything else with an illegal address.
///   stall  The work does not start until `resume`, or until its communicator is aborted. A rank
///          that stalls in ncclCommInitRankConfig never joins.
///   wrong  A cuDNN plan, a product or a copy writes zeros over the first half of each result.
void inject(std::string_view fault);

/// Lets all stalled work go on.
void resume();

/// Disarms the faults, revives crashed devices and goes back to the environment's settings.
void reset();

/// Totals for the process. MILLRACE_DOUBLES_COUNTERS names a file that gets them, as JSON, at exit.
struct Counters {
  std::int64_t allocations = 0;  // device and pinned
  std::int64_t frees = 0;
  std::int64_t peak_device_bytes = 0;  // of the fullest device
  std::int64_t peak_pinned_bytes = 0;
  std::int64_t heuristic_queries = 0;
  std::int64_t products = 0;
  std::int64_t launches = 0;  // of kernels; like all calls, once if captured and then never again
  std::int64_t graphs = 0;    // that were instantiated
  std::int64_t graph_launches = 0;
  std::int64_t copies = 0;
  std::int64_t collectives = 0;
  std::int64_t synchronizations = 0;  // of an event, a stream or a device
  std::int64_t aborts = 0;
  std::int64_t live_handles = 0;  // streams, events, graphs, library handles and communicators
  /// A bit for each device that was ever made current, which costs it a context's memory.
  std::uint64_t selected_devices = 0;

  // cuDNN's:
  std::int64_t live_descriptors = 0;
  std::int64_t plans = 0;         // that were finalized from an engine
  std::int64_t loaded_plans = 0;  // and from a serialised one
  std::int64_t executions = 0;
  std::int64_t fallback_executions = 0;
  std::int64_t tf32_executions = 0;      // f32 convolutions on a TENSOR_CORE engine
  std::int64_t narrowed_executions = 0;  // with f32 inputs or partial sums rounded to 16 bits
  std::int64_t varying_executions = 0;   // on a NONDETERMINISTIC engine

  bool operator==(const Counters&) const = default;
};

Counters counters();

/// What the streams have run under one name: a kernel's, or a vendor function's.
struct Usage {
  std::int64_t calls = 0;
  /// Each byte counts once in a call that reads it, and once in a call that writes it.
  std::int64_t bytes = 0;
  /// The blocks of the largest grid.
  std::int64_t blocks = 0;
};

/// Takes all work on memory that has run since the last call, within graphs too.
std::map<std::string, Usage> take_usage();

/// The cores that the thread of the latest pinned allocation could run on.
cpu_set_t pinning_cores();

/// Takes what NVTX was told since the last call, as "stream NAME", "thread NAME", "start NAME" and
/// "end NAME". NVTX_INJECTION64_PATH must name the mocks' library before the first device opens.
std::vector<std::string> take_profiler_log();

}  // namespace millrace::mocks
