#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <millrace/devices/backend/services.hpp>
#include <millrace/models/detail/device_tape.hpp>

namespace millrace::detail {

/// Work of a compute stream that is recorded once and replayed at the same addresses. It is cut at
/// each of the tape's sums over the replicas, so that collectives stay outside the recordings.
///
/// Its activations lie in memory that the tape's pool counts as free. That is safe because a pass
/// ends with all of it given back, and whole passes follow each other on one stream.
class CapturedGraph {
 public:
  /// Records what `work` enqueues, and runs none of it. Throws if either `work` or the device does.
  CapturedGraph(backend::Services& services, DeviceTape& tape, const std::function<void()>& work);

  void replay() const;

 private:
  struct Segment {
    std::unique_ptr<backend::Recording> recording;  // null if it is empty
    TensorView then_summed;
  };

  DeviceTape* tape_;
  std::vector<Segment> segments_;
};

}  // namespace millrace::detail
