#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <millrace/datasets/samples.hpp>
#include <millrace/pipeline/stage.hpp>

#include "memory.hpp"

namespace millrace::python {

struct HostBatch {
  /// For each row: its index in the data set, and the key of its generator.
  std::vector<std::int64_t> ids;
  std::vector<std::uint64_t> keys;
  /// The stacked samples, and the sizes of that array.
  Memory values;
  std::vector<std::size_t> shape;
  /// [rows, erasures]
  std::vector<Box> boxes;
  /// The samples, if they are left for Python to finish.
  std::vector<Image> images;
  /// What a worker process has answered.
  Memory reply;
};

/// Where the graph ends: it holds finished batches for the user's loop, and bounds how many are on
/// their way there.
class Outbox {
 public:
  /// Small batches make short steps, and it takes many of those to cover a thread's wake-up.
  static constexpr int most_batches = 32;

  explicit Outbox(int depth);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox();

  /// Whether another batch may be begun; it then counts until it is taken.
  bool reserve();
  /// Returns the depth that follows for batches of this size.
  int note_size(std::size_t bytes);
  void put(HostBatch batch, const Async<>& done);
  std::optional<HostBatch> take();

  /// Fails the batches that are here and those that come, which ends the graph.
  void cancel();
  void throw_if_cancelled() const;

  /// It becomes readable when `take` may have a batch, and after `wake`. So Python waits by itself,
  /// with its own care for the GIL, signals and daemon threads.
  int descriptor() const { return event_; }
  void wake() const;

 private:
  int event_;
  int least_depth_;
  std::atomic<int> depth_, under_way_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  std::mutex mutex_;
  std::deque<std::pair<HostBatch, Async<>>> ready_;
};

}  // namespace millrace::python
