#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/cuda/capture.hpp>
#include <millrace/devices/cuda/matmul.hpp>
#include <millrace/devices/cuda/timing.hpp>

// cuBLASLt's epilogues need column-major matrices. Read that way, a row-major matrix is its own
// transpose, so we ask for output^T = right^T left^T: `right` is its A, and `left` its B.

namespace millrace::cuda {
namespace {

void check_cublas(cublasStatus_t status, const char* what = "planning a matmul") {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(fmt::format("{} failed in cuBLASLt: {}; CUBLASLT_LOG_LEVEL=1 prints the cause", what,
                          cublasLtGetStatusString(status)));
}

cudaDataType_t data_type(DType type) {
  if (type == DType::f32) return CUDA_R_32F;
  return type == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasLtEpilogue_t epilogue_of(const Matmul& matmul) {
  if (matmul.gelu == Matmul::Gelu::none) {
    return matmul.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
  if (matmul.gelu == Matmul::Gelu::gradient) return CUBLASLT_EPILOGUE_DGELU;
  if (matmul.before_gelu) {
    return matmul.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  }
  return matmul.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
}

/// Claiming no more than the 16 bytes that tensor cores want lets all slices of a batch share a
/// plan. An epilogue's tensor cannot claim less than it has, as the heuristic looks at its address.
constexpr std::uint32_t matrix_alignment = 16;
constexpr std::uint32_t epilogue_alignment = 256;

/// The kernels for smaller results may leave the bias to a second one, after rounding. Such a
/// product goes to the end of the scratch memory in f32 instead.
constexpr std::int64_t least_with_fused_bias = std::int64_t{1} << 16U;
constexpr std::size_t small_product_bytes = least_with_fused_bias * sizeof(float);

/// Below so many multiplications, a launch takes as long as the work.
constexpr std::int64_t least_timed = std::int64_t{1} << 29U;

std::uint32_t alignment_of(const TensorView& view, std::uint32_t most, std::int64_t stride = 0) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(view.data) | most |
                                (static_cast<std::size_t>(stride) * size_of(view.type)));
}

/// An epilogue may read its bias in packs.
bool can_fuse_bias(const Matmul& matmul) {
  return alignment_of(matmul.bias, matrix_alignment) == matrix_alignment;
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

void point_epilogue(cublasLtMatmulDesc_t description, const Matmul& matmul) {
  if (matmul.bias) set(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias.data);
  if (!matmul.before_gelu) return;
  set(description, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, matmul.before_gelu.data);
  set(description, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, matmul.columns());
}

}  // namespace

CublasLt::Key::Key(const Matmul& matmul)
    : extents{matmul.rows(), matmul.columns(), matmul.depth(), matmul.batches},
      strides(matmul.strides),
      types{matmul.left.type, matmul.output.type},
      transposed{matmul.left_transposed, matmul.right_transposed},
      epilogue(epilogue_of(matmul)),
      alignments{alignment_of(matmul.left, matrix_alignment, strides[0].batch),
                 alignment_of(matmul.right, matrix_alignment, strides[1].batch),
                 alignment_of(matmul.output, matrix_alignment, strides[2].batch),
                 alignment_of(matmul.bias, epilogue_alignment),
                 alignment_of(matmul.before_gelu, epilogue_alignment)},
      same_on_replicas(matmul.same_on_replicas) {}

CublasLt::CublasLt(Gpu& gpu, const LaunchContext& context, std::size_t workspace_bytes)
    : gpu_(gpu),
      context_(context),
      room_(workspace_bytes - small_product_bytes),
      library_(gpu.ordinal, [](cublasLtHandle_t* handle) {
        check_cublas(cublasLtCreate(handle), "starting the library");
      }) {}

void CublasLt::enqueue(const Matmul& matmul) {
  if (matmul.gelu != Matmul::Gelu::none) return enqueue_with_gelu(matmul);
  if (matmul.bias && matmul.output.type != DType::f32 &&
      matmul.output.elements() < least_with_fused_bias) {
    Matmul wide = matmul;
    wide.output = {static_cast<std::byte*>(context_.scratch) + room_, matmul.output.shape};
    wide.bias = {};
    wide.activation = ops::Activation::none;
    enqueue(wide);
    return run(context_, AddBias{wide.output, matmul.bias, matmul.output, matmul.activation});
  }
  if (matmul.activation == ops::Activation::relu) {
    // cuBLASLt's own ReLU turns NaN into 0, which would hide a run that has diverged.
    Matmul plain = matmul;
    plain.activation = ops::Activation::none;
    enqueue(plain);
    return run(context_, ops::Relu{matmul.output, matmul.output});
  }
  if (matmul.bias) return enqueue_with_bias(matmul);
  if (!try_library(matmul, "a plain kernel, which is much slower")) run(context_, matmul);
}

void CublasLt::enqueue_with_bias(const Matmul& matmul) {
  if (can_fuse_bias(matmul) && try_library(matmul, "a separate kernel for its bias")) return;
  Matmul plain = matmul;
  plain.bias = {};
  plain.accumulate = true;
  run(context_, RepeatRow{matmul.bias, matmul.output});
  enqueue(plain);
}

void CublasLt::enqueue_with_gelu(const Matmul& matmul) {
  // The epilogues have only the tanh form. Nothing says how close that is, so f32 does without.
  const bool fuses = matmul.gelu_form == ops::Gelu::tanh && matmul.output.type != DType::f32 &&
                     matmul.columns() % 8 == 0 && can_fuse_bias(matmul);
  if (fuses && try_library(matmul, "a separate kernel for GELU")) return;

  Matmul plain = matmul;
  plain.gelu = Matmul::Gelu::none;
  plain.before_gelu = {};
  if (matmul.gelu == Matmul::Gelu::gradient) {
    enqueue(plain);
    run(context_, GeluGradient{matmul.before_gelu, matmul.output, matmul.output, matmul.gelu_form});
    return;
  }
  if (matmul.before_gelu) plain.output = matmul.before_gelu;
  enqueue(plain);
  run(context_, Gelu{plain.output, matmul.output, matmul.gelu_form});
}

CublasLt::Plan& CublasLt::plan_for(const Matmul& matmul) {
  const Key key(matmul);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  ++gpu_.plans;
  return plans_.emplace(key, make_plan(matmul, key)).first->second;
}

bool CublasLt::try_library(const Matmul& matmul, const char* fallback) {
  Plan& plan = plan_for(matmul);
  point_epilogue(plan.description.get(), matmul);
  if (!plan.has_run) put_fastest_first(plan, matmul);
  while (!plan.algorithms.empty()) {
    const cublasStatus_t status = multiply(plan, plan.algorithms.front(), matmul);
    // In a capture, the failure may be the capture's own.
    if (status == CUBLAS_STATUS_SUCCESS || plan.has_run || Capture::current() != nullptr) {
      check_cublas(status, "a matmul");
      plan.has_run = true;
      return true;
    }
    throw_if_sticky(context_.stream);
    plan.algorithms.erase(plan.algorithms.begin());
  }
  if (!std::exchange(plan.is_given_up, true)) {
    gpu_.notice_once(
        fmt::format("cuBLASLt has no algorithm that works for the matmul of {} and {}; using {}",
                    to_string(matmul.left), to_string(matmul.right), fallback));
  }
  return false;
}

cublasStatus_t CublasLt::multiply(const Plan& plan, const cublasLtMatmulAlgo_t& algorithm,
                                  const Matmul& matmul) const {
  const float alpha = 1;
  const float beta = matmul.accumulate ? 1 : 0;
  return cublasLtMatmul(library_.get(), plan.description.get(), &alpha, matmul.right.data,
                        plan.right.get(), matmul.left.data, plan.left.get(), &beta,
                        matmul.output.data, plan.output.get(), matmul.output.data,
                        plan.output.get(), &algorithm, context_.scratch, room_, context_.stream);
}

void CublasLt::put_fastest_first(Plan& plan, const Matmul& matmul) const {
  if (matmul.same_on_replicas) return;
  // A trial would add to the output again.
  if (gpu_.options.deterministic || matmul.accumulate || Capture::current() != nullptr ||
      matmul.batches * matmul.output.elements() * matmul.depth() < least_timed) {
    return;
  }
  float least = std::numeric_limits<float>::max();
  for (cublasLtMatmulAlgo_t& algorithm : plan.algorithms) {
    if (multiply(plan, algorithm, matmul) != CUBLAS_STATUS_SUCCESS) continue;
    const float time = milliseconds_for(gpu_.ordinal, context_.stream, [&] {
      check_cublas(multiply(plan, algorithm, matmul), "a matmul");
    });
    if (time >= least) continue;
    least = time;
    std::swap(algorithm, plan.algorithms.front());
  }
}

CublasLt::Plan CublasLt::make_plan(const Matmul& matmul, const Key& key) const {
  const auto layout_of = [&](const TensorView& view, const Matmul::Strides& strides) {
    Layout made(gpu_.ordinal, [&](cublasLtMatrixLayout_t* layout) {
      check_cublas(cublasLtMatrixLayoutCreate(layout, data_type(view.type), view.shape[1],
                                              view.shape[0], strides.pitch(view)));
    });
    if (matmul.batches > 1) {
      set(made.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<std::int32_t>(matmul.batches));
      set(made.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides.batch);
    }
    return made;
  };
  const bool tf32 = gpu_.options.tf32 && matmul.left.type == DType::f32;
  const auto describe = [&](cublasLtMatmulDesc_t* description) {
    check_cublas(cublasLtMatmulDescCreate(
        description, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  };
  Plan plan{.description = {gpu_.ordinal, describe},
            .left = layout_of(matmul.left, matmul.strides[0]),
            .right = layout_of(matmul.right, matmul.strides[1]),
            .output = layout_of(matmul.output, matmul.strides[2])};

  cublasLtMatmulDesc_t description = plan.description.get();
  set<std::int32_t>(description, CUBLASLT_MATMUL_DESC_TRANSA,
                    matmul.right_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::int32_t>(description, CUBLASLT_MATMUL_DESC_TRANSB,
                    matmul.left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::uint32_t>(description, CUBLASLT_MATMUL_DESC_EPILOGUE, key.epilogue);
  point_epilogue(description, matmul);
  plan.algorithms = find_algorithms(plan, key);
  return plan;
}

/// In the heuristic's order.
std::vector<cublasLtMatmulAlgo_t> CublasLt::find_algorithms(const Plan& plan,
                                                            const Key& key) const {
  const Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(
      gpu_.ordinal,
      [](cublasLtMatmulPreference_t* made) { check_cublas(cublasLtMatmulPreferenceCreate(made)); });
  cublasLtMatmulPreference_t preference = owner.get();
  set<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, room_);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, key.alignments[0]);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, key.alignments[1]);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, key.alignments[2]);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, key.alignments[2]);
  // A sum that is split is rounded before its epilogue. The ways to split it other than in f32 also
  // round its parts to the output's type, or have blocks add to the output in turn, which is slow.
  const bool stays_whole = key.types[1] != DType::f32 && key.epilogue != CUBLASLT_EPILOGUE_DEFAULT;
  set<std::uint32_t>(
      preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      stays_whole ? CUBLASLT_REDUCTION_SCHEME_NONE : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);

  constexpr int most = 8;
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
