#include <array>
#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/detail/decoder.hpp>
#include <millrace/models/detail/size_check.hpp>
#include <millrace/models/gpt2.hpp>

namespace millrace {
namespace {

class Gpt2Network final : public detail::Decoder {
 public:
  Gpt2Network(Parameters& parameters, const Gpt2Options& options)
      : options_(options),
        embedding_(parameters, "transformer.wte", "transformer.wpe",
                   {options.vocabulary, options.width, options.context, deviation}),
        blocks_(declare_blocks(parameters)),
        final_norm_(parameters, "transformer.ln_f", options.width) {}

  Value features(Tape& tape, const Value& ids, const detail::KeyValueCache& cache) const override {
    Value trunk = dropout(tape, embedding_(tape, ids, cache.position), options_.dropout);
    const Branch last = run_blocks(tape, options_.layers, options_.recompute, trunk, cache);
    return final_norm_.after_adding(tape, trunk, last);
  }

  Value logits(Tape& tape, const Value& features) const override {
    return embedding_.logits(tape, features);
  }

 private:
  static constexpr double deviation = 0.02;

  struct Block {
    LayerNorm attention_norm;
    Projection attention_in, attention_out;
    LayerNorm mlp_norm;
    Projection mlp_in, mlp_out;
  };

  std::vector<Block> declare_blocks(Parameters& parameters) const {
    const std::int64_t width = options_.width;
    // The trunk adds up two branches for each layer.
    const double branch_deviation = deviation / std::sqrt(2.0 * options_.layers);
    std::vector<Block> blocks;
    for (int layer = 0; layer < options_.layers; ++layer) {
      const std::string name = "transformer.h." + std::to_string(layer);
      blocks.push_back({{parameters, name + ".ln_1", width},
                        {parameters, name + ".attn.c_attn", width, 3 * width, deviation},
                        {parameters, name + ".attn.c_proj", width, width, branch_deviation},
                        {parameters, name + ".ln_2", width},
                        {parameters, name + ".mlp.c_fc", width, 4 * width, deviation},
                        {parameters, name + ".mlp.c_proj", 4 * width, width, branch_deviation}});
    }
    return blocks;
  }

  Branch run_block(Tape& tape, int layer, Value& trunk, Branch branch,
                   const detail::KeyValueCache& cache) const override {
    const Block& block = blocks_[layer];
    Value x = block.attention_norm.after_adding(tape, trunk, std::exchange(branch, {}));
    x = block.attention_in(tape, x);
    x = cache.layers.empty() ? causal_attention(tape, x, options_.heads, options_.dropout)
                             : cached_attention(tape, x, cache.layers[layer], cache.position);
    x = block.mlp_norm.after_adding(tape, trunk,
                                    block.attention_out.branch(tape, x, options_.dropout));
    return block.mlp_in.through_gelu(tape, x, block.mlp_out, options_.dropout);
  }

  Gpt2Options options_;
  Embedding embedding_;
  std::vector<Block> blocks_;
  LayerNorm final_norm_;
};

}  // namespace

void Gpt2Options::check() const {
  const detail::SizeCheck check_range{"GPT-2"};
  check_range("number of layers", layers, 1024);
  check_range("width", width, 65'536);
  check_range("number of heads", heads, width);
  check_range("context", context, 1'048'576);
  check_range("vocabulary", vocabulary, 16'777'216);
  if (width % heads != 0) {
    throw InputError(
        fmt::format("a width of {} cannot be split among {} heads; choose a multiple of {}", width,
                    heads, heads));
  }
  if (std::isnan(dropout) || dropout < 0 || dropout >= 1) {
    throw InputError(fmt::format("the dropout must be at least 0 and below 1, not {}", dropout));
  }
}

Gpt2Options gpt2_size(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, Gpt2Options>, 6> sizes{
      {{"nano", {4, 4, 128, 128}},
       {"mini", {6, 6, 384, 256}},
       {"small", {12, 12, 768}},
       {"medium", {24, 16, 1024}},
       {"large", {36, 20, 1280}},
       {"xl", {48, 25, 1600}}}};
  for (const auto& [known, options] : sizes) {
    if (known == name) return options;
  }
  throw InputError(fmt::format(
      "there is no GPT-2 called '{}'; choose nano, mini, small, medium, large or xl", name));
}

detail::DecoderPlan detail::plan_of(const Gpt2Options& options) {
  options.check();
  return {options.vocabulary,
          options.context,
          options.layers,
          options.heads,
          options.width / options.heads,
          [options](Parameters& parameters) {
            return std::make_shared<Gpt2Network>(parameters, options);
          }};
}

Model gpt2(const Gpt2Options& options) {
  return detail::plan_of(options).model();
}

}  // namespace millrace
