#include <array>
#include <cmath>
#include <ranges>

#include <fmt/format.h>

#include <millrace/apps/doctor/checks.hpp>
#include <millrace/apps/doctor/probes.hpp>

namespace millrace::checkup {
namespace {

using Results = std::vector<Bench::Result>;

Results run_probe(const Probe& probe, DType type, Device& device, Device& reference) {
  Bench bench(device, reference, type);
  probe.run(bench);
  return bench.results();
}

/// Two sound devices differ by f32's rounding, which can tip a 16-bit result by one step.
double allowed_error(double expected, DType type, const Tolerance& tolerance) {
  const double step = type == DType::bf16 ? 0x1p-7 : type == DType::f16 ? 0x1p-10 : 0;
  return 2e-6 + tolerance.absolute + (tolerance.steps * step) +
         ((4e-6 + step) * std::abs(expected));
}

std::string first_difference(const Results& actual, const Results& expected, bool exactly,
                             const Tolerance& tolerance, DType real) {
  for (std::size_t r = 0; r < expected.size(); ++r) {
    const DType type = tolerance.rounds_to_real ? real : expected[r].type;
    for (std::size_t i = 0; i < expected[r].values.size(); ++i) {
      const double got = actual[r].values[i];
      const double wanted = expected[r].values[i];
      // A value that is not finite, on either side, makes this NaN or infinite.
      const double excess =
          std::abs(got - wanted) - (exactly ? 0 : allowed_error(wanted, type, tolerance));
      if (excess <= 0) continue;
      return fmt::format("value {} of result {} is {:.9g}, but {:.9g} on the CPU", i, r, got,
                         wanted);
    }
  }
  return "";
}

}  // namespace

std::vector<DoctorReport::OpResult> check_ops(Device& device, Device& reference) {
  std::vector<DoctorReport::OpResult> results;
  const std::array groups{basic_probes(), general_probes(), image_probes(), sequence_probes()};
  for (const Probe& probe : groups | std::views::join) {
    for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
      if ((probe.only_f32 && type != DType::f32) || !device.supports(type)) continue;
      std::string problem;
      try {
        problem = first_difference(run_probe(probe, type, device, reference),
                                   run_probe(probe, type, reference, reference),
                                   device.kind() == DeviceKind::cpu, probe.tolerance, type);
      } catch (const std::exception& error) {
        problem = error.what();
      }
      results.push_back({probe.op, type, problem});
    }
  }
  return results;
}

}  // namespace millrace::checkup
