#pragma once

// What the `decode` and `batch` stages need for text.

#include <cstdint>

#include <millrace/datasets/text_data.hpp>
#include <millrace/stages/batch.hpp>

namespace millrace {

/// The `decode` stage for the records of `open_text` and `open_undivided_text`.
struct DecodeTokens {
  static StageOptions options() { return parallel; }
  TokenSample operator()(const Record& record) const { return token_sample(record); }
};

inline std::size_t held_bytes(const TokenSample& sample) {
  return (sample.ids.capacity() + sample.targets.capacity()) * sizeof(std::int32_t);
}

BatchShape token_batches(std::int64_t length, ShareSizes rows = {});

void pack_sample(const TokenSample& sample, const TensorView& input, const TensorView& target);

}  // namespace millrace
