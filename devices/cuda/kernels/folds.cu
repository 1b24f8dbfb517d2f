#include <millrace/devices/cuda/kernels/image_kernels.hpp>
#include <millrace/devices/cuda/kernels/packs.cuh>

namespace millrace::cuda {
namespace {

/// In elements of the plain tensor, except where it says otherwise.
struct Folding {
  Folding(const TensorView& plain, const TensorView& folded, const ops::Window& window)
      : samples(plain.shape[0]),
        height(static_cast<int>(plain.shape[1])),
        channels(static_cast<int>(plain.shape[3])),
        line(static_cast<int>(plain.shape[2]) * channels),
        run(window.width * channels),
        stride(window.stride),
        padding(window.padding),
        folded_height(static_cast<int>(folded.shape[1])),
        folded_width(static_cast<int>(folded.shape[2])),
        folded_run(static_cast<int>(folded.shape[3]) / window.stride) {}

  std::int64_t samples;
  int height, channels, line;
  int run;  // one row of a window
  int stride, padding;
  int folded_height, folded_width, folded_run;
};

/// A block takes each line of the result.
template <class T>
__global__ void fold_kernel(Folding fold, const T* plain, T* folded) {
  constexpr int n = pack_width<T>;
  const unsigned in_run = fold.folded_run / n;
  const unsigned in_pixel = in_run * fold.stride;
  const unsigned packs = in_pixel * fold.folded_width;
  for (std::int64_t line = blockIdx.x; line < fold.samples * fold.folded_height;
       line += gridDim.x) {
    const T* sample = plain + (line / fold.folded_height * fold.height * fold.line);
    const int top = (static_cast<int>(line % fold.folded_height) * fold.stride) - fold.padding;
    for (unsigned pack = threadIdx.x; pack < packs; pack += block_threads) {
      const int row = top + static_cast<int>(pack % in_pixel / in_run);
      const int within = static_cast<int>(pack % in_pixel % in_run) * n;
      const int left = (static_cast<int>(pack / in_pixel) * fold.stride) - fold.padding;
      const int first = (left * fold.channels) + within;
      const int end =
          row >= 0 && row < fold.height ? std::min(fold.run - within, fold.line - first) : 0;
      const std::int64_t at = (std::int64_t{row} * fold.line) + first;
      Pack<T, n> values;
      for (int k = 0; k < n; ++k) {
        values.elements[k] = k >= -first && k < end ? sample[at + k] : narrow<T>(0);
      }
      reinterpret_cast<Pack<T, n>*>(folded)[(line * packs) + pack] = values;
    }
  }
}

template <class T>
__global__ void unfold_kernel(Folding fold, const T* folded, float* plain, bool accumulate) {
  for (std::int64_t at = thread_in_grid(); at < fold.samples * fold.height * fold.run;
       at += grid_threads()) {
    const std::int64_t line = at / fold.run;
    const std::int64_t run =
        (line / fold.height * fold.folded_height * fold.stride) + (line % fold.height);
    const float value = widen(folded[(run * fold.folded_run) + (at % fold.run)]);
    plain[at] = accumulate ? plain[at] + value : value;
  }
}

}  // namespace

void run(const LaunchContext& context, const Fold& op) {
  const Folding fold(op.plain, op.folded, op.window);
  with_real_type(op.plain.type, [&]<class T>(T) {
    launch("fold", fold_kernel<T>, blocks_for(context, fold.samples * fold.folded_height),
           block_threads, context.stream, fold, op.plain.as<const T>(), op.folded.as<T>());
  });
}

void run(const LaunchContext& context, const UnfoldWeight& op) {
  with_real_type(op.folded.type, [&]<class T>(T) {
    launch("unfold", unfold_kernel<T>,
           blocks_for(context, divide_up(op.plain.elements(), block_threads)), block_threads,
           context.stream, Folding(op.plain, op.folded, op.window), op.folded.as<const T>(),
           op.plain.as<float>(), op.accumulate);
  });
}

}  // namespace millrace::cuda
