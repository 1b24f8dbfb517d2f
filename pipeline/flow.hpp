#pragma once

#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <millrace/pipeline/detail/adaptor.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/pipeline/stage.hpp>

namespace millrace {

template <class T>
class Feedback;

/// Items on their way to the next stage, which takes one parameter for each type. Several stages
/// may follow one flow; each gets every item, and takes it by const reference. A flow is a handle
/// into its graph, and cheap to copy.
template <class... Ts>
class Flow {
 public:
  Flow(detail::Plan& plan, std::vector<detail::Argument> arguments)
      : plan_(&plan), arguments_(std::move(arguments)) {}

  /// Adds a stage (see stage.hpp), and returns the flow of its outputs.
  template <class F>
  [[nodiscard]] auto then(std::string name, F stage,
                          std::optional<StageOptions> options = std::nullopt) const {
    using Out = typename detail::AdaptorFor<F, Ts...>::Out;
    static_assert(!std::is_void_v<Out>, "this stage has no output: add it with sink()");
    return Flow<Out>(*plan_,
                     {{{plan_->add(detail::plan_stage<Ts...>(std::move(name), std::move(stage),
                                                             std::move(options), arguments_))}}});
  }

  template <class F>
  void sink(std::string name, F stage, std::optional<StageOptions> options = std::nullopt) const {
    static_assert(std::is_void_v<typename detail::AdaptorFor<F, Ts...>::Out>,
                  "this stage has an output: add it with then()");
    plan_->add(detail::plan_stage<Ts...>(std::move(name), std::move(stage), std::move(options),
                                         arguments_));
  }

  /// Sends each item down the one branch that `choose(item)` names.
  template <class F>
    requires(sizeof...(Ts) == 1)
  [[nodiscard]] std::vector<Flow> split(int branches, F choose) const {
    const auto erased = [choose](const void* item) {
      return static_cast<int>(choose(*static_cast<const Ts*>(item)...));
    };
    std::vector<Flow> flows;
    for (const detail::Port port : plan_->split(arguments_[0], branches, erased)) {
      flows.push_back(Flow(*plan_, {{{port}}}));
    }
    return flows;
  }

  /// Opens an edge that a later stage will feed, with the items that start the loop.
  template <class T>
  [[nodiscard]] Feedback<T> feedback(std::vector<T> initial) const {
    std::vector<detail::Item> items;
    for (std::vector<T> taken = std::move(initial); T& item : taken)
      Emitter<T>(items).emit(std::move(item));
    plan_->feedbacks.push_back({std::move(items)});
    return Feedback<T>(*plan_, static_cast<int>(plan_->feedbacks.size()) - 1);
  }

  /// Pairs the items of two flows in order. It is an error for one to end before the other,
  /// unless that is feedback.
  template <class... Us>
  [[nodiscard]] Flow<Ts..., Us...> join(const Flow<Us...>& other) const {
    other.expect_in(plan_);
    auto arguments = arguments_;
    arguments.insert(arguments.end(), other.arguments_.begin(), other.arguments_.end());
    return {*plan_, std::move(arguments)};
  }

  /// A function that does what `Graph::stop` does, for a stage to keep.
  [[nodiscard]] auto stopper() const {
    return [plan = plan_] { plan->stopping = true; };
  }

  [[nodiscard]] const SavedStates& saved_states() const { return plan_->states; }

 private:
  template <class...>
  friend class Flow;
  template <class>
  friend class Feedback;
  template <class T>
  friend Flow<std::vector<T>> gather(const std::vector<Flow<T>>& flows);

  void expect_in(const detail::Plan* plan) const {
    if (plan != plan_) throw GraphError("flows of different graphs cannot be connected");
  }

  detail::Plan* plan_;
  std::vector<detail::Argument> arguments_;
};

/// A flow that leads back to an earlier stage. Items left on it at the end are dropped.
template <class T>
class Feedback : public Flow<T> {
 public:
  Feedback(detail::Plan& plan, int index) : Flow<T>(plan, {{{{.feedback = index}}}}) {}

  void feed_from(const Flow<T>& flow) const {
    flow.expect_in(this->plan_);
    this->plan_->feed(this->arguments_[0].ports[0].feedback, flow.arguments_[0]);
  }
};

/// Joins any number of flows of one type: the next stage gets a vector with an item of each.
template <class T>
[[nodiscard]] Flow<std::vector<T>> gather(const std::vector<Flow<T>>& flows) {
  if (flows.empty()) throw GraphError("there are no flows to gather");
  detail::Argument argument;
  for (const Flow<T>& flow : flows) {
    flow.expect_in(flows[0].plan_);
    if (flow.arguments_[0].gather != nullptr) {
      throw GraphError("gathered flows cannot be gathered again; add a stage between");
    }
    argument.ports.push_back(flow.arguments_[0].ports[0]);
  }
  argument.gather = [](std::span<detail::Item> items) -> detail::Item {
    auto all = std::make_shared<std::vector<T>>();
    all->reserve(items.size());
    for (const detail::Item& item : items) all->push_back(std::move(*static_cast<T*>(item.get())));
    return all;
  };
  return {*flows[0].plan_, {std::move(argument)}};
}

}  // namespace millrace
