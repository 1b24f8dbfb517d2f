#include "epoch.hpp"

#include <utility>

#include <unistd.h>

#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/fetch_ahead.hpp>
#include <millrace/devices/random.hpp>
#include <millrace/stages/read.hpp>
#include <millrace/stages/tokens.hpp>

#include "collate.hpp"
#include "workers.hpp"

namespace millrace::python {
namespace {

/// The `sample` stage, for an order that Python has dealt.
class OrderSource {
 public:
  OrderSource(EpochOrder order, const EpochOptions& options)
      : order_(std::move(order)), chunk_size_(options.chunk_size) {
    if (options.fetches_ahead && options.dataset && cached_store_of(*options.dataset) != nullptr) {
      blocks_.expect(*options.dataset, order_.indices);
    }
  }

  std::optional<Samples<std::int64_t>> operator()() {
    if (batch_ == std::ssize(order_.batch_sizes)) return std::nullopt;
    const std::int64_t rows = order_.batch_sizes[batch_];
    const std::int64_t repeat = order_.repeats[place_];
    std::int64_t count = 1;
    while (count < std::min(chunk_size_, rows - row_) && order_.repeats[place_ + count] == repeat)
      ++count;

    const Random epoch = random_for(order_.seed, RandomUse::sample).fork(order_.epoch + 1);
    const Share share{.ticket = {.phase = Phase::train},
                      .rows = rows,
                      .number = batch_,
                      .random_key = (repeat == 0 ? epoch : epoch.fork(-repeat)).key()};
    const auto first = order_.indices.begin() + place_;
    Samples<std::int64_t> chunk{{share, row_}, {first, first + count}, {first, first + count}};
    blocks_.advance(count);
    place_ += count;
    row_ = (row_ + count) % rows;
    if (row_ == 0) ++batch_;
    return chunk;
  }

 private:
  EpochOrder order_;
  std::int64_t chunk_size_;
  FetchAhead blocks_;
  std::int64_t place_ = 0, batch_ = 0, row_ = 0;
};

Flow<HostBatch> batches_of(const Flow<Samples<std::int64_t>>& indices, const EpochOptions& options,
                           const std::shared_ptr<Outbox>& outbox) {
  const auto collator = std::make_shared<Collator>(options.form, options.pool, outbox);
  const StageOptions queued{.concurrency = all_threads, .capacity = options.queued_chunks};
  if (!options.dataset) return indices.then("batch", Collate<std::int64_t>{collator}, queued);
  const auto records =
      indices.then("read", Reader{.datasets = {options.dataset}, .cache = options.decode.cache});
  if (options.holds_tokens) {
    return records.then("decode", DecodeTokens{})
        .then("batch", Collate<TokenSample>{collator}, queued);
  }
  return records.then("decode", options.decode).then("batch", Collate<Image>{collator}, queued);
}

}  // namespace

Epoch::Epoch(EpochOrder order, EpochOptions options) : process_(getpid()) {
  const auto outbox = shared_->outbox = std::make_shared<Outbox>(options.depth);
  Flow<HostBatch> batches = batches_of(
      shared_->graph.source("sample", OrderSource(std::move(order), options)), options, outbox);
  if (!options.sockets.empty()) {
    batches = batches.then("python", AskWorkers(std::move(options.sockets), options.threads));
  }
  batches.sink(
      "deliver",
      [outbox](HostBatch batch, const Async<>& done) { outbox->put(std::move(batch), done); },
      StageOptions{.concurrency = std::max(options.depth, Outbox::most_batches)});

  thread_ = std::make_unique<std::thread>([shared = shared_, threads = options.threads] {
    try {
      shared->graph.run({.threads = threads});
    } catch (...) {
      shared->error = std::current_exception();
    }
    shared->has_ended = true;
    shared->outbox->wake();
  });
}

Epoch::~Epoch() {
  if (getpid() != process_) {
    // A forked child has no such thread, and the graph's locks may be held for good.
    [[maybe_unused]] const std::thread* const left = thread_.release();
  } else if (!has_ended()) {
    cancel();
    thread_->detach();
  }
}

std::optional<HostBatch> Epoch::take() {
  std::optional<HostBatch> batch = shared_->outbox->take();
  if (!batch && has_ended() && shared_->error) std::rethrow_exception(shared_->error);
  return batch;
}

void Epoch::cancel() {
  shared_->graph.stop();
  shared_->outbox->cancel();
}

bool Epoch::has_ended() {
  if (!shared_->has_ended) return false;
  if (thread_->joinable()) thread_->join();
  return true;
}

std::optional<GraphReport> Epoch::report() const {
  return shared_->has_ended ? shared_->graph.report() : shared_->graph.report_so_far();
}

}  // namespace millrace::python
