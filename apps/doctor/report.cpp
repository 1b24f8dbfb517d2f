#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <millrace/apps/doctor.hpp>
#include <millrace/base/printable.hpp>

namespace millrace {
namespace {

using Json = nlohmann::ordered_json;

const char* meaning_of_a_pass(DeviceKind kind) {
  return kind == DeviceKind::cpu
             ? "run and give finite, repeatable values (the CPU is its own reference)"
             : "agree with the CPU";
}

std::string device_text(const DoctorReport::DeviceResult& device) {
  std::string failures;
  std::size_t passed = device.ops.size();
  for (const auto& [op, type, problem] : device.ops) {
    if (problem.empty()) continue;
    --passed;
    failures += fmt::format("  FAILED {} in {}: {}\n", op, to_string(type), problem);
  }
  return fmt::format("{}: {}\n  {} of {} ops and types {}\n{}", device.name, device.description,
                     passed, device.ops.size(), meaning_of_a_pass(device.kind), failures);
}

std::string all_reduce_text(const DoctorReport& report) {
  const auto& [bytes, seconds, problem] = report.all_reduce;
  if (!problem.empty()) return "FAILED all-reduce: " + problem + "\n";
  if (report.devices.size() == 1) return "All-reduce: right, but one device has nothing to send\n";
  const auto size = static_cast<double>(bytes);
  return fmt::format("All-reduce: right; {:g} MiB over {} devices in {:.3f} ms ({:.1f} GB/s)\n",
                     size / 0x1p20, report.devices.size(), seconds * 1e3, size / seconds / 1e9);
}

/// A message may hold a path, with bytes that JSON cannot.
Json null_if_empty(const std::string& text) {
  return text.empty() ? Json() : Json(for_terminal(text));
}

Json device_json(const DoctorReport::DeviceResult& device) {
  Json ops = Json::array();
  for (const auto& [op, type, problem] : device.ops) {
    ops.push_back({{"op", op}, {"type", to_string(type)}, {"problem", null_if_empty(problem)}});
  }
  return {{"name", device.name},
          {"description", device.description},
          {"passing_ops", meaning_of_a_pass(device.kind)},
          {"ops", ops}};
}

}  // namespace

std::string to_text(const DoctorReport& report) {
  std::string text;
  for (const auto& [name, version] : report.versions) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, version);
  }
  text += fmt::format("\nUsable cores: {}\n", report.usable_cores);
  if (!report.cuda_unavailable.empty()) {
    text += "CUDA is unavailable: " + report.cuda_unavailable + "\n";
  }
  for (const auto& device : report.devices) text += device_text(device);
  text += all_reduce_text(report);
  for (const std::string& line : report.advice) text += line + "\n";
  return for_terminal(text) + (report.healthy() ? "All checks passed.\n" : "Some checks FAILED.\n");
}

std::string to_json(const DoctorReport& report) {
  Json json{{"healthy", report.healthy()},
            {"versions", Json::object()},
            {"usable_cores", report.usable_cores},
            {"cuda_unavailable", null_if_empty(report.cuda_unavailable)},
            {"devices", Json::array()},
            {"all_reduce",
             {{"bytes", report.all_reduce.bytes},
              {"seconds", report.all_reduce.seconds},
              {"problem", null_if_empty(report.all_reduce.problem)}}},
            {"advice", report.advice}};
  for (const auto& [name, version] : report.versions) json["versions"][name] = version;
  for (const auto& device : report.devices) json["devices"].push_back(device_json(device));
  return for_terminal(json.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace millrace
