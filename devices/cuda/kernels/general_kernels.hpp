#pragma once

// Our own kernels for the everyday ops, under the rules of kernels.hpp.

#include <millrace/devices/cuda/kernels/kernels.hpp>
#include <millrace/devices/gather_op.hpp>
#include <millrace/devices/general_ops.hpp>

namespace millrace::cuda {

void run(const LaunchContext& context, const ops::Multiply& op);
void run(const LaunchContext& context, const ops::Activate& op);
void run(const LaunchContext& context, const ops::ActivateGradient& op);
void run(const LaunchContext& context, const ops::Softmax& op);
void run(const LaunchContext& context, const ops::SoftmaxGradient& op);
void run(const LaunchContext& context, const ops::CopyColumns& op);
void run(const LaunchContext& context, const ops::SumAxis& op);
void run(const LaunchContext& context, const ops::RepeatAxis& op);
void run(const LaunchContext& context, const ops::Gather& op);

}  // namespace millrace::cuda
