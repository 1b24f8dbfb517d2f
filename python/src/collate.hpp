#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include <millrace/datasets/text_data.hpp>
#include <millrace/stages/sample.hpp>

#include "outbox.hpp"
#include "tensor_form.hpp"

namespace millrace::python {

/// Joins chunks into batches. Unlike `Batcher`, it learns their shape from the samples, and takes
/// memory that is never used again while the user holds it.
class Collator {
 public:
  /// Without a form, images are only collected.
  Collator(std::optional<TensorForm> form, std::shared_ptr<MemoryPool> pool,
           std::shared_ptr<Outbox> outbox);

  bool admit(const ChunkPlace& place) { return place.first_row > 0 || outbox_->reserve(); }
  std::optional<HostBatch> add(Samples<Image> chunk);
  /// As i64 [2, rows, context]: the ids, then the targets with PyTorch's -100 for padding.
  std::optional<HostBatch> add(const Samples<TokenSample>& chunk);
  std::optional<HostBatch> add(const Samples<std::int64_t>& chunk);

 private:
  struct Assembly {
    HostBatch batch;
    std::int64_t missing_rows = 0;
  };

  /// The chunk's batch, with its ids and keys. The first call for a batch allocates `shape`.
  HostBatch& open(const ChunkPlace& place, const std::vector<std::int64_t>& ids,
                  const std::vector<std::size_t>& shape = {}, std::size_t element_bytes = 0);
  /// Whichever chunk finishes a batch emits it, and the graph keeps the chunks' order.
  std::optional<HostBatch> close(const ChunkPlace& place, std::size_t rows);
  std::vector<std::size_t> stacked_shape(std::size_t rows, const Image& image) const;

  std::optional<TensorForm> form_;
  std::shared_ptr<MemoryPool> pool_;
  std::shared_ptr<Outbox> outbox_;
  std::mutex mutex_;
  std::map<std::int64_t, Assembly> assemblies_;  // by share
};

/// The `batch` stage.
template <class Sample>
struct Collate {
  std::shared_ptr<Collator> collator;

  bool admit(const Samples<Sample>& chunk) { return collator->admit(chunk.header); }
  std::optional<HostBatch> operator()(Samples<Sample>&& chunk) {
    return collator->add(std::move(chunk));
  }
};

}  // namespace millrace::python
