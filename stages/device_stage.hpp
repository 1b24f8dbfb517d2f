#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <millrace/pipeline/stage.hpp>
#include <millrace/stages/replicas.hpp>

namespace millrace {

/// The base of a stage that waits for the devices or their threads; see pipeline/stage.hpp.
class DeviceStage {
 public:
  explicit DeviceStage(Replicas replicas) : replicas_(std::move(replicas)) {}

  static StageOptions options(StageRole role = StageRole::none, std::string device_cure = "") {
    return {.cure = detail::longer_steps, .role = role, .device_cure = std::move(device_cure)};
  }
  std::int64_t progress() const { return replicas_.progress(); }
  void abandon(const std::string& reason) const { replicas_.abandon(reason); }

 protected:
  Replicas replicas_;
};

}  // namespace millrace
