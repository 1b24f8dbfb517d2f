#pragma once

#include <cstdint>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/pipeline/report.hpp>
#include <millrace/stages/detail/attribution.hpp>
#include <millrace/stages/detail/utilisation_poller.hpp>

namespace millrace::detail {

/// Puts one device's events on the host's clock, without ever waiting for the device. No event
/// comes before it was issued or after it was read, and the first bound is tight whenever the
/// device is idle, which is when it matters.
class EventClock {
 public:
  /// The events are done. Host times are in seconds since `zero`.
  void convert(const ReplicaWork& work, HostClock::time_point zero, double read,
               ReplicaTimes& times);

 private:
  /// Times are measured from a recent event, since a GPU gives them as 32-bit floats.
  EventPtr anchor_;
  double anchor_time_ = 0;
};

/// Measures the devices of a run from the tickets that they have finished.
class DeviceMeter {
 public:
  explicit DeviceMeter(Devices devices);

  void add(const Issued& done, HostClock::time_point now);
  /// Ends the warm-up.
  void restart();
  /// Ends the sampling of the driver's figures.
  void stop() { utilisation_.stop(); }

  std::vector<double> compute_seconds() const;
  /// Adds the devices, and their spans if the report has those of the stages.
  void report(std::int64_t steps, GraphReport& report) const;

 private:
  struct Traced {
    double began = 0, ended = 0;
    int replica = 0;
    StreamSpan::Kind kind = StreamSpan::Kind::pass;
    Phase phase = Phase::train;
  };

  void add_spans(GraphReport& report) const;

  Devices devices_;
  HostClock::time_point zero_ = HostClock::now();
  std::vector<EventClock> clocks_;
  TicketTimes times_;
  Attribution attribution_;
  std::vector<Traced> traced_;
  UtilisationPoller utilisation_;
};

}  // namespace millrace::detail
