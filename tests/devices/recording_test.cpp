// Ops that are recorded with a device's `Services`, as a CUDA graph, and replayed on new inputs.
// The same ops run directly are the reference; the other tests hold those to plain loops.

#include <cstring>
#include <functional>
#include <vector>

#include <millrace/devices/backend/services.hpp>

#include "devices/support/model_shapes.hpp"
#include "devices/support/repeated_batch.hpp"

namespace millrace::testing {
namespace {

/// A list of ops, whose inputs can be drawn anew.
class Program {
 public:
  Program(Rig& rig, DType type) : rig_(&rig), type_(type) {
    if (!rig.device().services().can_record()) SKIP("this device launches every op");
  }

  /// Values whose products add up exactly, in whatever order an engine takes them.
  TensorView input(const Shape& shape) { return input(shape, type_, exact_draw(1 << 17)); }
  TensorView floats(const Shape& shape) { return input(shape, DType::f32, grid_values); }
  TensorView integers(const Shape& shape, DType type, std::int64_t bound) {
    return input(shape, type, [bound](std::int64_t count, std::uint64_t seed) {
      return scaled(sum_of(dense_values(count, seed), Values(count, 1)), (bound - 1) / 2.0);
    });
  }

  TensorView result(const Shape& shape) { return result(shape, type_); }
  TensorView result(const Shape& shape, DType type, Tolerance tolerance = {}) {
    return results_.emplace_back(rig_->reserve(shape, type), tolerance).tensor;
  }

  template <class Op>
  Op add(const Op& op) {
    ops_.emplace_back([rig = rig_, op] { rig->run(op); });
    return op;
  }

  void check_replays() {
    const auto run_directly = [&] {
      for (const auto& op : ops_) op();
    };
    // Also the warm-up that a recording needs.
    const auto first = results_of(run_directly, 1);
    const auto second = results_of(run_directly, 2);
    backend::Services& services = rig_->device().services();
    services.begin_recording();
    CHECK_NOTHROW(run_directly());
    const auto recording = services.end_recording();
    REQUIRE(recording != nullptr);

    const auto replay = [&] { recording->replay(); };
    const auto first_again = results_of(replay, 1);
    const auto second_again = results_of(replay, 2);
    for (std::size_t i = 0; i < results_.size(); ++i) {
      INFO("result " << i << ", " << to_string(results_[i].tensor));
      CHECK(results_[i].difference(first_again[i], first[i]) == agreement);
      CHECK(results_[i].difference(second_again[i], second[i]) == agreement);
      CHECK_FALSE(have_same_bits(first[i], second[i]));
    }
  }

 private:
  using Bytes = std::vector<std::byte>;

  struct Input {
    TensorView tensor;
    Draw draw;
  };
  struct Result {
    std::string difference(const Bytes& actual, const Bytes& expected) const {
      if (have_same_bits(actual, expected)) return agreement;
      return testing::difference(decode(actual, tensor.type), decode(expected, tensor.type),
                                 tolerance);
    }

    TensorView tensor;
    Tolerance tolerance;
  };

  static bool have_same_bits(const Bytes& left, const Bytes& right) {
    return std::memcmp(left.data(), right.data(), left.size()) == 0;
  }

  TensorView input(const Shape& shape, DType type, const Draw& draw) {
    return inputs_.emplace_back(rig_->reserve(shape, type), draw).tensor;
  }

  std::vector<Bytes> results_of(const std::function<void()>& work, std::uint64_t round) {
    for (std::uint64_t seed = 1000 * round; const auto& [tensor, draw] : inputs_) {
      const RepeatedBatch batch(tensor.shape[0], 61);
      batch.write(*rig_, draw(batch.distinct(tensor.shape).elements(), ++seed), tensor);
    }
    for (const Result& result : results_) rig_->run(ops::Zero{result.tensor});
    work();
    std::vector<Bytes> all;
    for (const Result& result : results_) {
      rig_->device().download(result.tensor, all.emplace_back(result.tensor.bytes()).data());
      rig_->check_guards(result.tensor);
    }
    return all;
  }

  Rig* rig_;
  DType type_;
  std::vector<Input> inputs_;
  std::vector<Result> results_;
  std::vector<std::function<void()>> ops_;
};

void check_image_ops(Rig& rig, DType type, const Shape& images) {
  Program p(rig, type);
  const Shape channels{images[3]};
  const auto per_channel = [&] { return p.result(channels, DType::f32); };
  const ops::Window window{3, 3, 1, 1};
  const TensorView x = p.input(images);
  const TensorView gradient = p.input(images);
  const TensorView weight = p.input({images[3], 3, 3, images[3]});
  p.add(ops::Convolution{x, weight, {}, p.result(images), window});
  p.add(ops::ConvolutionInputGradient{gradient, weight, p.result(images), window, true});
  p.add(ops::ConvolutionParameterGradient{
      gradient, x, p.result(weight.shape, DType::f32), {}, window});

  const TensorView mask = p.result({ops::BatchNormMemo::mask_bytes(images)}, DType::u8);
  const auto norm = p.add(ops::BatchNorm{{x, p.floats(channels), p.floats(channels), gradient,
                                          p.result(images), ops::Activation::relu},
                                         {per_channel(), per_channel(), mask}});
  p.add(ops::BatchNormGradient{{gradient, x, norm.memo, per_channel(), per_channel()},
                               norm.norm.scale,
                               p.result(images),
                               p.result(images)});

  const ops::Window pool{3, 3, 2, 1};
  const Shape pooled = pool.over(images, images[3]);
  const TensorView winners = rig.blank(pooled, DType::u8);
  p.add(ops::MaxPool{x, p.result(pooled), winners, pool});
  p.add(ops::MaxPoolGradient{p.input(pooled), winners, p.result(images), pool});
  p.check_replays();
}

/// `merged` is [samples, length, heads, head size].
void check_sequence_ops(Rig& rig, DType type, const Shape& merged) {
  Program p(rig, type);
  const std::int64_t rows = merged[0] * merged[1];
  const std::int64_t width = merged[2] * merged[3];
  const Shape trunk{rows, width};
  const Shape tokens{merged[0], merged[1], width};
  const TensorView x = p.input(trunk);
  const TensorView keys = p.integers({merged[0]}, DType::i64, 1'000'000);
  const TensorView ids = p.integers({merged[0], merged[1]}, DType::i32, width);
  const TensorView square = p.input({width, width});
  p.add(ops::Embedding{ids, square, {}, p.result(tokens)});
  p.add(ops::EmbeddingGradient{ids, x.reshaped(tokens), p.result(square.shape, DType::f32)});
  p.add(ops::Dropout{x.reshaped(tokens), p.result(tokens), keys, 1, 0.1F});
  p.add(ops::LayerNorm{.input = x,
                       .scale = p.floats({width}),
                       .bias = p.floats({width}),
                       .output = p.result(trunk)});
  p.add(ops::Linear{x, square, p.input({width}), p.result(trunk)});
  p.add(ops::LinearParameterGradient{x, p.input(trunk), p.result(square.shape, DType::f32),
                                     p.result({width}, DType::f32)});
  const auto gelu =
      p.add(ops::LinearGelu{x, square, p.input({width}), p.result(trunk), p.result(trunk)});
  p.add(ops::LinearInputGeluGradient{x, square, p.result(trunk), gelu.before_gelu});
  p.add(ops::CrossEntropy{x,
                          ids.reshaped({rows}),
                          p.result({rows}, DType::f32),
                          p.result({rows}, DType::i32),
                          {p.result(trunk)}});

  const Shape packed = merged.with(2, 3 * merged[2]);
  p.add(ops::Rotary{p.input(packed), p.result(packed), 2 * merged[2]});
  const auto gate = p.add(ops::Gate{p.input({rows, 2 * width}), p.result(trunk)});
  p.add(ops::GateGradient{{gate.input, p.result(trunk)}, x, p.result(gate.input.shape)});
  const auto attention =
      p.add(ops::Attention{p.input(packed),
                           p.result(merged),
                           p.result({merged[0], merged[2], merged[1]}, DType::f32),
                           {keys, 2, 0.125F}});
  // cuDNN adds up the queries' gradient in any order, which can turn a rounding.
  const Tolerance step = once_rounded(type, once_rounded(type, {1e-7}));
  p.add(ops::AttentionGradient{attention, x.reshaped(merged), p.result(packed, type, step)});
  p.check_replays();
}

}  // namespace

TEST_CASE("recorded ops give on new inputs what they give directly", "[recording]") {
  FOR_EACH_TYPE();
  check_image_ops(rig, type, {2, 3, 3, 16});
  check_sequence_ops(rig, type, {2, 16, 2, 16});
}

TEST_CASE("recorded ops replay at the models' shapes", "[full][recording]") {
  skip_unless_gpu_or_full();
  using namespace gpt2_small;
  Rig rig;
  check_image_ops(rig, usual_16_bit_type(), {256, 11, 11, 256});
  check_sequence_ops(rig, usual_16_bit_type(), {samples, length, heads, width / heads});
}

}  // namespace millrace::testing
