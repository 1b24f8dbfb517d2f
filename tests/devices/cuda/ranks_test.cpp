// The GPUs of two processes in one communicator. Both run every case, under mpirun.

#include <algorithm>
#include <future>
#include <vector>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/ranks.hpp>

#include "mocked.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

class TwoRanks : public Mocked {
 public:
  TwoRanks() { REQUIRE(ranks->size() == 2); }

  std::shared_ptr<Ranks> ranks = launched_ranks();
  int rank = ranks->rank();
};

/// GPU N of the whole run gives 2^N everywhere, so a sum shows who took part.
void check_sums(const Devices& devices, int gpus) {
  constexpr std::int64_t count = 70'001;
  for (const DType type : {DType::bf16, DType::f32}) {
    std::vector<Tensor> wide;
    std::vector<Tensor> values;
    for (int place = devices[0]->remote().before; const auto& device : devices) {
      Stream& stream = device->communication_stream();
      wide.push_back(device->allocate({count}, DType::f32));
      values.push_back(device->allocate({count}, type));
      stream.run(ops::Zero{wide.back()});
      stream.run(ops::Convert{wide.back(), values.back(), 1, static_cast<float>(1 << place++)});
    }
    std::vector<std::future<void>> sums;
    sums.reserve(devices.size());
    for (std::size_t i = 0; i < devices.size(); ++i) {
      sums.push_back(std::async(std::launch::async, [&, i] {
        Stream& stream = devices[i]->communication_stream();
        stream.all_reduce(values[i]);
        stream.run(ops::Convert{values[i], wide[i]});
        stream.synchronize();
      }));
    }
    for (std::future<void>& sum : sums) sum.get();
    for (std::size_t i = 0; i < devices.size(); ++i) {
      std::vector<float> result(count);
      devices[i]->download(wide[i], result.data());
      CHECK(std::ranges::count(result, static_cast<float>((1 << gpus) - 1)) == count);
    }
  }
}

}  // namespace

TEST_CASE_METHOD(TwoRanks, "ranks share out their host's GPUs and sum over all", "[.ranks]") {
  const int gpus = GENERATE(2, 3);
  mocks::configure({.devices = gpus});
  const Devices devices = open_devices("auto", {.ranks = ranks});
  REQUIRE(std::ssize(devices) == (rank == 0 ? 1 : gpus - 1));
  CHECK(devices[0]->name() == (rank == 0 ? "cuda:0" : "cuda:1"));
  check_sums(devices, gpus);
}

TEST_CASE_METHOD(TwoRanks, "ranks keep the GPUs that a launcher has shown them", "[.ranks]") {
  mocks::configure({.devices = 2 - rank, .first_card = 2 * rank});
  const Devices devices = open_devices("cuda", {.ranks = ranks});
  REQUIRE(std::ssize(devices) == 2 - rank);
  check_sums(devices, 3);
}

TEST_CASE_METHOD(TwoRanks, "two ranks on one GPU are told so, by any number", "[.ranks]") {
  mocks::configure({.devices = 2, .first_card = rank});
  CHECK_THROWS_WITH(open_devices("cuda", {.ranks = ranks}),
                    ContainsSubstring("rank 0 and rank 1") &&
                        ContainsSubstring("GPU-63617264-2031-0000-0000-000000000000"));
}

TEST_CASE_METHOD(TwoRanks, "a sum that the other rank leaves out can be ended", "[.ranks]") {
  const bool aborts = GENERATE(true, false);
  DeviceOptions options{.ranks = ranks};
  if (!aborts) options.timeout = std::chrono::milliseconds(20);
  // Not through `open_devices`, which would give the ranks themselves this time-out.
  const auto device = backend::cuda_back_end().open(std::vector{rank}, options).front();
  if (rank == 1) {
    const Tensor values = device->allocate({1}, DType::f32);
    device->communication_stream().all_reduce(values);
    if (aborts) device->abort("enough");
    CHECK_THROWS_WITH(device->synchronize(), ContainsSubstring(aborts ? "enough" : "timed out"));
  }
  ranks->barrier();
}

}  // namespace millrace::testing
