#pragma once

#include <millrace/devices/backend/muon_batches.hpp>
#include <millrace/devices/cuda/matmul.hpp>
#include <millrace/devices/cuda/workspace.hpp>

namespace millrace::cuda {

/// One stream's Muon updates. The device must be current.
class MuonUpdates {
 public:
  MuonUpdates(Gpu& gpu, const LaunchContext& context, CublasLt& cublas)
      : context_(context), cublas_(cublas), workspace_(gpu, context.stream) {}

  void enqueue(const ops::MuonUpdate& op);

 private:
  void update(const ops::MuonUpdate& op, const backend::MuonBatch& batch);

  LaunchContext context_;
  CublasLt& cublas_;
  Workspace workspace_;
};

}  // namespace millrace::cuda
