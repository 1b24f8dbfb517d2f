#include <array>

#include <millrace/apps/doctor/probes.hpp>

namespace millrace::checkup {
namespace {

using enum DType;

constexpr std::int64_t rows = 19;
constexpr std::int64_t in = 72;
constexpr std::int64_t out = 37;

TensorView inputs(Bench& b) {
  return b.reals({rows, in});
}

TensorView outputs(Bench& b) {
  return b.reals({rows, out});
}

TensorView row_losses(Bench& b) {
  return b.reals({rows}, f32);
}

TensorView labels(Bench& b) {
  return b.integers({rows}, i32, out);
}

TensorView moment(Bench& b) {
  return b.result(b.reals({out, in}, f32, 1));
}

ops::LossGradient loss_gradient(Bench& b) {
  return {b.result(outputs(b)), 0.5F, b.reals({1}, f32, 1)};
}

ops::UpdateTarget target(Bench& b) {
  return {.state = b.state({.beta1_power = 0.5, .beta2_power = 0.75, .learning_rate = 0.25F}),
          .weights = b.result(b.reals({out, in}, f32)),
          .gradients = b.reals({out, in}, f32),
          .rounded = b.type() == f32 ? TensorView{} : b.result(b.reals({out, in})),
          .weight_decay = 0.125F};
}

void linear(Bench& b) {
  b.run(ops::Linear{inputs(b), b.reals({out, in}), b.reals({out}), b.result(outputs(b)),
                    ops::Activation::relu});
}

void input_gradient(Bench& b) {
  b.run(ops::LinearInputGradient{outputs(b), b.reals({out, in}), b.result(inputs(b))});
}

void parameter_gradient(Bench& b) {
  for (const bool accumulate : {false, true}) {
    b.run(ops::LinearParameterGradient{outputs(b), inputs(b), b.result(b.reals({out, in}, f32)),
                                       b.result(b.reals({out}, f32)), accumulate});
  }
}

void convert(Bench& b) {
  b.run(ops::Convert{b.integers({rows, in}, u8, 256), b.result(inputs(b)), 1.0F / 255, -0.5F});
  b.run(ops::Convert{inputs(b), b.result(b.reals({rows, in}, f32))});
}

void dropout(Bench& b) {
  b.run(ops::Dropout{outputs(b), b.result(outputs(b)), b.integers({rows}, i64, 256), 1, 0.25F});
}

void cross_entropy(Bench& b) {
  b.run(ops::CrossEntropy{outputs(b), labels(b), b.result(row_losses(b)), b.result(labels(b)),
                          loss_gradient(b), 0.1F});
}

void mean_squared_error(Bench& b) {
  b.run(ops::MeanSquaredError{outputs(b), b.reals({rows, out}, f32), b.result(row_losses(b)),
                              loss_gradient(b)});
}

void accumulate_metrics(Bench& b) {
  for (const DType type : {f32, f64}) {
    b.run(ops::AccumulateMetrics{row_losses(b), labels(b), labels(b),
                                 b.result(b.reals({3 + (3 * out)}, type))});
  }
}

void plan_update(Bench& b) {
  const ops::UpdateRule rule{
      .learning_rate = 0.5F, .clip_norm = 0.125F, .beta1 = 0.9, .scale_growth_interval = 1};
  b.run(ops::PlanUpdate{b.result(b.state({})), b.reals({3}, f32, 1), b.reals({1}, f64, 1), rule});
}

void muon_update(Bench& b) {
  // Two wide matrices that share their matmuls, and a tall one.
  constexpr std::int64_t each = out / 4 * in;
  static constexpr std::array<ops::MatrixPlace, 3> matrices{
      {{0, out / 4, in}, {each, out / 4, in}, {2 * each, in, out / 2}}};
  for (const bool normalizes : {false, true}) {
    ops::MuonUpdate op{target(b), moment(b)};
    op.target.matrices = matrices;
    op.iterations = 2;
    op.normalizes_weights = normalizes;
    b.run(op);
  }
}

}  // namespace

std::vector<Probe> basic_probes() {
  return {
      {"Zero", [](Bench& b) { b.run(ops::Zero{b.result(outputs(b))}); }},
      {"Convert", convert},
      {"Add", [](Bench& b) { b.run(ops::Add{outputs(b), outputs(b), b.result(outputs(b))}); }},
      {"Linear", linear},
      {"LinearInputGradient", input_gradient},
      {"LinearParameterGradient", parameter_gradient},
      {"Relu", [](Bench& b) { b.run(ops::Relu{outputs(b), b.result(outputs(b))}); }},
      {"ReluGradient",
       [](Bench& b) { b.run(ops::ReluGradient{outputs(b), outputs(b), b.result(outputs(b))}); }},
      {"Dropout", dropout},
      {"CrossEntropy", cross_entropy},
      {"MeanSquaredError", mean_squared_error},
      {"AccumulateMetrics", accumulate_metrics, true},
      {"SumSquares",
       [](Bench& b) { b.run(ops::SumSquares{inputs(b), b.result(b.reals({1}, f64))}); }, true},
      {"PlanUpdate", plan_update, true},
      {"SgdUpdate", [](Bench& b) { b.run(ops::SgdUpdate{target(b), moment(b), 0.9F, true}); }},
      {"AdamUpdate", [](Bench& b) { b.run(ops::AdamUpdate{target(b), moment(b), moment(b)}); }},
      {"RmspropUpdate", [](Bench& b) { b.run(ops::RmspropUpdate{target(b), moment(b)}); }},
      {"MuonUpdate", muon_update, false, {.rounds_to_real = true, .steps = 1}},
  };
}

}  // namespace millrace::checkup
