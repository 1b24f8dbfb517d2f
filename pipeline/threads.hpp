#pragma once

namespace millrace {

/// The threads that a run has by default: the cores that the process may use.
int default_threads();

/// Ends oneTBB's workers, which outlive a run, so that a forked child can run graphs of its own.
/// The next run starts new ones. They stay if another live thread has used oneTBB.
void end_worker_threads();

}  // namespace millrace
