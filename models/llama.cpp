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
#include <millrace/models/llama.hpp>

namespace millrace {
namespace {

// Shapes are of one token, after [samples, length]. H is the heads, K the key heads, D their size.
class LlamaNetwork final : public detail::Decoder {
 public:
  LlamaNetwork(Parameters& parameters, const LlamaOptions& options)
      : options_(options),
        embedding_(declare_table(parameters, "model.embed_tokens",
                                 options.zero_start && !options.tied ? 0.3 : deviation)),
        blocks_(declare_blocks(parameters)),
        final_norm_(parameters, "model.norm", options.width, options.epsilon),
        head_(options.tied
                  ? embedding_
                  : declare_table(parameters, "lm_head", options.zero_start ? 0 : deviation)) {}

  Value features(Tape& tape, const Value& ids, const detail::KeyValueCache& cache) const override {
    Value trunk = embedding_(tape, ids);  // [width]
    const Branch last = run_blocks(tape, options_.layers, options_.recompute, trunk, cache);
    return final_norm_.after_adding(tape, trunk, last);  // [width]
  }

  Value logits(Tape& tape, const Value& features) const override {
    return head_.logits(tape, features);  // [vocabulary], and its padding
  }

 private:
  static constexpr double deviation = 0.02;

  struct Block {
    RmsNorm attention_norm;
    Projection qkv, attention_out;
    RmsNorm mlp_norm;
    Projection gate_up, down;
  };

  Embedding declare_table(Parameters& parameters, const std::string& name, double spread) const {
    return {parameters, name, "", {options_.vocabulary, options_.width, 0, spread}};
  }

  std::vector<Block> declare_blocks(Parameters& parameters) const {
    const LlamaOptions& o = options_;
    const std::int64_t queries = o.heads * o.head_size, keys = o.key_heads * o.head_size;
    ProjectionOptions in{.deviation = deviation, .bias = false};
    // The trunk adds up two branches for each layer.
    ProjectionOptions out{.deviation = deviation / std::sqrt(2.0 * o.layers), .bias = false};
    if (o.zero_start) {
      in.deviation = 1 / std::sqrt(3 * o.width);  // as of PyTorch's linear layers
      out.deviation = 0;
    }
    std::vector<Block> blocks;
    for (int layer = 0; layer < o.layers; ++layer) {
      const std::string name = "model.layers." + std::to_string(layer);
      blocks.push_back({{parameters, name + ".input_layernorm", o.width, o.epsilon},
                        {parameters, name + ".self_attn.qkv_proj", o.width, queries + 2 * keys, in},
                        {parameters, name + ".self_attn.o_proj", queries, o.width, out},
                        {parameters, name + ".post_attention_layernorm", o.width, o.epsilon},
                        {parameters, name + ".mlp.gate_up_proj", o.width, 2 * o.mlp_width, in},
                        {parameters, name + ".mlp.down_proj", o.mlp_width, o.width, out}});
    }
    return blocks;
  }

  Branch run_block(Tape& tape, int layer, Value& trunk, Branch branch,
                   const detail::KeyValueCache& cache) const override {
    const LlamaOptions& o = options_;
    const Block& block = blocks_[layer];
    const RotaryOptions positions{o.heads, o.key_heads, o.rotary_base, o.rotary_scaling};
    const AttentionOptions heads{o.heads, o.key_heads, /*causal=*/true, o.dropout};

    Value x = block.attention_norm.after_adding(tape, trunk, std::exchange(branch, {}));  // [width]
    x = block.qkv(tape, x);                          // [(H + 2 K) D]
    x = rotary(tape, x, positions, cache.position);  // the same, with queries and keys turned
    x = cache.layers.empty()                         // [H D]
            ? attention(tape, x, heads)
            : cached_attention(tape, x, cache.layers[layer], cache.position);
    x = block.mlp_norm.after_adding(tape, trunk, block.attention_out.branch(tape, x));  // [width]
    return block.gate_up.through_gate(tape, x, block.down);  // [2 mlp], [mlp], then [width]
  }

  LlamaOptions options_;
  Embedding embedding_;
  std::vector<Block> blocks_;
  RmsNorm final_norm_;
  Embedding head_;
};

}  // namespace

LlamaOptions LlamaOptions::completed() const {
  const auto require = [](bool holds, const std::string& rule, auto value) {
    if (!holds) throw InputError(fmt::format("a Llama's {}, not {}", rule, value));
  };
  const detail::SizeCheck check_range{"Llama"};
  check_range("number of layers", layers, 1024);
  check_range("width", width, 65'536);
  check_range("number of heads", heads, 65'536);
  check_range("context", context, 16'777'216);
  check_range("vocabulary", vocabulary, 16'777'216);
  require(head_size != 0 || width % heads == 0,
          fmt::format("width must be a multiple of its {} heads", heads), width);
  LlamaOptions all = *this;
  if (key_heads == 0) all.key_heads = heads;
  if (mlp_width == 0) all.mlp_width = (8 * width + 95) / 96 * 32;
  if (head_size == 0) all.head_size = width / heads;
  check_range("MLP width", all.mlp_width, 1'048'576);
  check_range("head size", all.head_size, 2 * ops::Rotary::most_pairs);
  require(all.head_size % 2 == 0, "head size (width / heads) must be even", all.head_size);
  require(all.key_heads > 0 && heads % all.key_heads == 0,
          fmt::format("number of key heads must divide its {} heads", heads), all.key_heads);
  require(rotary_base > 0, "rotary base must be above 0", rotary_base);
  const auto [factor, low, high, original_context] = rotary_scaling;
  require(factor > 0, "rotary scaling factor must be above 0", factor);
  require(low > 0 && low < high, "low frequency factor must lie between 0 and the high one", low);
  require(epsilon > 0, "epsilon must be above 0", epsilon);
  require(dropout >= 0 && dropout < 1, "dropout must be at least 0 and below 1", dropout);
  return all;
}

LlamaOptions llama_size(std::string_view name) try {
  if (name == "8b") return {32, 32, 4096, 8192, 128'256, 8, 14'336, 0, false, 500'000};
  const Gpt2Options size = gpt2_size(name);
  return {size.layers, size.heads, size.width, size.context};
} catch (const InputError&) {
  throw InputError(fmt::format(
      "there is no Llama called '{}'; choose nano, mini, small, medium, large, xl or 8b", name));
}

detail::DecoderPlan detail::plan_of(const LlamaOptions& options) {
  const LlamaOptions o = options.completed();
  return {o.vocabulary, o.context, o.layers, o.key_heads, o.head_size, [o](Parameters& parameters) {
            return std::make_shared<LlamaNetwork>(parameters, o);
          }};
}

Model llama(const LlamaOptions& options) {
  return detail::plan_of(options).model();
}

}  // namespace millrace
