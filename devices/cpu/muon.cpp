#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include <millrace/devices/backend/update_rule.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/devices/cpu/matmul.hpp>
#include <millrace/devices/cpu/muon.hpp>
#include <millrace/devices/cpu/panels.hpp>

namespace millrace::cpu {
namespace {

using ops::MatrixPlace;
using ops::MuonUpdate;

/// Such a matrix stays in one core's cache from its gradient to its new weights. Larger ones are
/// shared among the threads, one after the other.
bool fits_one_core(const MatrixPlace& matrix) {
  return matrix.elements() < Workers::least_shared_elements;
}

/// One matrix's update.
class MuonStep {
 public:
  static std::int64_t floats_for(const MatrixPlace& matrix) {
    const std::int64_t side = matrix.short_side();
    const std::int64_t panels = std::max(matrix.rows * Panels::padded(matrix.columns),
                                         matrix.columns * Panels::padded(side));
    return (2 * Panels::padded(matrix.elements())) + (4 * Panels::padded(side * side)) +
           (fits_one_core(matrix) ? panels : 0);
  }

  MuonStep(const MuonUpdate& op, const MatrixPlace& matrix, Workers& workers, Scratch& scratch,
           float* room)
      : op_(&op),
        matrix_(matrix),
        side_(matrix.short_side()),
        workers_(&workers),
        scratch_(&scratch),
        panels_(room) {
    // The panels get what is left.
    const auto take = [&](std::int64_t floats) {
      return std::exchange(panels_, panels_ + Panels::padded(floats));
    };
    for (float** whole : {&x_, &next_x_}) *whole = take(matrix.elements());
    for (float** square : {&gram_, &factor_, &product_, &spare_}) *square = take(side_ * side_);
  }

  void run() {
    const FlushDenormals flush;
    find_direction();
    // A round of k iterations takes two matmuls of X's size and 4 k - 3 square ones, so long rounds
    // suit long matrices. After five, the Gram matrix's rounding errors would begin to show.
    const int longest = 2 * matrix_.elements() > 3 * side_ * side_ ? 5 : 1;
    for (int left = op_->iterations; left > 0; left -= longest) iterate(std::min(left, longest));
    move_weights();
  }

 private:
  const ops::UpdateState& state() const { return *op_->target.state.as<ops::UpdateState>(); }
  float* in(const TensorView& flat) const { return flat.as<float>() + matrix_.offset; }

  static void scale(const float* from, std::int64_t count, float factor, float* to) {
    loops::widen({const_cast<float*>(from)}, 0, count, to, factor);
  }

  template <class Body>
  void in_parts(std::int64_t elements, const Body& body) const {
    workers_->split(elements, 1, [&](std::int64_t first, std::int64_t count) {
      const FlushDenormals flush;
      body(first, count);
    });
  }

  double norm_of(const float* values) const {
    std::vector<double> parts((matrix_.elements() / Workers::part_elements) + 1);
    in_parts(matrix_.elements(), [&](std::int64_t first, std::int64_t count) {
      parts[first / Workers::part_elements] = loops::sum_squares(values + first, count);
    });
    return std::sqrt(std::accumulate(parts.begin(), parts.end(), 0.0));
  }

  void find_direction() {
    in_parts(matrix_.elements(), [&](std::int64_t first, std::int64_t count) {
      // It is where SGD would go from zero, at the rate -1.
      std::fill_n(x_ + first, count, 0.0F);
      loops::sgd(
          {x_ + first, in(op_->target.gradients) + first, count, state().gradient_scale, 0, -1},
          in(op_->velocity) + first, op_->momentum, op_->nesterov);
    });
    const auto factor = static_cast<float>(1 / (norm_of(x_) + MuonUpdate::epsilon));
    in_parts(matrix_.elements(), [&](std::int64_t first, std::int64_t count) {
      scale(x_ + first, count, factor, x_ + first);
    });
  }

  /// An iteration multiplies X by a factor F that is a polynomial of its Gram matrix A, which turns
  /// A into F A F. So all the factors follow from the first A, and X meets only their product.
  void iterate(int iterations) {
    const auto [offset, rows, columns] = matrix_;
    const bool is_tall = matrix_.is_tall();
    multiply({x_, x_, gram_, side_, side_, std::max(rows, columns),
              is_tall ? Transposed::left : Transposed::right});
    for (int i = 0; i < iterations; ++i) {
      float* factor = i == 0 ? product_ : factor_;
      find_factor(factor);
      if (i > 0) {
        multiply_squares(factor, product_, spare_);
        std::swap(product_, spare_);
      }
      if (i + 1 == iterations) break;
      multiply_squares(factor, gram_, spare_);
      multiply_squares(spare_, factor, gram_);
    }
    multiply({is_tall ? x_ : product_, is_tall ? product_ : x_, next_x_, rows, columns, side_});
    std::swap(x_, next_x_);
  }

  void find_factor(float* factor) const {
    multiply_squares(gram_, gram_, factor);
    in_parts(side_ * side_, [&](std::int64_t first, std::int64_t count) {
      scale(factor + first, count, MuonUpdate::c, factor + first);
      loops::add_scaled(gram_ + first, MuonUpdate::b, count, factor + first);
    });
    for (std::int64_t i = 0; i < side_; ++i) factor[i * (side_ + 1)] += MuonUpdate::a;
  }

  void move_weights() const {
    const ops::UpdateTarget& target = op_->target;
    float* weights = in(target.weights);
    float shrink = 1 - (state().learning_rate * target.rate_scale * target.weight_decay);
    if (const double norm = op_->normalizes_weights ? norm_of(weights) : 0; norm > 0) {
      shrink *= static_cast<float>(std::sqrt(matrix_.rows) / norm);
    }
    const float rate = state().learning_rate * backend::muon_rate_scale(*op_, matrix_);
    in_parts(matrix_.elements(), [&](std::int64_t first, std::int64_t count) {
      if (shrink != 1) scale(weights + first, count, shrink, weights + first);
      loops::add_scaled(x_ + first, -rate, count, weights + first);
      if (!target.rounded) return;
      loops::narrow(weights + first, count, target.rounded, matrix_.offset + first);
    });
  }

  void multiply_squares(const float* left, const float* right, float* result) const {
    multiply({left, right, result, side_, side_, side_});
  }

  void multiply(const Matmul& p) const {
    if (!fits_one_core(matrix_)) return multiply_packed(p, *workers_, *scratch_, {});
    const Panels right =
        p.transposed == Transposed::right
            ? Panels::of_transposed({p.right, p.depth}, p.depth, p.columns, panels_)
            : Panels::of({p.right, p.columns}, p.depth, p.columns, panels_);
    const LeftOperand left = p.transposed == Transposed::left ? LeftOperand{p.left, 1, p.rows}
                                                              : LeftOperand{p.left, p.depth};
    right.multiply(left, p.rows, p.depth, p.columns, {p.result, p.columns});
  }

  const MuonUpdate* op_;
  MatrixPlace matrix_;
  std::int64_t side_;
  Workers* workers_;
  Scratch* scratch_;
  float *x_ = nullptr, *next_x_ = nullptr;  // like the matrix
  float *gram_ = nullptr, *factor_ = nullptr, *product_ = nullptr,
        *spare_ = nullptr;  // [side, side]
  float* panels_;
};

}  // namespace

MuonRoom::MuonRoom(const MuonUpdate& op, int threads) {
  for (const MatrixPlace& matrix : op.target.matrices) {
    std::int64_t& most = fits_one_core(matrix) ? seat : result;
    most = std::max(most, MuonStep::floats_for(matrix));
  }
  if (result > 0) work = packed_floats(threads);
  result = std::max(result, seat * std::min<std::int64_t>(threads, std::ssize(op.target.matrices)));
}

void update_matrices(const MuonUpdate& op, Workers& workers, Scratch& scratch) {
  // The warm-up's step is a skipped one, and must leave the memory taken.
  const MuonRoom sizes(op, workers.threads());
  float* room = scratch.take(Slot::result, sizes.result);
  scratch.take(Slot::work, sizes.work);
  if (op.target.state.as<ops::UpdateState>()->skip != 0) return;

  std::vector<MatrixPlace> small;
  for (const MatrixPlace& matrix : op.target.matrices) {
    if (fits_one_core(matrix)) {
      small.push_back(matrix);
    } else {
      MuonStep(op, matrix, workers, scratch, room).run();
    }
  }
  std::ranges::sort(small, std::greater{},
                    &MatrixPlace::elements);  // so that the threads end together
  workers.run_seated(std::ssize(small), [&](std::int64_t i, std::int64_t seat) {
    MuonStep(op, small[i], workers, scratch, room + (seat * sizes.seat)).run();
  });
}

}  // namespace millrace::cpu
