#include "mocks/control.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <sstream>
#include <utility>

#include "mocks/machine.hpp"

namespace millrace::mocks {
namespace {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream{std::string(text)};
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

[[noreturn]] void refuse(std::string_view text, const std::string& expected) {
  shim::breach("the mocks were given '" + std::string(text) + "' in place of " + expected);
}

int to_count(std::string_view text) {
  int count = -1;
  const auto result = std::from_chars(text.begin(), text.end(), count);
  if (result.ptr != text.end() || count < 0) refuse(text, "a whole number");
  return count;
}

int index_in(std::initializer_list<std::string_view> names, std::string_view text) {
  const auto* found = std::ranges::find(names, text);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string expected = "one of";
  for (const std::string_view name : names) expected.append(" ").append(name);
  refuse(text, expected);
}

Fault to_fault(std::string_view text) {
  const auto parts = split(text, ':');
  if (parts.size() != 4) refuse(text, "EFFECT:CALL:DEVICE:N");
  const bool lasts = parts[3].ends_with('+');
  const int effect = 1 + index_in({"error", "crash", "stall", "wrong"}, parts[0]);
  return {.effect = static_cast<Effect>(effect),
          .call = parts[1],
          .device = to_count(parts[2]),
          .calls_left = to_count(parts[3].substr(0, parts[3].size() - (lasts ? 1 : 0))),
          .lasts = lasts};
}

std::string variable(const std::string& name) {
  const char* value = std::getenv(("MILLRACE_DOUBLES_" + name).c_str());
  return value == nullptr ? "" : value;
}

Settings settings_from_environment() {
  Settings result;
  const auto read = [](const char* name, int& setting) {
    if (const std::string text = variable(name); !text.empty()) setting = to_count(text);
  };
  read("DEVICES", result.devices);
  read("MULTIPROCESSORS", result.multiprocessors);
  read("MEMORY_MIB", result.memory_mib);
  read("DRIVER", result.driver_version);
  read("FIRST_CARD", result.first_card);
  read("SEED", result.seed);
  read("CUDNN", result.cudnn_version);
  read("LAUNCH_QUEUE", result.launch_queue);
  read("CAPABILITY", result.capability);
  result.computes = variable("COMPUTES") != "0";
  if (const std::string text = variable("ENGINES"); !text.empty()) {
    result.engines =
        static_cast<Engines>(index_in({"usual", "convolutions", "fallback", "none"}, text));
  }
  if (const std::string text = variable("HEURISTIC"); !text.empty()) {
    result.heuristic = static_cast<Heuristic>(index_in({"usual", "plain", "none"}, text));
  }
  return result;
}

void write_counters() {
  const Counters totals = counters();
  std::ofstream(variable("COUNTERS"))
      << "{\"allocations\": " << totals.allocations << ", \"frees\": " << totals.frees
      << ", \"peak_device_bytes\": " << totals.peak_device_bytes
      << ", \"peak_pinned_bytes\": " << totals.peak_pinned_bytes
      << ", \"heuristic_queries\": " << totals.heuristic_queries
      << ", \"products\": " << totals.products << ", \"launches\": " << totals.launches
      << ", \"graphs\": " << totals.graphs << ", \"graph_launches\": " << totals.graph_launches
      << ", \"copies\": " << totals.copies << ", \"collectives\": " << totals.collectives
      << ", \"synchronizations\": " << totals.synchronizations << ", \"aborts\": " << totals.aborts
      << ", \"live_handles\": " << totals.live_handles
      << ", \"selected_devices\": " << totals.selected_devices
      << ", \"live_descriptors\": " << totals.live_descriptors << ", \"plans\": " << totals.plans
      << ", \"executions\": " << totals.executions
      << ", \"fallback_executions\": " << totals.fallback_executions
      << ", \"tf32_executions\": " << totals.tf32_executions
      << ", \"narrowed_executions\": " << totals.narrowed_executions
      << ", \"varying_executions\": " << totals.varying_executions << "}\n";
}

}  // namespace

Machine& machine() {
  // Never destroyed: like a GPU's, its streams may still be working when the process exits.
  static Machine* const instance = [] {
    auto* made = new Machine;
    made->settings = settings_from_environment();
    for (const auto& fault : split(variable("FAULTS"), ','))
      made->faults.push_back(to_fault(fault));
    if (!variable("COUNTERS").empty()) std::atexit(write_counters);
    return made;
  }();
  return *instance;
}

Settings settings() {
  const Lock lock(machine().mutex);
  return machine().settings;
}

void configure(const Settings& settings) {
  const Lock lock(machine().mutex);
  machine().settings = settings;
}

void inject(std::string_view fault) {
  const Lock lock(machine().mutex);
  machine().faults.push_back(to_fault(fault));
}

void resume() {
  const Lock lock(machine().mutex);
  ++machine().resumes;
  machine().progress.notify_all();
}

void reset() {
  resume();
  const Lock lock(machine().mutex);
  machine().settings = settings_from_environment();
  machine().faults.clear();
  machine().crashed.clear();
}

Counters counters() {
  const Lock lock(machine().mutex);
  return machine().counters;
}

std::map<std::string, Usage> take_usage() {
  const Lock lock(machine().mutex);
  return std::exchange(machine().usage, {});
}

cpu_set_t pinning_cores() {
  const Lock lock(machine().mutex);
  return machine().pinning_cores;
}

std::vector<std::string> take_profiler_log() {
  const Lock lock(machine().mutex);
  return std::exchange(machine().profiler_log, {});
}

}  // namespace millrace::mocks
