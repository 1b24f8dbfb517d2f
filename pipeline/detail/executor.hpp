#pragma once

#include <span>

#include <millrace/pipeline/detail/plan.hpp>
#include <millrace/pipeline/report.hpp>
#include <millrace/pipeline/run_options.hpp>

namespace millrace::detail {

class Watchdog;

/// oneTBB is not safe to go on with once it has failed to start a worker. From now on it calls
/// `std::terminate` for its own errors, wherever they arise.
void terminate_on_scheduler_errors();

/// Turns the plan into a oneTBB flow graph and runs it, with checked options. `report` is filled
/// even if this throws.
void execute(const Plan& plan, std::span<const EdgePlan> edges, const RunOptions& options,
             GraphReport& report, Watchdog& watchdog);

}  // namespace millrace::detail
