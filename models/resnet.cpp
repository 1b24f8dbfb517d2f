#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include <millrace/base/error.hpp>
#include <millrace/models/batch_norm.hpp>
#include <millrace/models/resnet.hpp>

namespace millrace {
namespace {

/// A convolution and its batch norm.
struct Unit {
  struct Options {
    std::int64_t out;
    int size;
    int stride = 1;
    Activation activation = Activation::relu;
  };

  Unit(Parameters& parameters, const std::string& convolution_name, const std::string& norm_name,
       std::int64_t in, const Options& unit)
      : convolution(
            parameters, convolution_name, in, unit.out,
            {.window = {unit.size, unit.stride, unit.size / 2},
             .bias = false,
             // He's initialisation, by the fan-out.
             .initializer = normal_with(std::sqrt(2 / static_cast<double>(unit.out)) / unit.size)}),
        norm(parameters, norm_name, unit.out, {unit.activation}) {}

  /// Replaces `x`, which lets each tensor go as soon as the next is made.
  void apply(Tape& tape, Value& x, const Value& residual = {}) const {
    x = convolution(tape, x);
    x = norm(tape, x, residual);
  }

  Convolution convolution;
  BatchNorm norm;
};

/// A basic block or a bottleneck, with the stride on its 3x3 convolution.
struct Block {
  Block(Parameters& parameters, const std::string& name, std::int64_t in, std::int64_t width,
        int stride, bool is_bottleneck)
      : out(in) {
    using Plan = std::vector<Unit::Options>;
    for (const Unit::Options& unit : is_bottleneck
                                         ? Plan{{width, 1}, {width, 3, stride}, {4 * width, 1}}
                                         : Plan{{width, 3, stride}, {width, 3}}) {
      const std::string number = std::to_string(units.size() + 1);
      units.emplace_back(parameters, name + ".conv" + number, name + ".bn" + number, out, unit);
      out = unit.out;
    }
    if (stride == 1 && in == out) return;
    downsample.emplace(parameters, name + ".downsample.0", name + ".downsample.1", in,
                       Unit::Options{out, 1, stride, Activation::none});
  }

  void apply(Tape& tape, Value& x) const {
    Value shortcut = x;
    if (downsample) downsample->apply(tape, shortcut);
    for (const Unit& unit : units) unit.apply(tape, x, &unit == &units.back() ? shortcut : Value{});
  }

  std::vector<Unit> units;
  std::optional<Unit> downsample;
  std::int64_t out;
};

}  // namespace

std::array<int, 4> resnet_stages(int depth) {
  if (depth == 18) return {2, 2, 2, 2};
  if (depth == 34 || depth == 50) return {3, 4, 6, 3};
  if (depth == 101) return {3, 4, 23, 3};
  if (depth == 152) return {3, 8, 36, 3};
  throw InputError("a ResNet's depth is 18, 34, 50, 101 or 152, not " + std::to_string(depth));
}

Model resnet(const ResNetOptions& options) {
  if (options.classes < 1 || options.width < 1) {
    throw InputError("a ResNet needs at least one class, and a width of at least 1");
  }
  Model model;
  Parameters& parameters = model.parameters;
  std::int64_t channels = options.width;
  const Unit stem(parameters, "conv1", "bn1", 3,
                  options.small_stem ? Unit::Options{channels, 3} : Unit::Options{channels, 7, 2});
  std::vector<Block> blocks;
  for (unsigned stage = 0; stage < 4; ++stage) {
    for (int i = 0; i < resnet_stages(options.depth)[stage]; ++i) {
      const std::string name = "layer" + std::to_string(stage + 1) + "." + std::to_string(i);
      const int stride = stage > 0 && i == 0 ? 2 : 1;
      blocks.emplace_back(parameters, name, channels, options.width * (1U << stage), stride,
                          options.depth >= 50);
      channels = blocks.back().out;
    }
  }
  const Linear head(parameters, "fc", channels, options.classes);

  model.forward = [options, stem, blocks, head](Tape& tape, const Value& input) {
    Value x = normalize_images(tape, input, options.input);
    stem.apply(tape, x);
    if (options.stem_pool) x = max_pool(tape, x, {.size = 3, .stride = 2, .padding = 1});
    for (const Block& block : blocks) block.apply(tape, x);
    return head(tape, dropout(tape, global_average_pool(tape, x), options.dropout));
  };
  return model;
}

}  // namespace millrace
