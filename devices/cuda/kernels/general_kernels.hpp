#pragma once

// Our own kernels for the general ops, under the rules of kernels.hpp.

#include <millrace/devices/cuda/kernels/kernels.hpp>
#include <millrace/devices/gather_op.hpp>
#include <millrace/devices/general_ops.hpp>

namespace millrace::cuda {

void run(const LaunchContext& context, const ops::Unary& op);
void run(const LaunchContext& context, const ops::UnaryGradient& op);
void run(const LaunchContext& context, const ops::Binary& op);
void run(const LaunchContext& context, const ops::Softmax& op);
void run(const LaunchContext& context, const ops::SoftmaxGradient& op);
void run(const LaunchContext& context, const ops::StridedCopy& op);
void run(const LaunchContext& context, const ops::Reduce& op);
void run(const LaunchContext& context, const ops::TakeAlongAxis& op);
void run(const LaunchContext& context, const ops::ScatterAdd& op);
void run(const LaunchContext& context, const ops::Gather& op);

}  // namespace millrace::cuda
