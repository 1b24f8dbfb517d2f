#include <millrace/devices/mpi/link.hpp>
#include <millrace/stages/all_reduce.hpp>
#include <millrace/stages/data_parallel.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/forward_backward.hpp>
#include <millrace/stages/optimizer_step.hpp>
#include <millrace/stages/prefetch.hpp>
#include <millrace/stages/readback.hpp>

namespace millrace {
namespace {

std::string numbered(const std::string& stage, int replica) {
  return stage + "[" + std::to_string(replica) + "]";
}

Flow<std::vector<Bucket>> passes(const std::vector<Flow<Batch>>& shares,
                                 const Flow<Issued>& weights_ready, const Replicas& replicas) {
  const bool is_joint = replicas.shares_statistics();
  std::vector<Flow<DeviceBatch>> on_device;
  std::vector<Flow<Bucket>> buckets;
  for (int i = 0; i < replicas.size(); ++i) {
    on_device.push_back(shares[i].then(numbered("prefetch", i), Prefetch(replicas, i)));
    if (is_joint) continue;
    buckets.push_back(on_device[i]
                          .join(weights_ready)
                          .then(numbered("forward_backward", i), ForwardBackward(replicas, i)));
  }
  if (!is_joint) return gather(buckets);
  return gather(on_device)
      .join(weights_ready)
      .then("forward_backward", JointForwardBackward(replicas));
}

// Each rank's sampler has run ahead by another amount, so they must agree on where to stop.
std::function<void()> stopper_for(const Flow<Batch>& batches, const Replicas& replicas) {
  const std::shared_ptr<Ranks> ranks = replicas.device(0).remote().ranks;
  if (!ranks) return batches.stopper();
  return [ranks] { ranks->link()->wish({.end = true}); };
}

}  // namespace

Flow<Step> data_parallel(const Flow<Batch>& batches, const Replicas& replicas,
                         const Monitor& monitor, const RunAhead& run_ahead) {
  if (const auto& initial = replicas.group().training().initial) {
    batches.saved_states().resume_from(initial->stages);
  }
  const auto shares =
      batches.split(replicas.size(), [](const Batch& b) { return b.share.replica; });
  const auto weights_ready = batches.feedback<Issued>({Issued{}});
  const auto issued = passes(shares, weights_ready, replicas)
                          .then("all_reduce", AllReduce(replicas))
                          .then("optimizer_step", OptimizerStep(replicas));
  weights_ready.feed_from(issued);
  return issued.then("readback",
                     Readback(replicas, monitor, stopper_for(batches, replicas), run_ahead));
}

}  // namespace millrace
