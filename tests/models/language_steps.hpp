#pragma once

// The steps that gpt2_cases.py and llama_cases.py record.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "models/tiny_gpt2.hpp"
#include "stages/convnets.hpp"

namespace millrace::testing {

inline const std::vector<std::int64_t> recorded_lengths{12, 1, 7, 2, 11};

/// Each epoch is one step. After the first, the velocity is the gradient.
inline Experiment language_step(const Model& model,
                                const std::vector<std::int64_t>& lengths = recorded_lengths) {
  const auto example = [lengths](const Ticket& ticket, std::int64_t row) {
    const std::int64_t length = lengths[row];
    const auto ids = tiny_gpt2_tokens(std::max<std::int64_t>(ticket.epoch, 1), row, length + 1);
    Example made{{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}};
    made.input.resize(tiny_gpt2.context, 0);
    made.target.resize(tiny_gpt2.context, -1);
    return made;
  };
  return {.training = {.model = model,
                       .optimizer = Sgd{.lr = 0.1, .momentum = 0.9},
                       .bucket_bytes = 1024,
                       .initial = ModelState{recorded_weights(model)}},
          .size = std::ssize(lengths),
          .example = example,
          .sampling = {.batch_size = std::ssize(lengths), .saves_each_epoch = false}};
}

inline const Weights& gradients_of(const Outcome& outcome) {
  return outcome.last.optimizer->slots.begin()->second;
}

}  // namespace millrace::testing
