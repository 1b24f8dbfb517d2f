#include <millrace/apps/doctor/probes.hpp>

namespace millrace::checkup {
namespace {

TensorView odd_matrix(Bench& b, float low = -2) {
  return b.reals({19, 37}, b.type(), low);
}

void unary_functions(Bench& b) {
  for (int kind = 0; kind <= ops::UnaryFunction::tanh; ++kind) {
    const ops::UnaryFunction function{static_cast<ops::UnaryFunction::Kind>(kind), 0.75F, 1.5F};
    // Roots and logarithms need positive values.
    b.run(ops::Unary{odd_matrix(b, 0.25F), b.result(odd_matrix(b)), function});
    b.run(
        ops::UnaryGradient{odd_matrix(b, 0.25F), odd_matrix(b), b.result(odd_matrix(b)), function});
  }
}

void binary_functions(Bench& b) {
  for (int kind = 0; kind <= static_cast<int>(ops::BinaryFunction::right_unless); ++kind) {
    const Shape right = kind % 2 == 0 ? Shape{37} : Shape{19, 1};
    b.run(ops::Binary{odd_matrix(b), b.reals(right, b.type(), 0.25F), b.result(odd_matrix(b)),
                      static_cast<ops::BinaryFunction>(kind)});
  }
}

void row_softmax(Bench& b) {
  b.run(ops::Softmax{odd_matrix(b), b.result(odd_matrix(b))});
  b.run(ops::SoftmaxGradient{odd_matrix(b), odd_matrix(b), b.result(odd_matrix(b))});
}

void strided_copies(Bench& b) {
  b.run(ops::StridedCopy{odd_matrix(b), b.result(odd_matrix(b)), {37, 19}, {{1, 37}}, {{19, 1}}});
  b.run(ops::StridedCopy{
      b.reals({5, 48}), b.result(b.reals({5, 64})), {5, 32}, {{48, 1}, 8}, {{64, 1}, 16}});
}

void reductions(Bench& b) {
  for (const auto reduction : {ops::Reduction::sum, ops::Reduction::maximum}) {
    for (const Shape& shape : {Shape{3, 19, 1}, Shape{3, 19, 37}, Shape{1, 1001, 9}}) {
      b.run(ops::Reduce{b.reals(shape), b.result(b.reals({shape[0], shape[2]})), reduction, 0.25F});
    }
  }
}

void batched_matmuls(Bench& b) {
  const auto result = [&] { return b.result(b.reals({3, 19, 37})); };
  b.run(ops::BatchedMatmul{b.reals({3, 19, 24}), b.reals({3, 24, 37}), result()});
  b.run(ops::BatchedMatmul{b.reals({3, 24, 19}), b.reals({3, 24, 37}), result(), true});
  b.run(ops::BatchedMatmul{b.reals({3, 19, 24}), b.reals({3, 37, 24}), result(), false, true});
}

void indexing(Bench& b) {
  const TensorView indices = b.integers({3, 11, 5}, DType::i32, 7);
  b.run(ops::TakeAlongAxis{b.reals({3, 7, 5}), indices, b.result(b.reals(indices.shape))});
  b.run(ops::ScatterAdd{b.reals(indices.shape), indices, b.result(b.reals({3, 7, 5}, DType::f32))});
}

}  // namespace

std::vector<Probe> general_probes() {
  return {{"Unary and its gradient", unary_functions},
          {"Binary", binary_functions},
          {"Softmax and its gradient", row_softmax},
          {"StridedCopy", strided_copies},
          {"Reduce", reductions},
          {"BatchedMatmul", batched_matmuls},
          {"TakeAlongAxis and ScatterAdd", indexing}};
}

}  // namespace millrace::checkup
