#pragma once

#include <cstddef>

#include <millrace/devices/cuda/flash_attention.hpp>
#include <millrace/devices/cuda/plain_attention.hpp>
#include <millrace/devices/cuda/workspace.hpp>

namespace millrace::cuda {

/// One stream's transformer ops that need a library or a workspace. The device must be current.
class SequenceLayers {
 public:
  SequenceLayers(Gpu& gpu, const LaunchContext& context, CublasLt& cublas);

  void enqueue(const ops::EmbeddingGradient& op);
  void enqueue(const ops::LayerNormGradient& op);
  void enqueue(const ops::LinearGelu& op);
  void enqueue(const ops::LinearInputGeluGradient& op);
  void enqueue(const ops::Attention& op);
  void enqueue(const ops::AttentionGradient& op);

 private:
  PlainAttention plain(const ops::Attention& op) const;
  /// It waits and allocates only if it is asked for more than ever before.
  std::byte* workspace(std::size_t bytes);

  Gpu& gpu_;
  LaunchContext context_;
  CublasLt& cublas_;
  FlashAttention flash_;
  Workspace workspace_;
};

}  // namespace millrace::cuda
