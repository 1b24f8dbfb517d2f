#include <millrace/apps/doctor/probes.hpp>

namespace millrace::checkup {
namespace {

using enum DType;

constexpr std::int64_t features = 40;

TensorView tokens(Bench& b, std::int64_t width = features) {
  return b.reals({19, width});
}

TensorView per_feature(Bench& b) {
  return b.reals({features}, f32);
}

/// A GPU sorts these ids in two tiles, and sums each one's rows in runs.
void embedding(Bench& b) {
  const TensorView ids = b.integers({3, 150}, i32, 3);
  const Shape table{5, features};
  const Shape positions{152, features};
  const Shape output{3, 150, features};
  b.run(ops::Embedding{ids, b.reals(table), b.reals(positions), b.result(b.reals(output)), 1});
  b.run(ops::EmbeddingGradient{ids, b.reals(output), b.result(b.reals(table, f32)),
                               b.result(b.reals(positions, f32)), true});
}

void layer_norm(Bench& b, float dropout, ops::Norm kind = ops::Norm::layer) {
  const bool is_rms = kind == ops::Norm::rms;
  const ops::LayerNorm forward{.input = tokens(b),
                               .residual = tokens(b),
                               .sum = b.result(tokens(b)),
                               .scale = per_feature(b),
                               .bias = is_rms ? TensorView{} : per_feature(b),
                               .output = b.result(tokens(b)),
                               .mean = is_rms ? TensorView{} : b.result(b.reals({19}, f32)),
                               .inverse_deviation = b.result(b.reals({19}, f32)),
                               .dropout = {b.integers({1}, i64, 256), 1, dropout},
                               .kind = kind};
  b.run(forward);
  b.run(
      ops::LayerNormGradient{.output_gradient = tokens(b),
                             .input = forward.sum,
                             .scale = forward.scale,
                             .mean = forward.mean,
                             .inverse_deviation = forward.inverse_deviation,
                             .sum_gradient = tokens(b),
                             .input_gradient = b.result(tokens(b)),
                             .scale_gradient = b.result(per_feature(b)),
                             .bias_gradient = is_rms ? TensorView{} : b.result(per_feature(b)),
                             .dropout = forward.dropout,
                             .residual_gradient = dropout > 0 ? b.result(tokens(b)) : TensorView{},
                             .kind = kind});
}

void linear_gelu(Bench& b) {
  for (const ops::Gelu form : {ops::Gelu::tanh, ops::Gelu::exact}) {
    b.run(ops::LinearGelu{tokens(b, 8), b.reals({features, 8}), b.reals({features}),
                          b.result(tokens(b)), b.result(tokens(b)), form});
    b.run(ops::LinearInputGeluGradient{tokens(b, 8), b.reals({8, features}), b.result(tokens(b)),
                                       tokens(b), form});
  }
}

void gate(Bench& b) {
  const TensorView halves = tokens(b, 2 * features);
  b.run(ops::Gate{halves, b.result(tokens(b))});
  b.run(ops::GateGradient{
      {halves, b.result(tokens(b))}, tokens(b), b.result(tokens(b, 2 * features))});
}

void rotary(Bench& b) {
  const Shape shape{2, 19, 5, features};
  b.run(ops::Rotary{b.reals(shape), b.result(b.reals(shape)), 4, 1e4, {}, 100'000});
}

void attention(Bench& b, std::int64_t head_size, float dropout, std::int64_t key_heads = 4,
               bool causal = true) {
  const Shape packed{2, 19, 4 + (2 * key_heads), head_size};
  const Shape merged{2, 19, 4, head_size};
  const ops::Attention forward{b.reals(packed),
                               b.result(b.reals(merged)),
                               b.result(b.reals({2, 4, 19}, f32)),
                               {b.integers({2}, i64, 256), 1, dropout},
                               causal};
  b.run(forward);
  b.run(ops::AttentionGradient{forward, b.reals(merged), b.result(b.reals(packed))});
}

void cached_attention(Bench& b) {
  const TensorView cache = b.reals({2, 2, 11, 16});
  b.run(ops::CachedAttention{b.reals({9, 8, 16}), cache, b.result(b.reals({9, 4, 16}))});
  b.run(ops::CachedAttention{b.reals({1, 8, 16}), cache, b.result(b.reals({1, 4, 16})), 9});
}

void vocabulary_loss(Bench& b) {
  const TensorView logits = b.result(b.reals({2, 50304}));
  b.run(ops::CrossEntropy{logits,
                          b.integers({2}, i32, 256),
                          b.result(b.reals({2}, f32)),
                          b.result(b.integers({2}, i32, 1)),
                          {logits, 1024},
                          0,
                          50257});
}

/// A GPU rounds probabilities and their gradients to the real type.
constexpr Tolerance rounds_probabilities{.absolute = 3e-5, .steps = 4};

}  // namespace

std::vector<Probe> sequence_probes() {
  return {
      {"Embedding and its gradient", embedding},
      {"LayerNorm and its gradient", [](Bench& b) { layer_norm(b, 0); }, false, {.absolute = 3e-5}},
      {"LayerNorm with dropout", [](Bench& b) { layer_norm(b, 0.5F); }, false, {.absolute = 3e-5}},
      {"RMS norm and its gradient",
       [](Bench& b) { layer_norm(b, 0, ops::Norm::rms); },
       false,
       {.absolute = 3e-5}},
      {"LinearGelu and its gradient", linear_gelu, false, {.absolute = 3e-5, .steps = 4}},
      {"Gate and its gradient", gate},
      {"Rotary", rotary},
      {"Attention and its gradient", [](Bench& b) { attention(b, 16, 0); }, false,
       rounds_probabilities},
      {"Attention without a mask", [](Bench& b) { attention(b, 16, 0, 4, false); }, false,
       rounds_probabilities},
      {"Attention with grouped keys", [](Bench& b) { attention(b, 16, 0, 2); }, false,
       rounds_probabilities},
      // cuDNN, whose mask is its own, takes no head of this size.
      {"Attention with dropout", [](Bench& b) { attention(b, 12, 0.25F); }, false,
       rounds_probabilities},
      {"CachedAttention", cached_attention},
      {"CrossEntropy of a padded vocabulary", vocabulary_loss, false, {.absolute = 3e-5}},
  };
}

}  // namespace millrace::checkup
