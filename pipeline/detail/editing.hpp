#pragma once

// Changes to a plan by a stage's name. A new stage comes with its arguments' types and no ports.
// Each throws `GraphError`, and leaves the plan as it was, if the stage does not fit.

#include <string>

#include <millrace/pipeline/detail/plan.hpp>

namespace millrace::detail {

/// Without `has_options`, it keeps the old stage's capacity and `after`.
void replace_stage(Plan& plan, StagePlan stage, bool has_options);
void insert_stage(Plan& plan, const std::string& before, StagePlan stage);
/// Inserts a sink as a stage that passes its items on.
void tap_stage(Plan& plan, const std::string& before, StagePlan sink);
void remove_sink(Plan& plan, const std::string& name);
/// The start of an edge that carries all of this stage's outputs.
Port outlet_of(const Plan& plan, const std::string& name, const ItemType& type);
/// The same, once all later stages are removed.
Port cut_after(Plan& plan, const std::string& name, const ItemType& type);
void end_after(Plan& plan, const std::string& before, StagePlan sink);

}  // namespace millrace::detail
