#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>

#include <fmt/format.h>

#include <millrace/apps/doctor/checks.hpp>
#include <millrace/apps/doctor/probes.hpp>
#include <millrace/base/error.hpp>

namespace millrace::checkup {
namespace {

using Results = std::vector<Bench::Result>;

Results run_probe(const Probe& probe, DType type, Device& device, Device& reference) {
  Bench bench(device, reference, type);
  probe.run(bench);
  return bench.results();
}

/// Two sound devices differ by f32's rounding, which can tip a 16-bit result by one step.
double allowed_error(double expected, DType type, const Leeway& leeway) {
  const double step = type == DType::bf16 ? 0x1p-7 : type == DType::f16 ? 0x1p-10 : 0;
  return 2e-6 + leeway.absolute + (leeway.steps * step) + ((4e-6 + step) * std::abs(expected));
}

std::string first_difference(const Results& actual, const Results& expected, bool exactly,
                             const Leeway& leeway, DType real) {
  for (std::size_t r = 0; r < expected.size(); ++r) {
    const DType type = leeway.rounds_to_real ? real : expected[r].type;
    for (std::size_t i = 0; i < expected[r].values.size(); ++i) {
      const double got = actual[r].values[i];
      const double wanted = expected[r].values[i];
      // A value that is not finite, on either side, makes this NaN or infinite.
      const double excess =
          std::abs(got - wanted) - (exactly ? 0 : allowed_error(wanted, type, leeway));
      if (excess <= 0) continue;
      return fmt::format("value {} of result {} is {:.9g}, but {:.9g} on the CPU", i, r, got,
                         wanted);
    }
  }
  return "";
}

constexpr std::int64_t reduced_elements = 1 << 20;
constexpr int reduce_rounds = 5;

/// Small whole numbers, so that their sum is exact in any order.
float term(std::size_t rank, std::int64_t index) {
  return static_cast<float>(((rank % 16) + 1) * (1 + (index % 251)));
}

/// One device's part in the all-reduce check. It allocates before any collective starts.
struct Rank {
  Device* device;
  Tensor terms = device->allocate({reduced_elements}, DType::f32);
  Tensor sums = device->allocate(terms.shape, DType::f32);

  std::vector<double> time_rounds() const {
    Stream& stream = device->communication_stream();
    std::vector<double> seconds;
    for (int round = 0; round < reduce_rounds; ++round) {
      stream.copy(terms, sums);
      const EventPtr start = stream.record(Timing::on);
      stream.all_reduce(sums);
      const EventPtr end = stream.record(Timing::on);
      stream.synchronize();
      seconds.push_back(std::chrono::duration<double>(end->since(*start)).count());
    }
    return seconds;
  }
};

double time_all_reduce(const std::vector<Rank>& ranks) {
  std::vector<std::future<std::vector<double>>> timings;
  timings.reserve(ranks.size());
  for (const Rank& rank : ranks) {
    timings.push_back(std::async(std::launch::async, [&rank] {
      try {
        return rank.time_rounds();
      } catch (const std::exception& error) {
        rank.device->abort(error.what());  // or its peers would wait for it
        throw;
      }
    }));
  }
  std::vector<double> slowest(reduce_rounds);
  for (auto& timing : timings) {
    std::ranges::transform(slowest, timing.get(), slowest.begin(), std::ranges::max);
  }
  return std::ranges::min(slowest);
}

double reduce_and_check(const Devices& devices) {
  std::vector<float> values(reduced_elements);
  std::vector<float> expected(reduced_elements);
  const RemoteDevices& remote = devices[0]->remote();
  for (std::size_t rank = 0; rank < devices.size() + remote.count; ++rank) {
    for (std::int64_t i = 0; i < reduced_elements; ++i) expected[i] += term(rank, i);
  }
  std::vector<Rank> ranks;
  for (const auto& device : devices) {
    for (std::int64_t i = 0; i < reduced_elements; ++i) {
      values[i] = term(remote.before + ranks.size(), i);
    }
    ranks.push_back({device.get()});
    device->upload(values.data(), ranks.back().terms);
  }
  const double seconds = time_all_reduce(ranks);
  for (const Rank& rank : ranks) {
    rank.device->download(rank.sums, values.data());
    const auto [got, wanted] = std::ranges::mismatch(values, expected);
    if (got == values.end()) continue;
    throw Error(fmt::format("sum {} on {} is {}, not {}", got - values.begin(), rank.device->name(),
                            *got, *wanted));
  }
  return seconds;
}

}  // namespace

std::vector<DoctorReport::OpResult> check_ops(Device& device, Device& reference) {
  std::vector<DoctorReport::OpResult> results;
  std::vector<Probe> all(probes().begin(), probes().end());
  all.insert(all.end(), image_probes().begin(), image_probes().end());
  all.insert(all.end(), sequence_probes().begin(), sequence_probes().end());
  for (const Probe& probe : all) {
    for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
      if ((probe.only_f32 && type != DType::f32) || !device.supports(type)) continue;
      std::string problem;
      try {
        problem = first_difference(run_probe(probe, type, device, reference),
                                   run_probe(probe, type, reference, reference),
                                   device.kind() == DeviceKind::cpu, probe.leeway, type);
      } catch (const std::exception& error) {
        problem = error.what();
      }
      results.push_back({probe.op, type, problem});
    }
  }
  return results;
}

DoctorReport::AllReduceResult check_all_reduce(const Devices& devices) {
  DoctorReport::AllReduceResult result{.bytes = reduced_elements * sizeof(float)};
  try {
    result.seconds = reduce_and_check(devices);
  } catch (const std::exception& error) {
    result.problem = error.what();
  }
  return result;
}

}  // namespace millrace::checkup
