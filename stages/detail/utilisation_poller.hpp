#pragma once

#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include <millrace/devices/device.hpp>

namespace millrace::detail {

/// Asks the driver how busy each GPU is, a few times a second, on a thread of its own.
class UtilisationPoller {
 public:
  explicit UtilisationPoller(const Devices& devices);

  /// Forgets the samples so far.
  void restart();
  void stop() { thread_ = {}; }
  /// None if the driver has not answered.
  std::optional<double> mean(int replica) const;

 private:
  struct Sum {
    double shares = 0;
    int samples = 0;
  };

  void poll(const Devices& devices);

  mutable std::mutex mutex_;
  std::vector<Sum> sums_;
  std::jthread thread_;
};

}  // namespace millrace::detail
