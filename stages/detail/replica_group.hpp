#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <millrace/base/detail/task_thread.hpp>
#include <millrace/models/detail/metric_sums.hpp>
#include <millrace/models/detail/replica.hpp>
#include <millrace/stages/batch.hpp>
#include <millrace/stages/detail/batch_buffers.hpp>
#include <millrace/stages/detail/replica_tracker.hpp>

namespace millrace::detail {

/// The replicas of a run, and the threads that issue their work.
class ReplicaGroup {
 public:
  /// Once the group has started, only the member's thread uses its streams and its replica.
  struct Member {
    std::shared_ptr<Device> device;
    /// What the warm-up reads, and after it every captured graph.
    std::optional<BatchBuffers> batch;
    std::optional<Replica> replica;
    Tensor scores;  // f64: the evaluation under way, in the two parts below
    TensorView tallies, metric_sums;
    std::optional<MetricSums> metrics;
    std::optional<TaskThread> thread;
  };

  ReplicaGroup(Devices devices, Training training, BatchShape shape);
  ReplicaGroup(const ReplicaGroup&) = delete;
  ReplicaGroup& operator=(const ReplicaGroup&) = delete;
  ~ReplicaGroup();

  /// Throws `OutOfMemory`, with the sizes and the cure, if the devices or the host lack room for
  /// the replicas' state and batches. It allocates nothing, and leaves activations to the warm-up.
  /// It does nothing once the group has started.
  void check_room(bool counts_batches = true) const;
  /// Allocates, and runs every shape of batch once with no collective, so that later steps load no
  /// kernel, build no plan and allocate nothing. It then captures them. Only the first call does
  /// anything.
  void start();
  /// In place of `start`, for a group of one dry device: the warm-up alone, on the calling thread.
  void run_dry();

  /// Before `start`: how many classes or labels the data names.
  void expect_classes(std::int64_t count) { class_names_ = count; }
  /// Once started, throws `InputError` if the first of these targets, on the host, has a value that
  /// the loss's task rules out.
  void check_targets(const NamedTensors& targets) const;

  /// For when a collective may be half issued, which would leave the others waiting.
  void abort(const std::string& reason);

  /// Whether every epoch's end needs a snapshot, in case it proves the best.
  bool snapshots_each_epoch() const { return snapshots_each_epoch_; }
  void snapshot_each_epoch() { snapshots_each_epoch_ = true; }

  /// A checkpoint's notes on where the run stood, if its batches ran out before its end and all its
  /// steps were read back. Else empty.
  std::map<std::string, std::string> cut_short_notes;

  ReplicaTracker& tracker() { return tracker_; }

  const Devices& devices() const { return devices_; }
  int size() const { return static_cast<int>(members_.size()); }
  Member& operator[](int replica) { return members_.at(replica); }
  /// Whether there is anyone to sum with, in this process or another.
  bool has_peers() const { return size() + members_[0].device->remote().count > 1; }
  /// Whether training passes sum their statistics over the replicas.
  bool shares_statistics() const { return training_.shares_statistics && has_peers(); }
  /// Once started, its initial state has only the notes left.
  const Training& training() const { return training_; }
  const BatchShape& shape() const { return shape_; }
  /// What the first target is.
  Task task() const { return task_; }
  /// The targets of so many samples if none is padding, which is what gradients are divided by
  /// until the true count is known.
  std::int64_t nominal_count(std::int64_t samples) const { return samples * rows_per_sample_; }
  /// Known once started, if the run predicts, or scores more than the loss.
  const OutputLayout& outputs() const { return outputs_; }

  /// Runs `task` on a member's thread. If it throws, `item` fails with the names of the
  /// ticket and the device.
  template <class Out, class Task>
  void post(int replica, const Ticket& ticket, const Async<Out>& item, Task task) {
    members_[replica].thread->post(
        [this, replica, stage = &item.stage(), ticket, item, task = std::move(task)]() mutable {
          const ReplicaTracker::TaskScope scope(tracker_, replica, {stage, &ticket});
          try {
            task();
          } catch (...) {
            item.fail(error_at(ticket, std::current_exception(), members_[replica].device.get()));
          }
        });
  }

 private:
  /// Calls `work` on every member's thread, and waits for all.
  void on_each_member(const std::function<void(Member&)>& work);
  void warm_up(Member& member);
  void check_label_names() const;
  void check_mixing() const;
  /// Makes room for an evaluation's totals. `outputs` is empty if only the loss is scored.
  void prepare_scores(Member& member, const OutputLayout& outputs);
  /// A device that fails to capture goes on launching each op. One notice tells of all those.
  void capture_graphs();

  Devices devices_;
  Training training_;
  BatchShape shape_;
  ReplicaTracker tracker_;
  std::vector<Member> members_;
  Task task_ = Task::values;
  std::int64_t rows_per_sample_ = 1;
  OutputLayout outputs_;
  std::int64_t columns_ = 0;  // of the first output
  std::int64_t class_names_ = 0;
  bool snapshots_each_epoch_ = false;
  bool has_started_ = false;
};

}  // namespace millrace::detail
