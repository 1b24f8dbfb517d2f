#include <array>
#include <cmath>
#include <functional>

#include <cublasLt.h>

#include "mocks_tests/rig.hpp"

namespace millrace::testing {
namespace {

struct Matrix {
  void* data;
  std::uint64_t rows, columns;
  std::int64_t leading;
  cudaDataType type = CUDA_R_32F;
  std::int32_t order = CUBLASLT_ORDER_COL;
  std::int64_t batch_stride = 0;
};

/// Until a test changes it:  [1 3 5]   [ 1 0]   [-4 13]
///                           [2 4 6] x [ 0 1] = [-4 16]
///                                     [-1 2]
struct Product {
  float* floats(const Floats& values) const { return upload(stream, values); }

  void describe() {
    cublasLtMatmulDescCreate(&operation, compute_type, scale_type);
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
      expect(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof(value)) ==
             CUBLAS_STATUS_SUCCESS);
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, transpose_a);
    set(CUBLASLT_MATMUL_DESC_TRANSB, transpose_b);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, bias_type);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, auxiliary);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, auxiliary_leading);
    for (int i = 0; const Matrix& matrix : {a, b, d}) {
      cublasLtMatrixLayoutCreate(&layouts[i], matrix.type, matrix.rows, matrix.columns,
                                 matrix.leading);
      cublasLtMatrixLayoutSetAttribute(layouts[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, 4);
      cublasLtMatrixLayoutSetAttribute(layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                       &matrix.batch_stride, 8);
      cublasLtMatrixLayoutSetAttribute(layouts[i++], CUBLASLT_MATRIX_LAYOUT_ORDER, &matrix.order,
                                       4);
    }
  }

  bool plan() {
    describe();
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                         &alignment_a, 4);
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                         &workspace_bytes, 8);
    int count = 0;
    cublasLtMatmulAlgoGetHeuristic(handle, operation, layouts[0], layouts[1], layouts[2],
                                   layouts[2], preference, 1, &chosen, &count);
    planned = count == 1;
    return planned;
  }

  void start() {
    if (!planned) expect(plan());
    describe();
    expect(cublasLtMatmul(handle, operation, &alpha, a.data, layouts[0], b.data, layouts[1], &beta,
                          d.data, layouts[2], d.data, layouts[2], &chosen.algo, workspace,
                          workspace_bytes, stream) == CUBLAS_STATUS_SUCCESS);
  }

  Floats run() {
    start();
    return download(stream, static_cast<float*>(d.data), d.leading * d.columns);
  }

  cudaStream_t stream = new_stream();
  cublasLtHandle_t handle = [] {
    cublasLtHandle_t made = nullptr;
    cublasLtCreate(&made);
    return made;
  }();
  Matrix a{floats({1, 2, 3, 4, 5, 6}), 2, 3, 2};
  Matrix b{floats({1, 0, -1, 0, 1, 2}), 3, 2, 3};
  Matrix d{on_device(4), 2, 2, 2};
  cublasOperation_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
  cublasComputeType_t compute_type = CUBLAS_COMPUTE_32F;
  cudaDataType scale_type = CUDA_R_32F;
  float alpha = 1, beta = 0;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  float *bias = nullptr, *auxiliary = nullptr, *workspace = nullptr;
  std::int32_t bias_type = -1, batches = 1;
  std::int64_t auxiliary_leading = 0;
  std::uint32_t alignment_a = 256;
  std::uint64_t workspace_bytes = 0;

  cublasLtMatmulDesc_t operation = nullptr;
  std::array<cublasLtMatrixLayout_t, 3> layouts{};
  cublasLtMatmulHeuristicResult_t chosen{};
  bool planned = false;
};

using Change = void (*)(Product&);

std::function<void()> after(Change change, const Floats& expected = {-4, -4, 13, 16}) {
  return [=] {
    Product product;
    change(product);
    const Floats result = product.run();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      expect(std::abs(result[i] - expected[i]) <= 1e-6F * std::max(1.0F, std::abs(expected[i])));
    }
  };
}

void transpose_b(Product& product) {
  product.b = {product.floats({1, 0, 0, 1, -1, 2}), 2, 3, 2};
  product.transpose_b = CUBLAS_OP_T;
}

void transpose_a(Product& product) {
  product.a = {product.floats({1, 3, 5, NAN, 2, 4, 6}), 3, 2, 4};
  product.transpose_a = CUBLAS_OP_T;
}

template <class T>
void narrow(Product& product, cudaDataType type) {
  product.a.data = upload<T>(product.stream, {1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 6.0F});
  product.b.data = upload<T>(product.stream, {1.0F, 0.0F, -1.0F, 0.0F, 1.0F, 2.0F});
  product.a.type = product.b.type = type;
}

void use(Product& product, std::uint32_t epilogue, float* bias, float* auxiliary = nullptr,
         std::int64_t auxiliary_leading = 0) {
  product.epilogue = epilogue;
  product.bias = bias;
  product.auxiliary = auxiliary;
  product.auxiliary_leading = auxiliary_leading;
  product.planned = false;
}

}  // namespace

TEST_CASE("a product is column-major, with transposes, leading dimensions and types") {
  check_no_breach(after([](Product&) {}));
  check_no_breach(after(transpose_a));
  check_no_breach(after(transpose_b));
  check_no_breach(after([](Product& p) { narrow<__half>(p, CUDA_R_16F); }));
  check_no_breach(after([](Product& p) { narrow<__nv_bfloat16>(p, CUDA_R_16BF); }));
  check_no_breach(after(
      [](Product& p) {
        p.d = {p.floats({1, 2, 7, 3, 4, 7}), 2, 2, 3};
        p.alpha = 2;
        p.beta = -1;
      },
      {-9, -10, 7, 23, 28, 7}));
}

TEST_CASE("a product's batches may interleave, but its outputs may not overlap") {
  static const Change interleave = [](Product& p) {
    p.batches = 2;
    p.a = {p.floats({1, 2, 1, 0, 3, 4, 0, 1, 5, 6, 0, 0}), 2, 3, 4};
    p.d = {on_device(8), 2, 2, 4};
    p.a.batch_stride = p.d.batch_stride = 2;
  };
  check_no_breach(after(interleave, {-4, -4, 1, 0, 13, 16, 0, 1}));
  check_breach("overlaps another operand", after([](Product& p) {
                 interleave(p);
                 p.d.batch_stride = 1;
               }));
  check_breach("for this problem", after([](Product& p) {
                 interleave(p);
                 p.plan();
                 p.batches = 1;
               }));
  check_breach("overlaps another operand", after([](Product& p) {
                 float* shared = on_device(16);
                 p.d.data = shared;
                 use(p, CUBLASLT_EPILOGUE_GELU_AUX, nullptr, shared, 8);
               }));
}

TEST_CASE("TF32 rounds the factors to ten bits") {
  static constexpr float fine = 1 + 0x1p-12F;
  static constexpr float coarse = 1 + 0x1p-10F;
  const Change nudge = [](Product& p) { p.a.data = p.floats({fine, coarse, 0, 0, 0, 0}); };
  check_no_breach(after(nudge, {fine, coarse}));
  check_no_breach([=] {
    Product p;
    nudge(p);
    p.compute_type = CUBLAS_COMPUTE_32F_FAST_TF32;
    expect(p.run() == Floats{1, coarse, 0, 0});
  });
}

TEST_CASE("a 16-bit product is rounded before it is added to the old contents") {
  check_no_breach([] {
    using Narrow = __nv_bfloat16;
    Product p;
    // 17 * 17 is no bf16.
    p.a = p.b = {upload<Narrow>(p.stream, {17.0F}), 1, 1, 1, CUDA_R_16BF};
    p.beta = 1;
    p.d = {p.floats({-288}), 1, 1, 1};
    expect(p.run() == Floats{1});

    Narrow* sum = upload<Narrow>(p.stream, {-288.0F});
    p.d = {sum, 1, 1, 1, CUDA_R_16BF};
    expect(p.plan());
    p.start();
    expect(static_cast<float>(download(p.stream, sum, 1)[0]) == 0);
  });
}

TEST_CASE("epilogues add a bias, activate, and give gradients") {
  check_no_breach(after(
      [](Product& p) {
        float* mask = on_device(8);
        use(p, CUBLASLT_EPILOGUE_RELU_AUX_BIAS, p.floats({5, 1}), mask, 128);
        expect(p.run() == Floats{1, 0, 18, 17});
        use(p, CUBLASLT_EPILOGUE_DRELU, nullptr, mask, 128);
      },
      {-4, 0, 13, 16}));
  // The tanh form of GELU at 1 and -1, and its slopes there.
  static const Change gelu = [](Product& p) {
    use(p, CUBLASLT_EPILOGUE_GELU_AUX_BIAS, p.floats({5, 3}), on_device(16), 8);
  };
  check_no_breach(after(gelu, {0.8411920F, -0.1588080F, 18, 19}));
  check_no_breach(after(
      [](Product& p) {
        gelu(p);
        p.start();
        use(p, CUBLASLT_EPILOGUE_DGELU, nullptr, p.auxiliary, 8);
      },
      {-4 * 1.0829641F, -4 * -0.0829641F, 13, 16}));
}

TEST_CASE("the heuristic can be told to find less") {
  using mocks::Heuristic;
  for (const Heuristic heuristic : {Heuristic::usual, Heuristic::plain, Heuristic::none}) {
    check_no_breach([=] {
      mocks::configure({.heuristic = heuristic});
      Product p;
      expect(p.plan() == (heuristic <= Heuristic::plain));
      use(p, CUBLASLT_EPILOGUE_BIAS, on_device(2));
      expect(p.plan() == (heuristic <= Heuristic::usual));
      narrow<__half>(p, CUDA_R_16F);
      expect(p.plan() == (heuristic <= Heuristic::usual));
      expect(mocks::counters().heuristic_queries == 3);
    });
  }
}

TEST_CASE("descriptors that break cuBLASLt's rules are a breach") {
  const auto check = [](const char* rule, Change change) { check_breach(rule, after(change)); };
  check("column-major", [](Product& p) { p.d.order = CUBLASLT_ORDER_ROW; });
  check("leading dimension", [](Product& p) { p.b.leading = 2; });
  check("empty", [](Product& p) { p.a.rows = 0; });
  check("shapes", [](Product& p) { p.transpose_a = CUBLAS_OP_T; });
  check("accumulate in f32", [](Product& p) { p.compute_type = CUBLAS_COMPUTE_16F; });
  check("alpha and beta", [](Product& p) { p.scale_type = CUDA_R_16F; });
  check("combination of types", [](Product& p) { p.a.type = CUDA_R_16F; });
  check("combination of types", [](Product& p) { p.d.type = CUDA_R_16BF; });
  check("TF32", [](Product& p) {
    narrow<__half>(p, CUDA_R_16F);
    p.compute_type = CUBLAS_COMPUTE_32F_FAST_TF32;
  });
  check("output's type", [](Product& p) { p.bias_type = CUDA_R_16BF; });
  check("has no mock", [](Product& p) { use(p, CUBLASLT_EPILOGUE_BGRADB, on_device(2)); });
  check("bias pointer", [](Product& p) { use(p, CUBLASLT_EPILOGUE_RELU, on_device(2)); });
  check("bias pointer", [](Product& p) { use(p, CUBLASLT_EPILOGUE_BIAS, nullptr); });
  check("auxiliary pointer", [](Product& p) { use(p, CUBLASLT_EPILOGUE_DGELU, nullptr); });
  check("auxiliary leading",
        [](Product& p) { use(p, CUBLASLT_EPILOGUE_GELU_AUX, nullptr, on_device(8), 4); });
  check("auxiliary leading",
        [](Product& p) { use(p, CUBLASLT_EPILOGUE_RELU_AUX, nullptr, on_device(8), 64); });
}

TEST_CASE("memory that does not suit the algorithm is a breach") {
  const auto check = [](const char* rule, Change change) { check_breach(rule, after(change)); };
  static const Change shift_a = [](Product& p) { p.a.data = p.floats({0, 1, 2, 3, 4, 5, 6}) + 1; };
  check("256-byte alignment", shift_a);
  check_no_breach(after([](Product& p) {
    shift_a(p);
    p.alignment_a = 4;
  }));
  check("16-byte alignment", [](Product& p) {
    use(p, CUBLASLT_EPILOGUE_BIAS, on_device(3));
    p.plan();
    ++p.bias;
  });
  check("out of bounds", [](Product& p) { use(p, CUBLASLT_EPILOGUE_BIAS, on_device(1)); });
  check("out of bounds", [](Product& p) { p.a.leading = 3; });
  check("host memory", [](Product& p) { p.a.data = pinned(6); });
  check("overwrites a factor", [](Product& p) { p.d.data = p.a.data; });
  check("the handle belongs to device 0", [](Product& p) { p.stream = new_stream(1); });
  check("for this problem", [](Product& p) {
    p.plan();
    transpose_b(p);
  });

  static const Change give_workspace = [](Product& p) {
    p.workspace = on_device(128);
    p.workspace_bytes = 256;
    p.plan();
  };
  check("workspace is too small", [](Product& p) {
    give_workspace(p);
    p.workspace_bytes = 0;
  });
  check("256-byte alignment", [](Product& p) {
    give_workspace(p);
    p.workspace += 4;
  });
  check("without an event", [](Product& p) {
    give_workspace(p);
    p.start();
    p.stream = new_stream();
    p.d.data = on_device(4);
    p.start();
    cudaDeviceSynchronize();
  });
}

}  // namespace millrace::testing
