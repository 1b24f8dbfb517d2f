#pragma once

// Times and counts, as users spell them in options. A wrong one is an `InputError`.

#include <chrono>
#include <cstdint>
#include <string>

#include <millrace/datasets/sampler.hpp>

namespace millrace::detail {

/// Of --timeout; 0 for never.
std::chrono::milliseconds read_timeout(const std::string& text);
/// The run's own time-out comes first, since it can tell the stuck device from those that wait.
std::chrono::milliseconds collective_timeout(const std::string& text);
void read_save_every(const std::string& text, SamplerOptions& sampling);

/// Of --train-eval; 0 for none, and the largest number for all.
std::int64_t train_eval_samples(const std::string& text);

}  // namespace millrace::detail
