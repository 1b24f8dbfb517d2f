#include <millrace/devices/cuda/kernels/image_kernels.hpp>
#include <millrace/devices/cuda/kernels/packs.cuh>

namespace millrace::cuda {
namespace {

struct Batch {
  const float* losses;
  const std::int32_t* predictions;
  const std::int32_t* targets;
  std::int64_t rows;
};

template <class T>
__device__ void add_to(T& total, double amount) {
  total = static_cast<T>(total + amount);
}

/// Runs as one block.
template <class T>
__global__ void accumulate_metrics_kernel(Batch batch, T* totals) {
  double loss = 0;
  double count = 0;
  double correct = 0;
  for (std::int64_t row = thread_in_block(); row < batch.rows; row += block_threads) {
    if (batch.targets != nullptr && batch.targets[row] < 0) continue;
    loss += batch.losses[row];
    count += 1;
    if (batch.targets != nullptr && batch.targets[row] == batch.predictions[row]) correct += 1;
  }
  loss = team_sum<block_threads>(loss);
  count = team_sum<block_threads>(count);
  correct = team_sum<block_threads>(correct);
  if (thread_in_block() == 0) {
    add_to(totals[ops::AccumulateMetrics::loss_sum], loss);
    add_to(totals[ops::AccumulateMetrics::count], count);
    add_to(totals[ops::AccumulateMetrics::correct], correct);
  }
}

/// Each block reads every row and counts one class for each of its threads, so that no two blocks
/// write to one total.
template <class T>
__global__ void count_classes_kernel(Batch batch, T* totals, std::int64_t classes) {
  constexpr int runs = 3;
  __shared__ unsigned counts[runs][block_threads];
  for (auto& of_run : counts) of_run[thread_in_block()] = 0;
  __syncthreads();

  const std::int64_t first = thread_in_grid() - thread_in_block();
  const auto count = [&](int run, std::int64_t label) {
    if (label >= first && label < first + block_threads) atomicAdd(&counts[run][label - first], 1U);
  };
  for (std::int64_t row = thread_in_block(); row < batch.rows; row += block_threads) {
    const std::int32_t target = batch.targets[row];
    const std::int32_t prediction = batch.predictions[row];
    if (target < 0) continue;
    if (prediction == target) count(0, target);
    count(1, prediction);
    count(2, target);
  }
  __syncthreads();

  if (thread_in_grid() >= classes) return;
  for (int run = 0; run < runs; ++run) {
    add_to(totals[(run * classes) + thread_in_grid()], counts[run][thread_in_block()]);
  }
}

template <class T>
void accumulate_metrics(const LaunchContext& context, const ops::AccumulateMetrics& op) {
  const Batch batch{op.losses.as<float>(), op.predictions.as<std::int32_t>(),
                    op.targets.as<std::int32_t>(), op.losses.elements()};
  launch("accumulate_metrics", accumulate_metrics_kernel<T>, 1, block_threads, context.stream,
         batch, op.totals.as<T>());

  const std::int64_t classes = (op.totals.elements() - ops::AccumulateMetrics::per_class) / 3;
  if (classes == 0 || !op.targets) return;
  launch("count_classes", count_classes_kernel<T>,
         static_cast<unsigned>(divide_up(classes, block_threads)), block_threads, context.stream,
         batch, op.totals.as<T>() + ops::AccumulateMetrics::per_class, classes);
}

/// A warp for each row counts the classes that rank above its target. Each block writes its hits.
template <class T>
__global__ void top_hits_kernel(const T* logits, const std::int32_t* targets, std::int64_t rows,
                                std::int64_t classes, int k, double* hits) {
  constexpr int width = pack_width<T>;
  const std::int64_t lane = thread_in_block() % warp_threads;
  double own = 0;
  for (std::int64_t row = thread_in_grid() / warp_threads; row < rows;
       row += grid_threads() / warp_threads) {
    const std::int32_t target = targets[row];
    if (target < 0 || target >= classes) continue;
    const T* values = logits + (row * classes);
    const float mark = widen(values[target]);
    int above = 0;
    for (std::int64_t first = lane * width; first < classes;
         first += std::int64_t{warp_threads} * width) {
      const auto pack = load_up_to<width>(values + first, classes - first);
      for (int at = 0; at < width; ++at) {
        const bool outranks = first + at > target ? pack[at] >= mark : pack[at] > mark;
        if (outranks && first + at < classes) ++above;
      }
    }
    if (team_sum<warp_threads>(above) < k && lane == 0 && !isnan(mark)) own += 1;
  }
  own = team_sum<block_threads>(own);
  if (thread_in_block() == 0) hits[blockIdx.x] = own;
}

/// Runs as one block.
__global__ void add_hits_kernel(const double* parts, unsigned count, double* hits) {
  double sum = 0;
  for (unsigned at = threadIdx.x; at < count; at += block_threads) sum += parts[at];
  sum = team_sum<block_threads>(sum);
  if (thread_in_block() == 0) *hits += sum;
}

}  // namespace

void run(const LaunchContext& context, const ops::AccumulateMetrics& op) {
  if (op.totals.type == DType::f64) {
    accumulate_metrics<double>(context, op);
  } else {
    accumulate_metrics<float>(context, op);
  }
}

void run(const LaunchContext& context, const ops::CountTopHits& op) {
  const std::int64_t rows = op.logits.shape[0];
  const unsigned blocks = blocks_for(context, divide_up(rows, block_warps));
  auto* parts = static_cast<double*>(context.scratch);
  with_real_type(op.logits.type, [&]<class T>(T) {
    launch("top_hits", top_hits_kernel<T>, blocks, block_threads, context.stream, op.logits.as<T>(),
           op.targets.as<std::int32_t>(), rows, op.logits.shape[1], op.k, parts);
  });
  launch("add_hits", add_hits_kernel, 1, block_threads, context.stream, parts, blocks,
         op.hits.as<double>());
}

}  // namespace millrace::cuda
