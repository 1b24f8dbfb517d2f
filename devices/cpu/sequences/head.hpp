#pragma once

// Attention for one head of one sample, on one thread. It goes through the queries in bands, and
// holds only the scores of one band against the keys that it sees.

#include <cstdint>

#include <millrace/devices/cpu/convolution/loops.hpp>

namespace millrace::cpu {

struct HeadDropout {
  float probability = 0;
  std::uint64_t key = 0;
  std::int64_t first_draw = 0;  // that of the head's first score
};

struct Head {
  loops::Rows<const float> queries;       // [length, size]
  loops::Rows<const float> keys, values;  // [earlier + length, size]
  std::int64_t length, size;
  std::int64_t earlier = 0;  // the position of the first query; only without dropout
  HeadDropout dropout = {};
  bool causal = true;

  /// How many keys a query sees.
  std::int64_t seen_by(std::int64_t query) const { return earlier + (causal ? query + 1 : length); }
};

struct HeadGradient {
  loops::Rows<const float> output, output_gradient;
  const float* log_sums;
  loops::Rows<float> queries, keys, values;  // the results
  /// Heads that share keys and values come one after another, with one room. The first starts
  /// the sums of those two gradients there, and the last writes them out.
  bool is_first = true, is_last = true;
};

/// The floats of `room` that these need for a head with so many keys.
std::int64_t head_room(std::int64_t keys, std::int64_t size);

/// `log_sums` may be null.
void attend(const Head& head, loops::Rows<float> output, float* log_sums, float* room);
/// For one query, and for keys and values without gaps, which it reads where they lie.
void attend_once(const Head& head, float* output, float* room);
/// `head.earlier` is 0.
void attend_backward(const Head& head, const HeadGradient& gradient, float* room);

}  // namespace millrace::cpu
