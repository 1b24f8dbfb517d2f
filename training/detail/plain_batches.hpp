#pragma once

#include <millrace/stages/read.hpp>
#include <millrace/stages/resident_batch.hpp>
#include <millrace/training/detail/app.hpp>

namespace millrace::detail {

/// The input stages for small samples that are never augmented.
template <class Sample, class Decode>
Flow<Batch> plain_batches(Graph& graph, const Job& job, const BatchShape& shape,
                          const Decode& decode) {
  const auto indices = graph.source("sample", SampleSource(job.sampler, 256, job.run_ahead));
  if (job.options.data_on_device) {
    return indices.then("batch", ResidentBatcher(job.devices, shape, job.datasets, decode));
  }
  return indices.then("read", Reader{job.datasets})
      .then("decode", decode)
      .then("batch", Batcher<Sample>(job.devices, shape));
}

}  // namespace millrace::detail
