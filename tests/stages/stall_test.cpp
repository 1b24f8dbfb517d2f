// CPU replicas that throw or stall.

#include <atomic>
#include <stdexcept>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/devices/backend/services.hpp>
#include <millrace/devices/backend/warm_up.hpp>

#include "stages/rig.hpp"
#include "support/trap.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

/// Three replicas, of which the middle one meets a fault in its forward pass.
class Mishap {
 protected:
  enum class Site : std::uint8_t { thread, op };

  Mishap() {
    experiment_.running.timeout =
        timeout_to_outlast([&] { run(experiment_, open_devices("cpu:3")); });
    experiment_.running.on_hang = [this](const std::exception_ptr& error) {
      hang_ = text_of(error);
      trap_.open();
    };
  }

  /// What the run throws. Step 0 is the rehearsal.
  std::string error_with(Site site, int step, const std::function<void()>& fault) {
    Model& model = experiment_.training.model;
    model.forward = [&, plain = model.forward](Tape& tape, const Value& input) {
      const bool is_middle = &tape.stream() == &devices_[1]->compute_stream();
      if (is_middle && (backend::WarmUp::is_on() ? 0 : ++passes_) == step) {
        site == Site::thread ? fault() : tape.stream().run(ops::Custom{.cpu = fault});
      }
      return plain(tape, input);
    };
    try {
      run(experiment_, devices_);
    } catch (const StageError& error) {
      return error.what();
    }
    return "no error";
  }

  Trap trap_;
  const std::function<void()> stall_ = [this] { trap_.enter(); };
  std::string hang_;
  int passes_ = 0;
  Experiment experiment_ = clusters(60, 12, 2);
  Devices devices_ = open_devices("cpu:3");
};

TEST_CASE_METHOD(Mishap, "a replica that throws is named with its stage and step", "[stalls]") {
  const auto [site, expected] = GENERATE(
      table<Site, std::string>({{Site::thread, "forward_backward[1], step 4 on cpu:1: broken"},
                                {Site::op, "readback, step 4 on cpu:1: broken"}}));
  CHECK(error_with(site, 4, [] { throw std::runtime_error("broken"); }) == expected);
}

TEST_CASE_METHOD(Mishap, "a replica that stalls is named, and not its peers", "[stalls]") {
  const auto [site, step, expected] = GENERATE(table<Site, int, std::string>(
      {{Site::op, 4, "readback, step 4: cpu:1"},
       {Site::thread, 4, "forward_backward[1], step 4: the thread that issues cpu:1's work"},
       {Site::op, 0, "prefetch[0], before the first step: cpu:1"}}));
  // With a bucket for each layer, sums and updates are under way beside the passes.
  experiment_.training.bucket_bytes = GENERATE(std::size_t{1} << 20U, std::size_t{64});
  const std::string error = error_with(site, step, stall_);
  CHECK_THAT(error, StartsWith(expected + " made no progress within the time-out"));
  CHECK(hang_ == error);
  for (const auto& device : devices_) {
    CHECK_THROWS_WITH(device->synchronize(), ContainsSubstring("was aborted"));
  }
}

TEST_CASE("a CPU replica shows progress with every op of a long step", "[stalls]") {
  const Devices devices = open_devices("cpu");
  const backend::Services& services = devices[0]->services();
  std::vector<std::int64_t> seen;
  for (int i = 0; i < 3; ++i) {
    devices[0]->compute_stream().run(
        ops::Custom{.cpu = [&] { seen.push_back(services.progress()); }});
  }
  // Not the whole device: the event on another stream would count too, whenever it ran.
  devices[0]->compute_stream().synchronize();
  CHECK(seen == std::vector<std::int64_t>{0, 1, 2});
}

}  // namespace
}  // namespace millrace::testing
