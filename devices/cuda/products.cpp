#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/cuda_versions.hpp>
#include <millrace/devices/cuda/capture.hpp>
#include <millrace/devices/cuda/products.hpp>

// cuBLASLt's epilogues need column-major matrices. Read that way, a row-major matrix is its own
// transpose, so we ask for output^T = right^T left^T: `right` is its A, and `left` its B.

namespace millrace::cuda {
namespace {

void check_cublas(cublasStatus_t status, const char* what = "planning a product") {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(fmt::format("{} failed in cuBLASLt: {}; CUBLASLT_LOG_LEVEL=1 prints the cause", what,
                          cublasLtGetStatusString(status)));
}

cudaDataType_t data_type(DType type) {
  if (type == DType::f32) return CUDA_R_32F;
  return type == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasLtEpilogue_t epilogue_of(const Product& product) {
  if (product.left_sums) return CUBLASLT_EPILOGUE_BGRADB;
  if (product.gelu == Product::Gelu::none) {
    return product.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
  if (product.gelu == Product::Gelu::gradient) return CUBLASLT_EPILOGUE_DGELU;
  if (product.before_gelu) {
    return product.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  }
  return product.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
}

/// Claiming no more than the 16 bytes that tensor cores want lets all slices of a batch share a
/// plan. An epilogue's tensor cannot claim less than it has, as the heuristic looks at its address.
constexpr std::uint32_t matrix_alignment = 16;
constexpr std::uint32_t epilogue_alignment = 256;

/// The kernels for smaller results may leave the bias to a second one, after rounding. Writing it
/// first costs little there.
constexpr std::int64_t least_with_fused_bias = std::int64_t{1} << 16U;

/// The end of the scratch memory, to which the epilogue writes its sums: it cannot add to old ones.
constexpr std::size_t sums_bytes = std::size_t{256} << 10U;

std::uint32_t alignment_of(const TensorView& view, std::uint32_t most, std::int64_t stride = 0) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(view.data) | most |
                                (static_cast<std::size_t>(stride) * size_of(view.type)));
}

/// An epilogue may read its bias in packs.
bool can_fuse_bias(const Product& product) {
  return alignment_of(product.bias, matrix_alignment) == matrix_alignment;
}

template <class T>
void set(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t attribute, T value) {
  check_cublas(cublasLtMatmulDescSetAttribute(description, attribute, &value, sizeof value));
}

template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute,
         T value) {
  check_cublas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value));
}

template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute, T value) {
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value));
}

/// Whether the two are of one family of kernels, and cut the work up alike.
bool works_alike(const cublasLtMatmulAlgo_t& first, const cublasLtMatmulAlgo_t& second) {
  const auto read = [](const cublasLtMatmulAlgo_t& algorithm,
                       cublasLtMatmulAlgoConfigAttributes_t attribute) {
    std::int32_t value = 0;
    std::size_t written = 0;
    check_cublas(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof value,
                                                      &written));
    return value;
  };
  return std::ranges::all_of(
      std::array{CUBLASLT_ALGO_CONFIG_ID, CUBLASLT_ALGO_CONFIG_TILE_ID,
                 CUBLASLT_ALGO_CONFIG_SPLITK_NUM},
      [&](auto attribute) { return read(first, attribute) == read(second, attribute); });
}

void point_epilogue(cublasLtMatmulDesc_t description, const Product& product) {
  if (product.left_sums)
    set(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.left_sums.data);
  if (product.bias) set(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.data);
  if (!product.before_gelu) return;
  set(description, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, product.before_gelu.data);
  set(description, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, product.columns());
}

}  // namespace

std::string cublas_version() {
  return backend::library_version_text(static_cast<int>(cublasLtGetVersion()));
}

Products::Key::Key(const Product& product)
    : extents{product.rows(), product.columns(), product.depth(), product.batches},
      strides(product.strides),
      types{product.left.type, product.output.type},
      transposed{product.left_transposed, product.right_transposed},
      epilogue(epilogue_of(product)),
      alignments{alignment_of(product.left, matrix_alignment, strides[0].batch),
                 alignment_of(product.right, matrix_alignment, strides[1].batch),
                 alignment_of(product.output, matrix_alignment, strides[2].batch),
                 alignment_of(product.bias, epilogue_alignment),
                 alignment_of(product.before_gelu, epilogue_alignment)} {}

Products::Products(Gpu& gpu, const LaunchContext& context, std::size_t workspace_bytes)
    : gpu_(gpu),
      context_(context),
      workspace_bytes_(workspace_bytes),
      library_(gpu.ordinal, [](cublasLtHandle_t* handle) {
        check_cublas(cublasLtCreate(handle), "starting the library");
      }) {}

void Products::enqueue(const Product& product) {
  if (product.gelu != Product::Gelu::none) return enqueue_with_gelu(product);
  if (product.left_sums) return enqueue_with_sums(product);
  Product plain = product;
  plain.activation = ops::Activation::none;
  if (product.activation == ops::Activation::relu) {
    // cuBLASLt's own ReLU turns NaN into 0, which would hide a run that has diverged.
    enqueue(plain);
    run(context_, ops::Relu{product.output, product.output});
    return;
  }
  if (!product.bias) {
    if (!try_library(product, "a plain kernel, which is much slower")) run(context_, product);
    return;
  }
  const bool fuses = can_fuse_bias(product) && (product.output.type == DType::f32 ||
                                                product.output.elements() >= least_with_fused_bias);
  if (fuses && try_library(product, "a separate kernel for its bias")) return;
  // The bias goes in first and the product is added to it, so the result is still rounded once.
  plain.bias = {};
  plain.accumulate = true;
  run(context_, RepeatRow{product.bias, product.output});
  enqueue(plain);
}

void Products::enqueue_with_gelu(const Product& product) {
  // Nothing says how close the epilogues' tanh is, so f32 keeps to our kernels.
  const bool fuses =
      product.output.type != DType::f32 && product.columns() % 8 == 0 && can_fuse_bias(product);
  if (fuses && try_library(product, "a separate kernel for GELU")) return;

  Product plain = product;
  plain.gelu = Product::Gelu::none;
  plain.before_gelu = {};
  if (product.gelu == Product::Gelu::gradient) {
    enqueue(plain);
    run(context_, GeluGradient{product.before_gelu, product.output, product.output});
    return;
  }
  if (product.before_gelu) plain.output = product.before_gelu;
  enqueue(plain);
  run(context_, Gelu{plain.output, product.output});
}

void Products::enqueue_with_sums(const Product& product) {
  Product plain = product;
  plain.left_sums = {};
  Product fused = product;
  fused.left_sums.data = static_cast<std::byte*>(context_.scratch) + workspace_bytes_ - sums_bytes;
  TensorView terms = product.left;
  if (sums_in_passing(fused, plain) && try_library(fused, "a separate kernel for its bias")) {
    terms = fused.left_sums.reshaped({1, product.rows()});
  } else {
    enqueue(plain);
  }
  run(context_, SumRows{terms, product.left_sums, product.accumulate});
}

/// The epilogue saves a pass over `left`. But some of cuBLASLt's fastest kernels lack it, such as
/// its xmma kernels for bf16 on Hopper, and an older kernel would lose far more than that.
bool Products::sums_in_passing(const Product& with_sums, const Product& plain) {
  if (plain.left.type == DType::f32 || plain.left.elements() < least_with_fused_bias ||
      with_sums.left_sums.bytes() > sums_bytes) {
    return false;
  }
  const auto& fused = plan_for(with_sums).algorithms;
  const auto& unfused = plan_for(plain).algorithms;
  return !fused.empty() && !unfused.empty() && works_alike(fused.front(), unfused.front());
}

Products::Plan& Products::plan_for(const Product& product) {
  const Key key(product);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  ++gpu_.plans;
  return plans_.emplace(key, make_plan(product, key)).first->second;
}

bool Products::try_library(const Product& product, const char* fallback) {
  Plan& plan = plan_for(product);
  point_epilogue(plan.description.get(), product);
  const float alpha = 1;
  const float beta = product.accumulate ? 1 : 0;
  while (!plan.algorithms.empty()) {
    const cublasStatus_t status = cublasLtMatmul(
        library_.get(), plan.description.get(), &alpha, product.right.data, plan.right.get(),
        product.left.data, plan.left.get(), &beta, product.output.data, plan.output.get(),
        product.output.data, plan.output.get(), plan.algorithms.data(), context_.scratch,
        room_for(product), context_.stream);
    // In a capture, the failure may be the capture's own.
    if (status == CUBLAS_STATUS_SUCCESS || plan.has_run || Capture::current() != nullptr) {
      check_cublas(status, "a product");
      plan.has_run = true;
      return true;
    }
    throw_if_sticky(context_.stream);
    plan.algorithms.erase(plan.algorithms.begin());
  }
  if (!std::exchange(plan.is_given_up, true)) {
    gpu_.notice_once(
        fmt::format("cuBLASLt has no algorithm that works for the product of {} and {}; using {}",
                    to_string(product.left), to_string(product.right), fallback));
  }
  return false;
}

std::size_t Products::room_for(const Product& product) const {
  return workspace_bytes_ - (product.left_sums ? sums_bytes : 0);
}

Products::Plan Products::make_plan(const Product& product, const Key& key) const {
  const auto layout_of = [&](const TensorView& view, const Product::Strides& strides) {
    Layout made(gpu_.ordinal, [&](cublasLtMatrixLayout_t* layout) {
      check_cublas(cublasLtMatrixLayoutCreate(layout, data_type(view.type), view.shape[1],
                                              view.shape[0], strides.pitch(view)));
    });
    if (product.batches > 1) {
      set(made.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<std::int32_t>(product.batches));
      set(made.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides.batch);
    }
    return made;
  };
  const bool tf32 = gpu_.options.tf32 && product.left.type == DType::f32;
  const auto describe = [&](cublasLtMatmulDesc_t* description) {
    check_cublas(cublasLtMatmulDescCreate(
        description, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  };
  Plan plan{.description = {gpu_.ordinal, describe},
            .left = layout_of(product.left, product.strides[0]),
            .right = layout_of(product.right, product.strides[1]),
            .output = layout_of(product.output, product.strides[2])};

  cublasLtMatmulDesc_t description = plan.description.get();
  set<std::int32_t>(description, CUBLASLT_MATMUL_DESC_TRANSA,
                    product.right_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::int32_t>(description, CUBLASLT_MATMUL_DESC_TRANSB,
                    product.left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::uint32_t>(description, CUBLASLT_MATMUL_DESC_EPILOGUE, key.epilogue);
  point_epilogue(description, product);
  plan.algorithms = find_algorithms(plan, key, room_for(product));
  return plan;
}

/// In the heuristic's order. Nothing is timed, so every run chooses alike.
std::vector<cublasLtMatmulAlgo_t> Products::find_algorithms(const Plan& plan, const Key& key,
                                                            std::size_t room) const {
  const Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(
      gpu_.ordinal,
      [](cublasLtMatmulPreference_t* made) { check_cublas(cublasLtMatmulPreferenceCreate(made)); });
  cublasLtMatmulPreference_t preference = owner.get();
  set<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, room);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, key.alignments[0]);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, key.alignments[1]);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, key.alignments[2]);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, key.alignments[2]);
  // A sum that is split is rounded before its epilogue. The ways to split it other than in f32 also
  // round its parts to the output's type, or have blocks add to the output in turn.
  const bool is_narrow = key.types[1] != DType::f32;
  if (is_narrow || gpu_.options.deterministic) {
    const bool stays_whole = is_narrow && key.epilogue != CUBLASLT_EPILOGUE_DEFAULT;
    set<std::uint32_t>(
        preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        stays_whole ? CUBLASLT_REDUCTION_SCHEME_NONE : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }

  constexpr int most = 4;
  std::array<cublasLtMatmulHeuristicResult_t, most> results{};
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      library_.get(), plan.description.get(), plan.right.get(), plan.left.get(), plan.output.get(),
      plan.output.get(), preference, most, results.data(), &count);
  // An epilogue has a fallback, whatever the library has against it.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
      (status == CUBLAS_STATUS_INVALID_VALUE && key.epilogue != CUBLASLT_EPILOGUE_DEFAULT)) {
    return {};
  }
  check_cublas(status);
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (const auto& result : std::span(results).first(count)) {
    if (result.state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(result.algo);
  }
  return algorithms;
}

}  // namespace millrace::cuda
