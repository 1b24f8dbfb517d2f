#include <exception>

#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/models/detail/captured_graph.hpp>

namespace millrace::detail {

CapturedGraph::CapturedGraph(backend::Services& services, DeviceTape& tape,
                             const std::function<void()>& work)
    : tape_(&tape) {
  bool is_open = false;
  const auto open = [&] {
    services.begin_recording();
    is_open = true;
  };
  const auto close = [&](const TensorView& then_summed) {
    is_open = false;
    segments_.push_back({services.end_recording(), then_summed});
  };

  std::exception_ptr failure;
  tape.divert_sums([&](const TensorView& values) {
    close(values);
    open();
  });
  try {
    open();
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  tape.divert_sums(nullptr);
  try {
    if (is_open) close({});
  } catch (...) {
    if (!failure) throw;
  }
  if (failure) std::rethrow_exception(failure);
  Heartbeat::beat();
}

void CapturedGraph::replay() const {
  for (const Segment& segment : segments_) {
    if (segment.recording) segment.recording->replay();
    if (segment.then_summed) tape_->all_reduce(segment.then_summed);
  }
}

}  // namespace millrace::detail
