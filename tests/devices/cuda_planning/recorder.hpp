#pragma once

#include <set>

#include <millrace/devices/cuda/cudnn/problem.hpp>
#include <millrace/models/tape.hpp>

namespace millrace::testing {

struct Recording {
  std::set<cuda::cudnn::Problem> problems;
};

/// Adds what the CUDA back end asks of cuDNN for one pass of a model over a batch of bytes: forward
/// and backward if it trains, else forward only. Nothing is computed, and no memory is used.
void record_pass(const Model& model, const Shape& batch, DType real, const DeviceOptions& options,
                 bool trains, Recording& recording);

}  // namespace millrace::testing
