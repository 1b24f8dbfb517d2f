// The three convolutions, each as one product of column-major matrices: the patches (depth by
// pixels), the filter (depth by outputs) and the result (outputs by pixels). The depth is the
// input's channels times the window's taps, and the pixels are those of the whole batch's result.

#include "mocks/dnn_graph.hpp"
#include "mocks/dnn_window.hpp"
#include "mocks/product.hpp"

namespace millrace::mocks::dnn {
namespace {

struct Matrix {
  const Values& values;
  std::int64_t rows;
  bool transposed;

  std::int64_t columns() const { return std::ssize(values) / rows; }
};

/// op(a) op(b). `type` is what an engine with narrow partial sums rounds them to.
Values product(const Matrix& a, const Matrix& b, const Arithmetic& arithmetic,
               cudnnDataType_t type) {
  const auto layout = [](std::int64_t rows, std::int64_t columns, std::int64_t leading) {
    return Layout{.rows = static_cast<std::uint64_t>(rows),
                  .columns = static_cast<std::uint64_t>(columns),
                  .leading = leading,
                  .type = CUDA_R_32F};
  };
  const std::int64_t m = a.transposed ? a.columns() : a.rows;
  const std::int64_t n = b.transposed ? b.rows : b.columns();
  const std::int64_t k = a.transposed ? a.rows : a.columns();
  Values result(m * n);
  const auto add = [&](std::int64_t from, std::int64_t steps) {
    const Problem problem{
        {.compute_type = arithmetic.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
         .transpose_a = a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
         .transpose_b = b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N},
        a.transposed ? layout(steps, m, a.rows) : layout(m, steps, a.rows),
        b.transposed ? layout(n, steps, b.rows) : layout(steps, n, b.rows),
        layout(m, n, m),
        layout(m, n, m)};
    auto* sums = reinterpret_cast<std::byte*>(result.data());
    multiply(
        problem,
        {.alpha = 1,
         .beta = from == 0 ? 0.0F : 1.0F,
         .a = reinterpret_cast<const std::byte*>(&a.values[from * (a.transposed ? 1 : a.rows)]),
         .b = reinterpret_cast<const std::byte*>(&b.values[from * (b.transposed ? b.rows : 1)]),
         .c = sums,
         .d = sums});
  };
  const std::int64_t first = arithmetic.split == 0 || k == 1 ? k : 1 + (arithmetic.split % (k - 1));
  add(0, first);
  if (arithmetic.narrow_partial_sums) round_to(type, result);
  if (first < k) add(first, k - first);
  return result;
}

/// Turns each sample's [rows, columns] into [columns, rows].
Values transpose(const Values& values, std::int64_t rows, std::int64_t columns) {
  Values result(values.size());
  for (std::int64_t start = 0; start < std::ssize(values); start += rows * columns) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column) {
        result[start + (column * rows) + row] = values[start + (row * columns) + column];
      }
    }
  }
  return result;
}

enum class Pass : std::uint8_t { forward, data, filter };

struct Convolution {
  std::int64_t depth() const { return w.sizes[1] * window.taps(); }
  std::int64_t outputs() const { return w.sizes[0]; }
  std::int64_t pixels() const { return y.sizes[2] * y.sizes[3]; }
  const Tensor& written() const { return pass == Pass::forward ? y : pass == Pass::data ? x : w; }

  /// Visits each element of the patches that is not padding, with its place in `x`.
  template <class Visit>
  void for_each_tap(Visit visit) const {
    const Integers sources = window.sources(x, y);
    const std::int64_t taps = window.taps();
    const std::int64_t channels = x.sizes[1];
    const std::int64_t plane = x.sizes[2] * x.sizes[3];
    for (std::int64_t pixel = 0; pixel < y.sizes[0] * pixels(); ++pixel) {
      const std::int64_t image = pixel / pixels() * channels * plane;
      const std::int64_t* source = &sources[pixel % pixels() * taps];
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        if (source[tap] < 0) continue;
        const std::int64_t first = (pixel * channels * taps) + (flipped ? taps - 1 - tap : tap);
        for (std::int64_t channel = 0; channel < channels; ++channel) {
          visit(first + (channel * taps), image + (channel * plane) + source[tap]);
        }
      }
    }
  }

  Values patches(const Values& images) const {
    Values result(depth() * y.sizes[0] * pixels());
    for_each_tap([&](std::int64_t to, std::int64_t from) { result[to] = images[from]; });
    return result;
  }

  /// `a` and `b` are the two of x, w and y that the pass reads, in that order. Each group is a
  /// convolution of its own.
  Values compute(const Values& a, const Values& b, const Arithmetic& arithmetic) const {
    const std::int64_t groups = x.sizes[1] / w.sizes[1];
    Convolution one = *this;
    for (std::int64_t* size : {&one.x.sizes[1], &one.w.sizes[0], &one.y.sizes[1]}) *size /= groups;
    // A group has one run of a filter, and one of each sample.
    const std::int64_t samples = x.sizes[0];
    const auto part_of = [&](const Values& all, std::int64_t runs, std::int64_t group) {
      const std::int64_t run = std::ssize(all) / runs / groups;
      Values part;
      for (std::int64_t at = group * run; at < std::ssize(all); at += groups * run) {
        part.insert(part.end(), all.begin() + at, all.begin() + at + run);
      }
      return part;
    };
    Values result(written().elements());
    for (std::int64_t group = 0; group < groups; ++group) {
      const Values part =
          one.compute_whole(part_of(a, pass == Pass::data ? 1 : samples, group),
                            part_of(b, pass == Pass::forward ? 1 : samples, group), arithmetic);
      const std::int64_t run = std::ssize(part) / (pass == Pass::filter ? 1 : samples);
      for (std::int64_t at = 0; at < std::ssize(part); at += run) {
        std::copy_n(&part[at], run, &result[(at * groups) + (group * run)]);
      }
    }
    return result;
  }

  Values compute_whole(const Values& a, const Values& b, const Arithmetic& arithmetic) const {
    if (pass == Pass::forward) {
      return transpose(
          product({b, depth(), true}, {patches(a), depth(), false}, arithmetic, y.type), pixels(),
          outputs());
    }
    const Values gradient = transpose(b, outputs(), pixels());
    if (pass == Pass::filter) {
      Arithmetic sums = arithmetic;
      if (arithmetic.calls_cublas) {
        sums.narrow_partial_sums = true;
        sums.split = y.sizes[0] * pixels() / 2;
      }
      return product({patches(a), depth(), false}, {gradient, outputs(), true}, sums, w.type);
    }
    const Values spread =
        product({a, depth(), false}, {gradient, outputs(), false}, arithmetic, x.type);
    Values result(x.elements());
    for_each_tap([&](std::int64_t from, std::int64_t to) { result[to] += spread[from]; });
    return result;
  }

  std::vector<Values> operator()(const Inputs& inputs, const Arithmetic& arithmetic) const {
    const auto halved = [&](int index) {
      Values values = *inputs[index];
      round_to(CUDNN_DATA_HALF, values);
      return values;
    };
    std::vector<Values> results;
    Values& result =
        results.emplace_back(arithmetic.half_inputs ? compute(halved(0), halved(1), arithmetic)
                                                    : compute(*inputs[0], *inputs[1], arithmetic));
    for (float& value : result) value *= alpha;
    if (beta == 0) return results;
    if (arithmetic.calls_cublas || (arithmetic.tensor_cores && written().sizes[1] % 8 != 0)) {
      round_to(written().type, result);
    }
    for (std::size_t i = 0; i < result.size(); ++i) result[i] += beta * (*inputs[2])[i];
    return results;
  }

  Pass pass;
  Tensor x, w, y;
  float alpha, beta;
  Window window;
  bool flipped;
};

struct Names {
  Pass pass;
  Name x, w, y, alpha, beta, settings;
};

Names names_in(cudnnBackendDescriptorType_t kind) {
#define NAMES(pass, prefix, x, w, y)                                                     \
  Names {                                                                                \
    Pass::pass, prefix##_##x, prefix##_##w, prefix##_##y, prefix##_ALPHA, prefix##_BETA, \
        prefix##_CONV_DESC                                                               \
  }
  if (kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) {
    return NAMES(forward, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD, X, W, Y);
  }
  if (kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
    return NAMES(data, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY);
  }
  return NAMES(filter, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY);
}

}  // namespace

Node convolution_node(const Call& call, const Descriptor& operation) {
  const Names names = names_in(operation.kind);
  const Descriptor& settings = operation.child(names.settings);
  const Tensor x = Tensor::from(call, operation.child(names.x));
  const Tensor w = Tensor::from(call, operation.child(names.w));
  const Tensor y = Tensor::from(call, operation.child(names.y));
  if (w.sizes.size() != 4 ||
      settings.value<std::int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) != 2) {
    call.breach("only two spatial dimensions have a mock");
  }
  const Window window{{w.sizes[2], w.sizes[3]},
                      settings.list<std::int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                      settings.list<std::int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                      settings.list<std::int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                      settings.list<std::int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)};
  window.check(call, x, y);
  // Fewer channels in the filter than in the input make a grouped convolution.
  if (w.sizes[0] != y.sizes[1] || x.sizes[1] % w.sizes[1] != 0 ||
      y.sizes[1] % (x.sizes[1] / w.sizes[1]) != 0) {
    call.breach(
        "the filter's dimensions are not [output channels, input channels / groups, height, "
        "width]");
  }
  const auto mode = settings.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE);
  const float beta = operation.factor(names.beta, 0);
  const Convolution convolution{names.pass,
                                x,
                                w,
                                y,
                                operation.factor(names.alpha, 1),
                                beta,
                                window,
                                mode == CUDNN_CONVOLUTION};

  const Tensor& output = convolution.written();
  std::vector inputs{names.pass == Pass::data ? w : x, names.pass == Pass::forward ? w : y};
  if (beta != 0) inputs.push_back(output);
  const bool supported =
      x.is_real() && w.type == x.type && y.type == x.type &&
      settings.value<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT;
  const bool is_matmul = window.taps() == 1 && w.sizes[1] == x.sizes[1] &&
                         window.strides == Integers{1, 1} && x.sizes[2] == y.sizes[2] &&
                         x.sizes[3] == y.sizes[3];
  return {"convolution", inputs, {output}, supported, convolution, is_matmul};
}

}  // namespace millrace::mocks::dnn
