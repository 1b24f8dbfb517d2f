#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include <fmt/format.h>

#include <millrace/base/detail/cache_lines.hpp>
#include <millrace/base/error.hpp>
#include <millrace/devices/backend/backend.hpp>
#include <millrace/devices/random.hpp>
#include <millrace/stages/batch.hpp>
#include <millrace/stages/detail/batch_buffers.hpp>
#include <millrace/stages/detail/buffer_pool.hpp>
#include <millrace/stages/detail/share_constraints.hpp>
#include <millrace/stages/tokens.hpp>

namespace millrace {
namespace {

void copy_into(const TensorView& row, const Shape& shape, DType type, const void* values) {
  if (row.shape != shape || row.type != type) {
    throw InputError(fmt::format("the sample has {}{} where the batch takes {}", to_string(type),
                                 to_string(shape), to_string(row)));
  }
  std::memcpy(row.data, values, row.bytes());
}

std::vector<TensorShape> named_or(const std::vector<TensorShape>& named, TensorShape lone) {
  if (named.empty()) return {std::move(lone)};
  if (lone.shape.rank() > 0 || lone.evaluation) {
    throw InputError(
        fmt::format("a BatchShape has both `{0}` and `{0}s`; list all in `{0}s`", lone.name));
  }
  for (const TensorShape& one : named) {
    for (const Shape& shape : {one.shape, one.evaluation.value_or(one.shape)}) {
      if (shape.elements() > 0 && shape.rank() < Shape::max_rank) continue;
      throw InputError(fmt::format("the {} '{}' is {}, but needs elements, in at most {} axes",
                                   lone.name, one.name, to_string(shape), Shape::max_rank - 1));
    }
  }
  return named;
}

}  // namespace

std::vector<TensorShape> BatchShape::all_inputs() const {
  return named_or(inputs, {"input", input, input_type, evaluation_input});
}

std::vector<TensorShape> BatchShape::all_targets() const {
  return named_or(targets, {"target", target, target_type});
}

int BatchShape::resolved_depth(DeviceKind kind) const {
  // One batch each is being filled, copied and computed on.
  if (depth < 0 || depth == 1) throw InputError("a batch depth must be at least 2");
  if (depth > 0) return depth;
  // Small batches make short steps, and it takes many of those to cover a thread's wake-up. But a
  // ring that outgrows a core's cache slows a CPU replica down.
  const std::int64_t budget = kind == DeviceKind::cpu ? 1 << 19 : 4 << 20;
  const auto within = [&](std::int64_t bytes, const ShareSizes& sizes) {
    return bytes / std::max<std::int64_t>(detail::BatchBuffers::bytes_for(all_inputs(), sizes), 1);
  };
  // A step touches only its own rows of a buffer, which may have room for a larger evaluation
  // batch.
  const ShareSizes usual = rows.train.empty() ? rows : ShareSizes{.train = rows.train};
  return static_cast<int>(
      std::clamp<std::int64_t>(std::min(within(budget, usual), within(16 << 20, rows)), 4, 32));
}

BatchShape image_batches(int height, int width, int channels, ShareSizes rows) {
  return {{height, width, channels}, DType::u8, {}, DType::i32, std::move(rows)};
}

BatchShape row_batches(std::int64_t features, ShareSizes rows) {
  return {{features}, DType::f32, {}, DType::f32, std::move(rows)};
}

BatchShape token_batches(std::int64_t length, ShareSizes rows) {
  return {{length}, DType::i32, {length}, DType::i32, std::move(rows)};
}

void pack_sample(const Image& image, const TensorView& input, const TensorView& target) {
  const Shape shape{image.height, image.width, image.channels};
  if (std::ssize(image.pixels) != shape.elements()) {
    throw Error(fmt::format("an image of {} has {} values", to_string(shape), image.pixels.size()));
  }
  copy_into(input, shape, DType::u8, image.pixels.data());
  copy_into(target, {}, DType::i32, &image.label);
}

void pack_sample(const Record& record, const TensorView& input, const TensorView& target) {
  if (record.bytes.size() != input.bytes() || target.type != DType::i32 || target.elements() != 1) {
    throw InputError(fmt::format(
        "a record of {} bytes and a label does not fit a batch of {} bytes and {} target a sample",
        record.bytes.size(), input.bytes(),
        target.type == DType::i32 && target.elements() == 1 ? "one i32" : "another"));
  }
  std::memcpy(input.data, record.bytes.data(), record.bytes.size());
  *target.as<std::int32_t>() = record.label;
}

void pack_sample(const Row& row, const TensorView& input, const TensorView& target) {
  copy_into(input, {std::ssize(row.features)}, DType::f32, row.features.data());
  copy_into(target, {}, DType::f32, &row.target);
}

void pack_sample(const TokenSample& sample, const TensorView& input, const TensorView& target) {
  copy_into(input, {std::ssize(sample.ids)}, DType::i32, sample.ids.data());
  copy_into(target, {std::ssize(sample.targets)}, DType::i32, sample.targets.data());
}

namespace detail {
namespace {

struct BufferCounts : Buffers {
  /// By replica: the buffers that shares have, or have been promised by `admit`.
  std::vector<std::atomic<int>> in_use;
};

/// The deleter of a batch's `memory`.
struct GiveBack {
  std::shared_ptr<BufferCounts> counts;
  std::shared_ptr<BatchBuffers> buffers;
  int replica = 0;

  void operator()(const void* /*buffers*/) {
    buffers.reset();
    --counts->in_use[replica];
    --counts->filled;
  }
};

}  // namespace

void refill_after(const std::shared_ptr<const void>& memory, EventPtr copied) {
  if (const GiveBack* own = std::get_deleter<GiveBack>(memory))
    own->buffers->copied = std::move(copied);
}

struct BatchAssembler::State {
  struct Assembly {
    std::shared_ptr<BatchBuffers> buffers;
    std::int64_t missing_rows = 0;
    /// It may still be reading the buffers, so they stay as they are. It takes no more work, and
    /// its own stages tell why.
    bool device_has_failed = false;
  };

  Devices devices;
  BatchShape shape;
  std::vector<BufferPool<BatchBuffers>> pools;  // by replica
  std::mutex mutex;
  std::map<std::int64_t, Assembly> assemblies;  // by share
  std::int64_t next_share = 0;
  /// Batches may outlive the stage.
  std::shared_ptr<BufferCounts> counts = std::make_shared<BufferCounts>();
};

BatchAssembler::BatchAssembler(Devices devices, BatchShape shape)
    : state_(std::make_shared<State>(std::move(devices), std::move(shape))) {
  Buffers& counts = *state_->counts;
  const bool is_tuned = state_->shape.depth == 0;
  counts.readers = static_cast<int>(state_->devices.size());
  counts.bytes = counts.readers * BatchBuffers::bytes_for(state_->shape);
  counts.depth = state_->shape.resolved_depth(state_->devices.at(0)->kind());
  counts.least = is_tuned ? 2 : counts.depth;
  counts.most = is_tuned ? 2 * counts.depth : counts.depth;
}

SizeConstraints BatchAssembler::constraints() const {
  return share_constraints(static_cast<int>(state_->devices.size()), state_->shape.rows);
}

Buffers& BatchAssembler::buffers() {
  return *state_->counts;
}

void BatchAssembler::start() {
  state_->counts->in_use = std::vector<std::atomic<int>>(state_->devices.size());
  for (const auto& device : state_->devices) {
    auto& pool = state_->pools.emplace_back();
    for (int i = 0; i < buffers().most; ++i) {
      pool.add({*device, &Device::allocate_pinned, state_->shape});
    }
  }
}

// This runs under the graph's lock, so it only counts. A share's first call takes the buffer.
bool BatchAssembler::admit(const ChunkPlace& place) {
  const Share& share = place.share;
  if (place.first_row > 0 && share.number + 1 == state_->next_share) return true;
  if (place.first_row > 0 || share.number != state_->next_share) {
    throw Error("chunks came out of order; the stages before this one must keep their order");
  }
  if (share.replica >= std::ssize(state_->pools)) {
    throw Error("the sampler deals to more replicas than there are devices");
  }
  if (share.rows > 0) {
    std::atomic<int>& in_use = state_->counts->in_use[share.replica];
    if (in_use >= buffers().depth) return false;
    ++in_use;
  }
  ++state_->next_share;
  return true;
}

void BatchAssembler::fill(const Batch& batch, std::int64_t first_row,
                          std::span<const std::int64_t> ids, const Pack& pack) const {
  const auto of_chunk = [&](const TensorView& all) { return all.rows(first_row, std::ssize(ids)); };
  const auto keys = of_chunk(batch.keys).span<std::uint64_t>();
  BatchRow inputs(batch.inputs.map<TensorView>(of_chunk));
  BatchRow targets(batch.targets.map<TensorView>(of_chunk));
  const bool names_inputs = !state_->shape.inputs.empty();
  const bool names_targets =
      !state_->shape.targets.empty() && batch.share.ticket.phase != Phase::predict;
  // A lone tensor may also be written as a plain view, which leaves no trace.
  const auto check = [&](const BatchRow& row) {
    if (row.row_.size() > 1 || inputs.is_used_by_name() || targets.is_used_by_name())
      row.expect_all_written();
  };
  for (std::size_t i = 0; i < ids.size(); ++i, inputs.advance(), targets.advance()) {
    // A CPU device has read these rows last. Long ones the processor fetches by itself.
    if (i + 2 < ids.size() && inputs.bytes() <= 1024)
      fetch_lines_to_write(inputs.as<std::byte>() + (2 * inputs.bytes()), inputs.bytes());
    keys[i] = Random(batch.share.random_key).fork(ids[i]).key();
    try {
      pack(i, inputs, targets);
      if (names_inputs) check(inputs);
      if (names_targets) check(targets);
    } catch (...) {
      throw ItemError("sample " + std::to_string(ids[i]), std::current_exception());
    }
  }
}

// Whichever chunk finishes a share emits it. All chunks of a share come before those of the next,
// so the batches leave in order.
std::optional<Batch> BatchAssembler::add(const ChunkPlace& place, std::span<const std::int64_t> ids,
                                         std::size_t samples, const Pack& pack) {
  const Share& share = place.share;
  if (samples != ids.size()) throw Error("an earlier stage changed a chunk's number of samples");
  if (share.rows == 0) return Batch{share};

  std::unique_lock lock(state_->mutex);
  State::Assembly& assembly = state_->assemblies[share.number];
  if (!assembly.buffers) {
    assembly = {state_->pools.at(share.replica).take(), share.rows};
    if (!assembly.buffers) throw Error("a chunk came that had not been admitted");
    // This waits only if the buffer's last batch was dropped.
    const EventPtr& copied = assembly.buffers->copied;
    assembly.device_has_failed = copied && backend::wait_on_host(*copied);
  }
  lock.unlock();
  const BatchBuffers& buffers = *assembly.buffers;
  Batch batch = buffers.view(share, nullptr);
  if (!assembly.device_has_failed && samples > 0) fill(batch, place.first_row, ids, pack);

  lock.lock();
  assembly.missing_rows -= std::ssize(ids);
  if (assembly.missing_rows > 0) return std::nullopt;
  ++state_->counts->filled;
  GiveBack give_back{state_->counts, std::move(assembly.buffers), share.replica};
  state_->assemblies.erase(share.number);
  lock.unlock();
  batch.memory = std::shared_ptr<const void>(&buffers, std::move(give_back));
  return batch;
}

}  // namespace detail
}  // namespace millrace
