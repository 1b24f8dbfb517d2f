#pragma once

// The deprecated names that are still in use; any other fails the build. NVIDIA's own frontend sets
// them all, and what cuDNN does without them cannot be told without a GPU.

#include <cudnn_graph.h>

namespace millrace::cuda::cudnn::deprecated {

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
constexpr auto graph_handle = CUDNN_ATTR_OPERATIONGRAPH_HANDLE;
constexpr auto plan_handle = CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
#pragma GCC diagnostic pop

}  // namespace millrace::cuda::cudnn::deprecated
