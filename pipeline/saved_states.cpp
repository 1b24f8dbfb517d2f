#include <mutex>
#include <utility>

#include <millrace/pipeline/detail/wrapper.hpp>
#include <millrace/pipeline/saved_states.hpp>

namespace millrace {

struct SavedStates::Shared {
  std::mutex mutex;
  States resumed;
  bool is_collected = false;
  std::size_t savers = 0;
  std::map<std::int64_t, States> points;
};

SavedStates::SavedStates() : shared_(std::make_shared<Shared>()) {}

void SavedStates::resume_from(States states) const {
  const std::scoped_lock lock(shared_->mutex);
  shared_->resumed = std::move(states);
}

void SavedStates::collect() const {
  const std::scoped_lock lock(shared_->mutex);
  shared_->is_collected = true;
}

bool SavedStates::are_complete(std::int64_t point) const {
  const std::scoped_lock lock(shared_->mutex);
  const auto found = shared_->points.find(point);
  return shared_->savers == (found == shared_->points.end() ? 0 : found->second.size());
}

SavedStates::States SavedStates::at(std::int64_t point) const {
  const std::scoped_lock lock(shared_->mutex);
  auto& points = shared_->points;
  points.erase(points.begin(), points.lower_bound(point));
  return points.contains(point) ? points.at(point) : States{};
}

namespace detail {

/// Restores a stage before it starts, and saves it after each save point.
class StatefulBody final : public Wrapper {
 public:
  StatefulBody(StagePlan& stage, const SavedStates& states)
      : Wrapper(std::move(stage.body)),
        name_(stage.name),
        input_(stage.arguments.at(0).type),
        shared_(states.shared_) {
    ++shared_->savers;
  }

  void start() override {
    if (const auto saved = shared_->resumed.extract(name_)) restore(saved.mapped());
    Wrapper::start();
  }

  void run(Call& call) override {
    const std::optional<std::int64_t> point = input_.save_point(call.arguments[0].get());
    Wrapper::run(call);
    if (!point || !shared_->is_collected) return;
    std::string state = save();
    const std::scoped_lock lock(shared_->mutex);
    shared_->points[*point][name_] = std::move(state);
  }

 private:
  std::string name_;
  ItemType input_;
  std::shared_ptr<SavedStates::Shared> shared_;
};

void keep_states(Plan& plan) {
  for (StagePlan& stage : plan.stages) {
    if (stage.saves) stage.body = std::make_unique<StatefulBody>(stage, plan.states);
    stage.body->attach(plan.states);
  }
}

}  // namespace detail
}  // namespace millrace
