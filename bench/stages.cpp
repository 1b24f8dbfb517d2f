// What the graph itself costs, as JSON; tuner.py runs it.
//
//     stage_bench empty THREADS STAGES   nanoseconds an item, through so many empty stages
//     stage_bench timing                 nanoseconds of all threads to time one step of a device
//     stage_bench wake TUNES             how late a device's thread wakes while decoding goes on

#include <algorithm>
#include <chrono>
#include <ctime>
#include <iostream>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <fmt/format.h>

#include <millrace/pipeline/graph.hpp>
#include <millrace/stages/detail/device_meter.hpp>

namespace {

namespace mr = millrace;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void time_empty_stages(int threads, int stages) {
  constexpr int items = 50'000;
  mr::Graph graph;
  auto flow = graph.source("count", [next = 0]() mutable {
    return next < items ? std::optional(next++) : std::nullopt;
  });
  for (int i = 0; i < stages; ++i) {
    flow = flow.then(
        fmt::format("empty {}", i), [](int item) { return item; },
        i % 2 == 0 ? mr::parallel : mr::StageOptions{});
  }
  flow.sink("drop", [](int /*item*/) {});
  const double seconds = graph.run({.threads = threads}).seconds;
  std::cout << fmt::format("{{\"nanoseconds\": {}}}\n", 1e9 * seconds / items);
}

// The events of a step with two buckets, and their attribution.
void time_timing() {
  constexpr int steps = 20'000;
  constexpr int ahead = 4;
  const mr::Devices devices = mr::open_devices("cpu");
  mr::Stream& stream = devices[0]->compute_stream();
  mr::detail::DeviceMeter meter(devices);
  const std::clock_t began = std::clock();
  for (int step = 0; step < steps; step += ahead) {
    std::vector<mr::Issued> all(ahead);
    for (mr::Issued& issued : all) {
      using enum mr::StreamSpan::Kind;
      auto& spans = issued.work.emplace_back().spans;
      for (const auto kind : {copy, pass, all_reduce, pass, all_reduce, update, update}) {
        spans.emplace_back(mr::StreamSpan::begin(kind, stream)).end(stream);
      }
    }
    stream.synchronize();
    for (const mr::Issued& issued : all) meter.add(issued, Clock::now());
  }
  const double seconds = static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
  std::cout << fmt::format("{{\"nanoseconds\": {}}}\n", 1e9 * seconds / steps);
}

void spin(Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) {
  }
}

// Every core decodes, and one more thread launches work for a tenth of each millisecond.
void time_wake_ups(bool tunes) {
  mr::Graph graph;
  graph.source("count", [] { return std::optional(0); })
      .sink("decode", [](int /*item*/) { spin(5ms); }, mr::parallel);
  std::vector<double> late;
  std::jthread device([&] {
    while (late.size() < 1000) {
      const auto due = Clock::now() + 900us;
      std::this_thread::sleep_until(due);
      late.push_back(std::chrono::duration<double, std::micro>(Clock::now() - due).count());
      spin(100us);
    }
    graph.stop();
  });
  graph.run({.tunes = tunes});
  device.join();
  std::ranges::sort(late);
  std::cout << fmt::format("{{\"median\": {}, \"p99\": {}}}\n", late[500], late[990]);
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (words.size() == 3 && words[0] == "empty") {
    time_empty_stages(std::stoi(words[1]), std::stoi(words[2]));
  } else if (words.size() == 1 && words[0] == "timing") {
    time_timing();
  } else if (words.size() == 2 && words[0] == "wake") {
    time_wake_ups(words[1] == "1");
  } else {
    std::cerr << "usage: stage_bench empty THREADS STAGES | timing | wake 0|1\n";
    return 2;
  }
}
