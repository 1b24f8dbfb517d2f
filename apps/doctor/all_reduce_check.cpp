#include <algorithm>
#include <chrono>
#include <future>

#include <fmt/format.h>

#include <millrace/apps/doctor/checks.hpp>
#include <millrace/base/error.hpp>

namespace millrace::checkup {
namespace {

constexpr std::int64_t reduced_elements = 1 << 20;
constexpr std::int64_t reduced_bytes = reduced_elements * sizeof(float);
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

}  // namespace

DoctorReport::AllReduceResult check_all_reduce(const Devices& devices) try {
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
  return {.bytes = reduced_bytes, .seconds = seconds};
} catch (const std::exception& error) {
  return {.bytes = reduced_bytes, .problem = error.what()};
}

}  // namespace millrace::checkup
