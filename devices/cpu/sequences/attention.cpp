#include <cstddef>
#include <cstring>

#include <millrace/devices/cpu/kernels.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/panels.hpp>
#include <millrace/devices/cpu/sequences/head.hpp>
#include <millrace/devices/random.hpp>

namespace millrace::cpu {
namespace {

/// The heads of all samples of an `Attention`, numbered as in `log_sums`.
class BatchHeads {
 public:
  explicit BatchHeads(const ops::Attention& op)
      : dropout_(op.dropout),
        samples_(op.output.shape[0]),
        length_(op.output.shape[1]),
        heads_(op.output.shape[2]),
        size_(op.output.shape[3]) {}

  std::int64_t count() const { return samples_ * heads_; }
  std::int64_t length() const { return length_; }
  std::int64_t room() const { return head_room(length_, size_); }

  /// A head's rows in a tensor of [samples, length, parts, heads, size].
  template <class T>
  loops::Rows<T> rows(T* tensor, std::int64_t head, int part = 0, int parts = 1) const {
    const std::int64_t step = parts * heads_ * size_;
    return {
        tensor + (head / heads_ * length_ * step) + (((part * heads_) + (head % heads_)) * size_),
        step};
  }

  Head at(const float* projections, std::int64_t head) const {
    Head result{rows(projections, head, 0, 3), rows(projections, head, 1, 3),
                rows(projections, head, 2, 3), length_, size_};
    if (dropout_.probability > 0) {
      const Random sample(dropout_.keys.as<std::uint64_t>()[head / heads_]);
      result.dropout = {dropout_.probability, sample.fork(dropout_.site).key(),
                        head % heads_ * length_ * length_};
    }
    return result;
  }

 private:
  ops::FusedDropout dropout_;
  std::int64_t samples_, length_, heads_, size_;
};

}  // namespace

void Kernels::run(const ops::Attention& op) {
  const BatchHeads heads(op);
  const float* projections = widened(op.projections, Slot::left);
  float* output = place(op.output, Slot::result);
  float* rooms = scratch_.take(Slot::work, threads() * heads.room());
  workers_.run_seated(heads.count(), [&](std::int64_t head, std::int64_t seat) {
    attend(heads.at(projections, head), heads.rows(output, head),
           op.log_sums ? op.log_sums.as<float>() + (head * heads.length()) : nullptr,
           rooms + (seat * heads.room()));
  });
  settle(output, op.output);
}

void Kernels::run(const ops::AttentionGradient& op) {
  const BatchHeads heads(op.forward);
  const float* projections = widened(op.forward.projections, Slot::left);
  const float* output = widened(op.forward.output, Slot::right);
  const float* gradient = widened(op.output_gradient, Slot::second_result);
  float* result = place(op.projection_gradient, Slot::result);
  float* rooms = scratch_.take(Slot::work, threads() * heads.room());
  workers_.run_seated(heads.count(), [&](std::int64_t head, std::int64_t seat) {
    attend_backward(heads.at(projections, head),
                    {.output = heads.rows(output, head),
                     .output_gradient = heads.rows(gradient, head),
                     .log_sums = op.forward.log_sums.as<float>() + (head * heads.length()),
                     .queries = heads.rows(result, head, 0, 3),
                     .keys = heads.rows(result, head, 1, 3),
                     .values = heads.rows(result, head, 2, 3)},
                    rooms + (seat * heads.room()));
  });
  settle(result, op.projection_gradient);
}

// The cache lies as its shape says.
void Kernels::run(const ops::CachedAttention& op) {
  const std::int64_t length = op.output.shape[0];
  const std::int64_t heads = op.output.shape[1];
  const std::int64_t size = op.output.shape[2];
  const std::int64_t context = op.cache.shape[2];
  const auto bytes = static_cast<std::int64_t>(size_of(op.cache.type));
  const float* projections = widened(op.projections, Slot::left);
  float* output = place(op.output, Slot::result);
  // The room is for a full cache, so it does not grow as a text does.
  const std::int64_t widened_room = Panels::padded(context * size);
  const std::int64_t room = (2 * widened_room) + head_room(context, size);
  float* rooms = scratch_.take(Slot::work, threads() * room);

  workers_.run_seated(heads, [&](std::int64_t index, std::int64_t seat) {
    float* own = rooms + (seat * room);
    // Stores the new keys (0) or values (1), and returns all so far.
    const auto extend = [&](std::int64_t part) -> loops::Rows<const float> {
      const std::int64_t start = ((part * heads) + index) * context * size;
      for (std::int64_t t = 0; t < length; ++t) {
        const std::int64_t from = ((((3 * t) + 1 + part) * heads) + index) * size;
        std::memcpy(op.cache.as<std::byte>() + ((start + ((op.position + t) * size)) * bytes),
                    op.projections.as<std::byte>() + (from * bytes), size * bytes);
      }
      if (op.cache.type == DType::f32) return {op.cache.as<float>() + start, size};
      loops::widen(op.cache, start, (op.position + length) * size, own + (part * widened_room));
      return {own + (part * widened_room), size};
    };
    const Head head{{projections + (index * size), 3 * heads * size},
                    extend(0),
                    extend(1),
                    length,
                    size,
                    op.position};
    if (length == 1) {
      attend_once(head, output + (index * size), own + (2 * widened_room));
    } else {
      attend(head, {output + (index * size), heads * size}, nullptr, own + (2 * widened_room));
    }
  });
  settle(output, op.output);
}

}  // namespace millrace::cpu
