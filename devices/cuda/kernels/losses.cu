#include <cmath>
#include <cstring>

#include <millrace/devices/cuda/kernels/instructions.cuh>
#include <millrace/devices/cuda/kernels/packs.cuh>

// A team of threads takes each row: a few for ten classes, a warp for a thousand, and a block for a
// vocabulary. A thread reads the same packs in every pass, so a gradient may replace its input.

namespace millrace::cuda {
namespace {

template <class T>
struct Rows {
  Rows(const TensorView& input, const TensorView& row_losses, const ops::LossGradient& gradient)
      : values(input.as<T>()),
        count(input.shape[0]),
        width(input.shape[1]),
        losses(row_losses.as<float>()),
        gradients(gradient.output.as<T>()),
        loss_scale(gradient.loss_scale.as<float>()),
        scale(gradient.scale) {}

  __device__ float gradient_scale() const {
    return gradients != nullptr && loss_scale != nullptr ? scale * *loss_scale : scale;
  }

  const T* values;
  std::int64_t count;
  std::int64_t width;
  float* losses;
  T* gradients;
  const float* loss_scale;
  float scale;
};

/// One thread's part of one row. A team past the last row gets an empty one, since it must still
/// take part in the shuffles.
template <int Team, int N>
struct RowShare {
  /// Calls `body(column, offset, available)` for each pack; `offset` counts from the first row.
  template <class Body>
  __device__ void for_each_pack(Body body) const {
    for (std::int64_t column = member * N; column < width; column += Team * N) {
      body(column, (row * width) + column, width - column);
    }
  }

  __device__ bool leads() const { return member == 0 && width > 0; }

  std::int64_t row;
  std::int64_t width;
  int member;
};

template <int Team, class T, class Body>
__device__ void for_each_row(const Rows<T>& rows, Body body) {
  constexpr std::int64_t teams = divide_up(block_threads, Team);
  for (std::int64_t first = blockIdx.x * teams; first < rows.count; first += gridDim.x * teams) {
    const std::int64_t row = first + (thread_in_block() / Team);
    body(RowShare<Team, pack_width<T>>{row, row < rows.count ? rows.width : 0,
                                       thread_in_block() % Team});
  }
}

/// One thread's logits, with minus infinity past the last class. The largest team keeps its first
/// packs in registers, so that it reads a 16-bit row of up to 57,344 columns only once.
template <int Team, class T>
class Logits {
 public:
  static constexpr int n = pack_width<T>;

  __device__ Logits(const T* row, unsigned classes, unsigned member)
      : row_(row), classes_(classes), first_(member * n) {
#pragma unroll
    for (int k = 0; k < held; ++k) held_[k] = fetch(first_ + (k * stride));
  }

  /// Calls `body(column, values)` for each pack that starts before `end`.
  template <class Body>
  __device__ void for_each_pack(unsigned end, Body body) {
#pragma unroll
    for (int k = 0; k < held; ++k) {
      if (first_ + (k * stride) < end) body(first_ + (k * stride), held_[k].values());
    }
    for (unsigned column = first_ + (held * stride); column < end; column += stride) {
      body(column, fetch(column).values());
    }
  }

 private:
  static constexpr int held = Team == largest_block ? 7 : 0;
  static constexpr unsigned stride = Team * n;

  __device__ HeldPack<T> fetch(unsigned column) const {
    if (column + n <= classes_ && starts_pack<n>(row_)) return HeldPack<T>::at(row_, column / n);
    Pack<T, n> pack;
    for (unsigned k = 0; k < n; ++k) {
      pack.elements[k] = column + k < classes_ ? row_[column + k] : narrow<T>(-INFINITY);
    }
    HeldPack<T> ragged;
    memcpy(&ragged.words, &pack, sizeof pack);
    return ragged;
  }

  const T* row_;
  unsigned classes_;
  unsigned first_;
  HeldPack<T> held_[held > 0 ? held : 1];
};

struct Targets {
  const std::int32_t* of_row;
  unsigned classes;
  float spread;
  float peak;
};

/// The first column that holds `largest`, or 0 if the row has nothing above minus infinity.
template <int Team, class T>
__device__ std::int32_t first_column_of(float largest, float own_largest, Logits<Team, T>& logits,
                                        unsigned classes) {
  unsigned first = largest == -INFINITY ? 0 : UINT32_MAX;
  if (own_largest == largest) {
    logits.for_each_pack(classes, [&](unsigned column, const auto& pack) {
      for (int k = 0; k < pack_width<T>; ++k) {
        if (pack[k] == largest && column + k < first) first = column + k;
      }
    });
  }
  return static_cast<std::int32_t>(reduce<Team>(
      first, [](unsigned left, unsigned right) { return left < right ? left : right; }));
}

/// The softmax of one row. Its members work on a pack that starts at `column`.
template <class T>
struct RowSoftmax {
  __device__ float exponential(float logit) const {
    return std::is_same_v<T, float> ? expf(logit - largest) : quick_exp(logit - largest);
  }

  /// The smoothed target's weight on a class.
  __device__ float weight(unsigned column) const {
    return column == target ? targets.peak : targets.spread;
  }

  template <int N>
  __device__ void add(unsigned column, const Floats<N>& logits) {
    for (const float logit : logits.elements) exponentials += exponential(logit);
    if (targets.spread == 0 && target - column >= N) return;
    for (int k = 0; k < N; ++k) {
      const float share = weight(column + k);
      // A masked class has the logit minus infinity.
      if (share != 0 && column + k < targets.classes) expected += share * (logits[k] - largest);
    }
  }

  /// It is 0 from column `end` on.
  template <int N>
  __device__ Floats<N> gradient(unsigned column, Floats<N> logits, float inverse, float scale,
                                unsigned end) const {
    if (target - column >= N && column + N <= end) {
      for (float& logit : logits.elements) {
        logit = fmaf(exponential(logit), inverse, -targets.spread) * scale;
      }
      return logits;
    }
    for (int k = 0; k < N; ++k) {
      const float error = fmaf(exponential(logits[k]), inverse, -weight(column + k));
      logits[k] = column + k < end ? error * scale : 0.0F;
    }
    return logits;
  }

  Targets targets;
  unsigned target;
  float largest;
  float exponentials = 0;
  float expected = 0;  // the shifted logits, weighted by the smoothed target
};

template <int Team, class T>
__global__ void __launch_bounds__(Team > block_threads ? Team : block_threads)
    cross_entropy_kernel(Rows<T> rows, Targets targets, std::int32_t* predictions) {
  constexpr int width = pack_width<T>;
  for_each_row<Team>(rows, [&](const RowShare<Team, width>& share) {
    const bool is_row = share.width > 0;
    const std::int64_t start = is_row ? share.row * rows.width : 0;
    const unsigned classes = is_row ? targets.classes : 0;
    const std::int32_t target = is_row ? targets.of_row[share.row] : -1;
    Logits<Team, T> logits(rows.values + start, classes, share.member);
    // Such a block has a multiprocessor to itself, so nothing else would load while it computes.
    if (Team == largest_block && share.row + gridDim.x < rows.count) {
      const T* next = rows.values + start + (gridDim.x * rows.width);
      constexpr unsigned line = cache_line_bytes / sizeof(T);
      if (share.member * line < classes) prefetch(next + (share.member * line));
    }

    float own_largest = -INFINITY;
    logits.for_each_pack(classes, [&](unsigned, const Floats<width>& pack) {
      for (const float logit : pack.elements) own_largest = fmaxf(own_largest, logit);
    });
    RowSoftmax<T> softmax{targets, static_cast<unsigned>(target), team_max<Team>(own_largest)};
    const std::int32_t prediction = first_column_of(softmax.largest, own_largest, logits, classes);
    if (share.leads()) predictions[share.row] = prediction;

    logits.for_each_pack(
        classes, [&](unsigned column, const Floats<width>& pack) { softmax.add(column, pack); });
    float exponentials = team_sum<Team>(softmax.exponentials);
    const float expected = team_sum<Team>(softmax.expected);
    if (softmax.target >= classes) exponentials = NAN;
    if (share.leads()) rows.losses[share.row] = target < 0 ? 0.0F : logf(exponentials) - expected;

    if (rows.gradients == nullptr) return;
    const float inverse = 1 / exponentials;
    const float scale = rows.gradient_scale();
    const unsigned counted = target < 0 ? 0 : classes;
    const auto columns = static_cast<unsigned>(share.width);
    logits.for_each_pack(columns, [&](unsigned column, const Floats<width>& pack) {
      store_up_to(rows.gradients + start + column, columns - column,
                  softmax.gradient(column, pack, inverse, scale, counted));
    });
  });
}

template <int Team, class T>
__global__ void mean_squared_error_kernel(Rows<T> rows, const float* targets) {
  constexpr int width = pack_width<T>;
  const float scale = rows.gradient_scale() * 2 / static_cast<float>(rows.width);
  for_each_row<Team>(rows, [&](const RowShare<Team, width>& share) {
    float squares = 0;
    share.for_each_pack([&](std::int64_t, std::int64_t offset, std::int64_t available) {
      Floats<width> pack = load_up_to<width>(rows.values + offset, available);
      const Floats<width> wanted = load_up_to<width>(targets + offset, available);
      for (int k = 0; k < width; ++k) {
        const float difference = pack[k] - wanted[k];
        squares += difference * difference;
        pack[k] = difference * scale;
      }
      if (rows.gradients != nullptr) store_up_to(rows.gradients + offset, available, pack);
    });
    squares = team_sum<Team>(squares);
    if (share.leads()) rows.losses[share.row] = squares / static_cast<float>(rows.width);
  });
}

/// Calls `function(element, team, blocks)` with the type and the team size that suit `matrix`.
template <class Function>
void with_team(const LaunchContext& context, const TensorView& matrix, Function function) {
  const auto use = [&]<int Team>(std::integral_constant<int, Team> team) {
    const unsigned blocks = blocks_for(context, divide_up(matrix.shape[0], block_threads / Team));
    with_real_type(matrix.type, [&](auto element) { function(element, team, blocks); });
  };
  if (matrix.shape[1] <= 64) {
    use(std::integral_constant<int, 4>{});
  } else if (matrix.shape[1] <= 2048) {
    use(std::integral_constant<int, warp_threads>{});
  } else {
    use(std::integral_constant<int, block_threads>{});
  }
}

}  // namespace

void run(const LaunchContext& context, const ops::CrossEntropy& op) {
  const std::int64_t classes = op.classes > 0 ? op.classes : op.logits.shape[1];
  const float spread = op.smoothing / static_cast<float>(classes);
  const Targets targets{op.targets.as<std::int32_t>(), static_cast<unsigned>(classes), spread,
                        1 - op.smoothing + spread};
  const auto start = [&]<class T, class Team>(T, Team, unsigned blocks) {
    launch("cross_entropy", cross_entropy_kernel<Team::value, T>, blocks,
           std::max(Team::value, int{block_threads}), context.stream,
           Rows<T>(op.logits, op.losses, op.gradient), targets, op.predictions.as<std::int32_t>());
  };
  // Up to here, the rows that a GPU works on at once fit its cache.
  if (op.logits.shape[1] <= 8192) return with_team(context, op.logits, start);
  with_real_type(op.logits.type, [&](auto element) {
    start(element, std::integral_constant<int, largest_block>{},
          blocks_for(context, op.logits.shape[0]));
  });
}

void run(const LaunchContext& context, const ops::MeanSquaredError& op) {
  with_team(context, op.outputs, [&]<class T, class Team>(T, Team, unsigned blocks) {
    launch("mean_squared_error", mean_squared_error_kernel<Team::value, T>, blocks, block_threads,
           context.stream, Rows<T>(op.outputs, op.losses, op.gradient),
           op.targets.as<const float>());
  });
}

}  // namespace millrace::cuda
