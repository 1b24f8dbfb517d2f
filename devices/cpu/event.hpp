#pragma once

#include <millrace/devices/cpu/executor.hpp>
#include <millrace/devices/stream.hpp>

namespace millrace::cpu {

/// Enqueues a new event.
EventPtr record_event(Executor& executor, StreamKind kind, Timing timing);

/// Holds that stream back until `event`. If that reports an error, this executor fails with it too.
void wait_for_event(Executor& executor, StreamKind kind, const Event& event);

}  // namespace millrace::cpu
