#pragma once

#include <cstdint>

#include <millrace/devices/cpu/onednn.hpp>
#include <millrace/devices/cpu/scratch.hpp>
#include <millrace/devices/cpu/sliding.hpp>
#include <millrace/devices/cpu/workers.hpp>

namespace millrace::cpu {

enum class Algorithm : std::uint8_t { onednn, winograd, direct, patches };

/// Nothing is timed, so equal sizes get the same algorithm in every run.
Algorithm algorithm_for(const ConvolutionJob& job, OneDnn& library);

/// What `convolve` takes of `Slot::work`. oneDNN counts as the direct way, which packs the same.
std::int64_t work_floats(const ConvolutionJob& job, int threads);

/// How many samples go through a forward convolution together. The f32 stand-ins of 16-bit images
/// then stay in the cache, unless packing the weight for each part would cost more.
std::int64_t samples_at_once(const TensorView& output, const TensorView& weight);

void convolve(const ConvolutionJob& job, Workers& workers, Scratch& scratch, OneDnn& library);

}  // namespace millrace::cpu
