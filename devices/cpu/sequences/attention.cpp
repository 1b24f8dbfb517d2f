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
  enum Part : std::uint8_t { query, key, value };

  explicit BatchHeads(const ops::Attention& op)
      : dropout_(op.dropout),
        causal_(op.causal),
        samples_(op.output.shape[0]),
        length_(op.output.shape[1]),
        heads_(op.output.shape[2]),
        key_heads_(op.key_heads()),
        size_(op.output.shape[3]) {}

  std::int64_t count() const { return samples_ * heads_; }
  /// How many share a key head.
  std::int64_t group() const { return heads_ / key_heads_; }
  std::int64_t length() const { return length_; }
  std::int64_t room() const { return head_room(length_, size_); }

  /// A head's rows in a tensor like the output.
  template <class T>
  loops::Rows<T> rows(T* tensor, std::int64_t head) const {
    return rows_at(tensor, head / heads_, head % heads_, heads_);
  }

  /// The same in a tensor like the projections.
  template <class T>
  loops::Rows<T> rows(T* tensor, std::int64_t head, Part part) const {
    const std::int64_t own = head % heads_;
    return rows_at(tensor, head / heads_,
                   part == query ? own : heads_ + ((part - key) * key_heads_) + (own / group()),
                   heads_ + (2 * key_heads_));
  }

  Head at(const float* projections, std::int64_t head) const {
    Head result{rows(projections, head, query), rows(projections, head, key),
                rows(projections, head, value), length_, size_};
    result.causal = causal_;
    if (dropout_.probability > 0) {
      const Random sample(dropout_.keys.as<std::uint64_t>()[head / heads_]);
      result.dropout = {dropout_.probability, sample.fork(dropout_.site).key(),
                        head % heads_ * length_ * length_};
    }
    return result;
  }

 private:
  /// In a tensor of [samples, length, places, size].
  template <class T>
  loops::Rows<T> rows_at(T* tensor, std::int64_t sample, std::int64_t place,
                         std::int64_t places) const {
    return {tensor + (((sample * length_ * places) + place) * size_), places * size_};
  }

  ops::FusedDropout dropout_;
  bool causal_;
  std::int64_t samples_, length_, heads_, key_heads_, size_;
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
  workers_.run_seated(heads.count() / heads.group(), [&](std::int64_t key_head, std::int64_t seat) {
    for (std::int64_t member = 0; member < heads.group(); ++member) {
      const std::int64_t head = (key_head * heads.group()) + member;
      attend_backward(heads.at(projections, head),
                      {.output = heads.rows(output, head),
                       .output_gradient = heads.rows(gradient, head),
                       .log_sums = op.forward.log_sums.as<float>() + (head * heads.length()),
                       .queries = heads.rows(result, head, BatchHeads::query),
                       .keys = heads.rows(result, head, BatchHeads::key),
                       .values = heads.rows(result, head, BatchHeads::value),
                       .is_first = member == 0,
                       .is_last = member + 1 == heads.group()},
                      rooms + (seat * heads.room()));
    }
  });
  settle(result, op.projection_gradient);
}

// The cache lies as its shape says.
void Kernels::run(const ops::CachedAttention& op) {
  const std::int64_t length = op.output.shape[0];
  const std::int64_t heads = op.output.shape[1];
  const std::int64_t size = op.output.shape[2];
  const std::int64_t key_heads = op.cache.shape[1];
  const std::int64_t group = heads / key_heads;
  const std::int64_t token = op.projections.shape[1] * size;
  const std::int64_t context = op.cache.shape[2];
  const auto bytes = static_cast<std::int64_t>(size_of(op.cache.type));
  const float* projections = widened(op.projections, Slot::left);
  float* output = place(op.output, Slot::result);
  // The room is for a full cache, so it does not grow as a text does.
  const std::int64_t widened_room = Panels::padded(context * size);
  const std::int64_t room = (2 * widened_room) + head_room(context, size);
  float* rooms = scratch_.take(Slot::work, threads() * room);

  workers_.run_seated(key_heads, [&](std::int64_t index, std::int64_t seat) {
    float* own = rooms + (seat * room);
    // Stores the new keys (0) or values (1), and returns all so far.
    const auto extend = [&](std::int64_t part) -> loops::Rows<const float> {
      const std::int64_t start = ((part * key_heads) + index) * context * size;
      for (std::int64_t t = 0; t < length; ++t) {
        const std::int64_t from = (t * token) + ((heads + (part * key_heads) + index) * size);
        std::memcpy(op.cache.as<std::byte>() + ((start + ((op.position + t) * size)) * bytes),
                    op.projections.as<std::byte>() + (from * bytes), size * bytes);
      }
      if (op.cache.type == DType::f32) return {op.cache.as<float>() + start, size};
      loops::widen(op.cache, start, (op.position + length) * size, own + (part * widened_room));
      return {own + (part * widened_room), size};
    };
    Head head{{nullptr, token}, extend(0), extend(1), length, size, op.position};
    for (std::int64_t at = index * group * size; at < (index + 1) * group * size; at += size) {
      head.queries.start = projections + at;
      if (length == 1) {
        attend_once(head, output + at, own + (2 * widened_room));
      } else {
        attend(head, {output + at, heads * size}, nullptr, own + (2 * widened_room));
      }
    }
  });
  settle(output, op.output);
}

}  // namespace millrace::cpu
