#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include <millrace/pipeline/graph.hpp>
#include <millrace/stages/decode_augment.hpp>

#include "outbox.hpp"
#include "tensor_form.hpp"

namespace millrace::python {

/// This process's batches, one after the other.
struct EpochOrder {
  std::vector<std::int64_t> indices;
  /// Tells the draws of one sample apart, if it comes several times.
  std::vector<std::int64_t> repeats;
  std::vector<std::int64_t> batch_sizes;
  std::uint64_t seed = 0;
  /// From 0.
  std::int64_t epoch = 0;
};

struct EpochOptions {
  /// Null if Python fetches the samples.
  DatasetPtr dataset;
  bool holds_tokens = false;
  /// False for an order that would have blocks fetched over and over.
  bool fetches_ahead = false;
  DecodeAugment decode;
  std::optional<TensorForm> form;
  std::shared_ptr<MemoryPool> pool;
  /// One for each worker process.
  std::vector<int> sockets;
  int threads = 1;
  /// Batches that are made ahead, and chunks that wait to become one. Those are still bytes, so a
  /// further batch of them takes a quarter of the memory.
  int depth = 1, queued_chunks = 4;
  std::int64_t chunk_size = 4;
};

/// sample → read → decode → batch → python → deliver, for one epoch, on a thread of its own.
/// Nothing here waits for that thread before it has ended, so a stuck read cannot hang Python.
class Epoch {
 public:
  Epoch(EpochOrder order, EpochOptions options);
  Epoch(const Epoch&) = delete;
  Epoch& operator=(const Epoch&) = delete;
  ~Epoch();

  /// Empty if the next batch is not ready. Throws the graph's error once those before it are taken.
  std::optional<HostBatch> take();
  void cancel();
  bool has_ended();
  /// See `Outbox::descriptor`.
  int descriptor() const { return shared_->outbox->descriptor(); }
  std::optional<GraphReport> report() const;

 private:
  struct Shared {
    std::shared_ptr<Outbox> outbox;
    Graph graph;
    std::exception_ptr error;
    std::atomic<bool> has_ended = false;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::unique_ptr<std::thread> thread_;
  int process_;
};

}  // namespace millrace::python
