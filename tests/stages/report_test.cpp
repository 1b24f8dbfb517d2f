#include <map>
#include <set>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "devices/support/test_devices.hpp"
#include "stages/rig.hpp"

namespace millrace::testing {
namespace {

TEST_CASE("a run reports where each device's time went, and its curves", "[training][report]") {
  Experiment experiment = clusters(60, 12, 2);
  experiment.sampling.evaluations = {{"val", 1, 20}};
  experiment.running.traces = true;
  const Devices& devices = test_devices();
  const Outcome outcome = run(experiment, devices);
  const GraphReport& report = outcome.report;

  CHECK(report.unit == "samples");
  CHECK(report.rate > 0);
  REQUIRE(report.devices.size() == devices.size());
  for (const DeviceReport& device : report.devices) {
    double whole = 0;
    for (const double share :
         {device.compute, device.input, device.copy, device.launch, device.all_reduce,
          device.slower_replica, device.checkpoint, device.output}) {
      CHECK(share >= -1e-9);
      whole += share;
    }
    CHECK_THAT(whole, Catch::Matchers::WithinAbs(1, 1e-9));
    CHECK(device.steps == 8);
    CHECK(device.seconds <= report.seconds);
  }

  for (const StageReport& stage : report.stages) {
    CHECK(stage.cure.empty() == (stage.name == "read" || stage.name == "batch" || stage.name == "note"));
    if (stage.role != StageRole::reduces) continue;
    CHECK(stage.device_cure.find("--reduce-precision bf16") != std::string::npos);
  }

  std::map<std::string, std::size_t> points;
  for (const Curve& curve : report.curves)
    points[curve.chart + " " + curve.name] = curve.points.size();
  CHECK(points == std::map<std::string, std::size_t>{{"loss train", 10},
                                                     {"loss val", 2},
                                                     {"accuracy train", 10},
                                                     {"accuracy val", 2},
                                                     {"rate samples/s", 8}});

  std::map<std::string, double> ends;
  std::set<std::string> names;
  bool are_in_order = true;
  for (const Span& span : report.spans) {
    are_in_order = are_in_order && ends[span.track] <= span.begin && span.end <= report.seconds;
    ends[span.track] = span.end;
    if (span.track == devices[0]->name() + " compute") names.insert(span.name);
  }
  CHECK(are_in_order);
  CHECK(names == std::set<std::string>{"evaluation", "forward and backward", "update"});
}

}  // namespace
}  // namespace millrace::testing
