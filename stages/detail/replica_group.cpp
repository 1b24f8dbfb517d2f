#include <future>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/services.hpp>
#include <millrace/stages/detail/replica_group.hpp>

namespace millrace::detail {

ReplicaGroup::ReplicaGroup(Devices devices, Training training, BatchShape shape)
    : devices_(std::move(devices)),
      training_(std::move(training)),
      shape_(std::move(shape)),
      tracker_(devices_),
      members_(devices_.size()) {
  if (devices_.empty()) throw InputError("a model needs at least one device");
  if (shape_.rows.largest() == 0) throw InputError("there are no samples to run the model on");
  if (shape_.rows.remote != devices_[0]->remote().count) {
    throw InputError(
        "the devices are of several ranks; set SamplerOptions::remote to their remote()");
  }
  training_.check();
  const TensorShape target = shape_.all_targets()[0];
  task_ = training_.loss.task_for(target.type);
  if (task_ == Task::classes && target.type == DType::i32) {
    rows_per_sample_ = target.shape.elements();
  } else if (task_ != Task::values && target.shape.rank() > 1) {
    rows_per_sample_ = target.shape.with(-1, 1).elements();
  }
  if (training_.mixing && !shape_.rows.train.empty()) check_mixing();
  for (std::size_t i = 0; i < devices_.size(); ++i) members_[i].device = devices_[i];
}

ReplicaGroup::~ReplicaGroup() {
  for (Member& member : members_) member.thread.reset();
  if (!has_started_) return;
  // Freeing memory on one GPU can wait for its peers, so all must be idle first.
  for (const Member& member : members_) {
    try {
      member.device->synchronize();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the run has reported it
    }
  }
}

void ReplicaGroup::start() {
  check_room();
  if (std::exchange(has_started_, true)) return;
  for (Member& member : members_) member.thread.emplace("issue " + member.device->name());
  {
    const Heartbeat::Listening while_initialising(tracker_.heartbeat());
    ModelState state;
    if (training_.initial) {
      state = std::exchange(*training_.initial, {.notes = training_.initial->notes});
    } else if (members_[0].device->kind() != DeviceKind::simulated) {  // which holds no values
      state.weights = training_.model.parameters.initial_weights(training_.seed);
    }
    on_each_member([&](Member& member) {
      member.device->services().adopt_thread();
      member.replica.emplace(member.device, training_, has_peers()).store().load(state);
    });
  }
  on_each_member([&](Member& member) { warm_up(member); });
  capture_graphs();
}

void ReplicaGroup::on_each_member(const std::function<void(Member&)>& work) {
  std::vector<std::future<void>> results;
  results.reserve(members_.size());
  for (Member& member : members_) {
    results.push_back(member.thread->submit([&] {
      const ReplicaTracker::TaskScope scope(tracker_, static_cast<int>(&member - members_.data()),
                                            {});
      work(member);
    }));
  }
  for (const auto& result : results) result.wait();
  for (auto& result : results) result.get();
}

void ReplicaGroup::abort(const std::string& reason) {
  for (const Member& member : members_) member.device->abort(reason);
}

}  // namespace millrace::detail
