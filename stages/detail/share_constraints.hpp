#pragma once

#include <millrace/datasets/sampler.hpp>
#include <millrace/pipeline/stage.hpp>

namespace millrace::detail {

/// What the sampler, the batches' buffers and the replicas must agree on, or no batch would fill.
inline SizeConstraints share_constraints(int replicas, const ShareSizes& rows) {
  return {{"replicas (SamplerOptions::replicas, and the devices)", replicas},
          {"rows in the largest share (BatchShape::rows takes the sampler's share_sizes())",
           rows.largest()}};
}

}  // namespace millrace::detail
