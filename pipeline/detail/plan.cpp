#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <millrace/pipeline/detail/plan.hpp>
#include <millrace/pipeline/errors.hpp>

namespace millrace::detail {
namespace {

[[noreturn]] void refuse(const std::string& stage, const std::string& problem) {
  throw GraphError("stage '" + stage + "' " + problem);
}

int index_of(const Plan& plan, Port port) {
  const auto found = std::ranges::find(plan.stages, port.stage, &StagePlan::id);
  if (found == plan.stages.end()) throw GraphError("a flow comes from a stage that was removed");
  return static_cast<int>(found - plan.stages.begin());
}

Port single_port(const Argument& flow, const std::string& action) {
  if (flow.gather != nullptr || flow.ports.at(0).feedback != Port::none) {
    throw GraphError("only a stage's output can " + action + "; add a stage before it");
  }
  return flow.ports[0];
}

EdgePlan edge_into(const Plan& plan, int consumer, const Argument& argument, Port port) {
  const StagePlan& stage = plan.stages[consumer];
  EdgePlan edge{.consumer = consumer, .capacity = stage.options.capacity};
  edge.consumed = argument.consumed || argument.gather != nullptr;
  if (port.feedback != Port::none) {
    edge.feedback = &plan.feedbacks[port.feedback];
    port = edge.feedback->from;
    if (port.stage == Port::none) refuse(stage.name, "reads a feedback edge that nothing feeds");
    if (edge.feedback->initial.empty()) {
      refuse(stage.name, "would wait for ever: its feedback edge has no initial item");
    }
    if (std::cmp_greater(edge.feedback->initial.size(), edge.capacity)) {
      refuse(stage.name, "has less capacity than its feedback edge has initial items");
    }
  }
  edge.producer = index_of(plan, port);
  if (port.branch >= plan.stages[edge.producer].branches) {
    refuse(stage.name, "reads a branch that an inserted stage has taken over");
  }
  edge.branch = port.branch;
  return edge;
}

// An item that the stage emits on `branch` must reach someone, and be moved from only if alone.
void check_readers(const Plan& plan, std::span<const EdgePlan> edges, int producer, int branch) {
  std::vector<const EdgePlan*> readers;
  for (const EdgePlan& edge : edges) {
    if (edge.producer == producer && (edge.branch == Port::none || edge.branch == branch)) {
      readers.push_back(&edge);
    }
  }
  const std::string& name = plan.stages[producer].name;
  if (readers.empty()) {
    refuse(name, "has an output that no stage reads" +
                     (branch == Port::none ? "" : " (branch " + std::to_string(branch) + ")") +
                     "; end it with a sink");
  }
  for (const EdgePlan* reader : readers) {
    if (reader->consumed && readers.size() > 1) {
      refuse(plan.stages[reader->consumer].name,
             "shares the items of '" + name + "' with another stage; take them by const reference");
    }
  }
}

// Stages stand after those that feed them, and the edges are listed by consumer.
void check_constraints(const Plan& plan, std::span<const EdgePlan> edges) {
  std::vector<std::map<std::string, const StagePlan*>> stated_by(plan.stages.size());
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    for (const auto& constraint : plan.stages[i].constraints)
      stated_by[i][constraint.first] = &plan.stages[i];
  }
  for (const EdgePlan& edge : edges) {
    if (edge.feedback != nullptr) continue;
    const StagePlan& stage = plan.stages[edge.consumer];
    for (const auto& [subject, earlier] : stated_by[edge.producer]) {
      const auto own = stage.constraints.find(subject);
      if (own != stage.constraints.end() && own->second != earlier->constraints.at(subject)) {
        throw GraphError(fmt::format("stages '{}' and '{}' disagree on the number of {}: {} and {}",
                                     earlier->name, stage.name, subject,
                                     earlier->constraints.at(subject), own->second));
      }
      stated_by[edge.consumer].emplace(subject, earlier);
    }
  }
}

}  // namespace

std::string listed_stages(const Plan& plan, bool only_parallel) {
  std::string names;
  for (const StagePlan& stage : plan.stages) {
    if (only_parallel && stage.options.concurrency == 1) continue;
    names += (names.empty() ? "" : ", ") + stage.name;
  }
  return names;
}

int find_stage(const Plan& plan, const std::string& name) {
  const auto found = std::ranges::find(plan.stages, name, &StagePlan::name);
  return found == plan.stages.end() ? Port::none : static_cast<int>(found - plan.stages.begin());
}

void inherit_advice(StageOptions& options, const StageOptions& from) {
  if (options.cures.empty()) options.cures = from.cures;
  if (options.role == StageRole::none) options.role = from.role;
  if (!options.find_cures) options.find_cures = from.find_cures;
  if (!options.store) options.store = from.store;
}

void check_stage(const Plan& plan, const StagePlan& stage) {
  const StageOptions& options = stage.options;
  if (options.capacity < 1) refuse(stage.name, "needs a capacity of at least 1");
  if (options.concurrency < 0) refuse(stage.name, "has a negative concurrency");
  if (!options.after.empty() && find_stage(plan, options.after) == Port::none) {
    refuse(stage.name, "runs after '" + options.after + "', which is not an earlier stage");
  }
  const auto leads_forward = [](const Argument& argument) {
    return std::ranges::any_of(argument.ports,
                               [](Port port) { return port.feedback == Port::none; });
  };
  if (!stage.arguments.empty() && std::ranges::none_of(stage.arguments, leads_forward)) {
    refuse(stage.name, "reads only feedback, so it would never end; join it with another flow");
  }
  if (!stage.saves) return;
  if (options.concurrency != 1) refuse(stage.name, "has a state to save, so it must be serial");
  if (stage.arguments.empty() || stage.arguments[0].type.save_point == nullptr) {
    refuse(stage.name, "has a state to save, but its items do not tell when");
  }
}

Port Plan::add(StagePlan stage) {
  if (stage.name.empty()) throw GraphError("a stage needs a name");
  if (find_stage(*this, stage.name) != Port::none) refuse(stage.name, "is in the graph twice");
  check_stage(*this, stage);
  stage.id = next_id++;
  return {.stage = stages.emplace_back(std::move(stage)).id};
}

std::vector<Port> Plan::split(const Argument& flow, int branches,
                              std::function<int(const void*)> choose) {
  const Port port = single_port(flow, "be split");
  StagePlan& stage = stages[index_of(*this, port)];
  if (stage.branches > 0) refuse(stage.name, "is split twice");
  if (branches < 1) refuse(stage.name, "must be split into at least one branch");
  stage.branches = branches;
  stage.choose_branch = std::move(choose);
  std::vector<Port> ports(branches, port);
  for (int branch = 0; branch < branches; ++branch) ports[branch].branch = branch;
  return ports;
}

void Plan::feed(int feedback, const Argument& flow) {
  const Port port = single_port(flow, "feed back");
  Port& from = feedbacks[feedback].from;
  if (from.stage != Port::none) {
    refuse(stages[index_of(*this, port)].name, "feeds an edge that is already fed");
  }
  from = port;
}

std::vector<EdgePlan> checked_edges(const Plan& plan) {
  const int stage_count = static_cast<int>(plan.stages.size());
  std::vector<EdgePlan> edges;
  for (int consumer = 0; consumer < stage_count; ++consumer) {
    for (const Argument& argument : plan.stages[consumer].arguments) {
      for (const Port port : argument.ports)
        edges.push_back(edge_into(plan, consumer, argument, port));
    }
  }
  for (int producer = 0; producer < stage_count; ++producer) {
    const StagePlan& stage = plan.stages[producer];
    if (stage.has_output && stage.branches == 0) check_readers(plan, edges, producer, Port::none);
    for (int branch = 0; branch < stage.branches; ++branch) {
      check_readers(plan, edges, producer, branch);
    }
  }
  check_constraints(plan, edges);
  return edges;
}

}  // namespace millrace::detail
