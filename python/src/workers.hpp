#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "outbox.hpp"

namespace millrace::python {

/// The `python` stage, if it runs in worker processes: it sends each batch to a free one over its
/// socket, and waits for the answer. See _workers.py for the other end.
///
/// A request is the count of rows, then a `Row` for each, then all pixels. An answer is its length
/// and as many bytes. Numbers have 64 bits.
class AskWorkers {
 public:
  AskWorkers(std::vector<int> sockets, int threads);

  StageOptions options() const { return options_; }
  bool admit(const HostBatch& batch);
  HostBatch operator()(HostBatch batch);

 private:
  struct Row {
    std::int64_t id;
    std::uint64_t key;
    /// 0 if Python needs no image.
    std::int64_t height = 0, width = 0, channels = 0;
  };
  struct Idle {
    std::mutex mutex;
    std::vector<int> sockets;
    /// Those that `admit` has not promised.
    std::atomic<int> count;
  };

  StageOptions options_;
  std::shared_ptr<Idle> idle_ = std::make_shared<Idle>();
  std::shared_ptr<MemoryPool> answers_ = std::make_shared<MemoryPool>();
};

}  // namespace millrace::python
