#include "mocks/dnn_attention.hpp"

#include <algorithm>
#include <set>

namespace millrace::mocks::dnn {
namespace {

using Formula = std::string;
using Formulas = std::multiset<Formula>;
using Pass = Attention::Pass;

Formula of(const std::string& name, const std::vector<Formula>& arguments) {
  Formula formula = name + "(";
  for (const Formula& argument : arguments) formula += argument + " ";
  return formula + ")";
}

/// How each tensor that the graph writes to memory comes from tensors and by-value scalars.
Formulas written_by(const Graph& graph) {
  std::map<std::int64_t, Formula> known;
  Formulas written;
  for (const Node& node : graph.nodes) {
    std::vector<Formula> arguments;
    arguments.reserve(node.inputs.size());
    for (const Tensor& input : node.inputs) {
      arguments.push_back(
          known.emplace(input.id, input.by_value ? "scalar" : "tensor").first->second);
    }
    if (node.name == "index" || node.name == "random") arguments.clear();
    const Tensor& output = node.outputs.front();
    known[output.id] = of(output.type == CUDNN_DATA_BOOLEAN ? "compare" : node.name, arguments);
    if (!output.is_virtual) written.insert(known[output.id]);
  }
  return written;
}

struct Form {
  static Formula scaled(const Formula& x) { return of("multiply", {x, "scalar"}); }

  Formula masked(const Formula& x) const {
    const Formula index = of("index", {});
    return masks ? of("select", {x, "scalar", of("compare", {index, index})}) : x;
  }
  Formula thinned(const Formula& x) const {
    return drops ? of("multiply", {x, of("random", {})}) : x;
  }
  Formula restored(const Formula& x) const { return drops ? scaled(x) : x; }
  Formula pooled(const Formula& x) const { return groups ? of("group sum", {x}) : x; }

  std::optional<Pass> pass_of(const Formulas& written) const {
    const Formula product = of("matmul", {"tensor", "tensor"});

    const Formula scores = masked(scaled(product));
    const Formula maximum = of("maximum", {scores});
    const Formula powers = of("exp", {of("subtract", {scores, maximum})});
    const Formula sum = of("sum", {powers});
    const Formula output = of("matmul", {restored(thinned(of("divide", {powers, sum}))), "tensor"});
    const Formula log_sums = of("add", {maximum, of("log", {sum})});
    if (written == Formulas{output} || written == Formulas{output, log_sums}) return Pass::forward;

    const Formula dots = scaled(of("sum", {of("multiply", {"tensor", "tensor"})}));
    const Formula chances = of("exp", {masked(of("subtract", {scaled(product), "tensor"}))});
    const Formula slopes =
        scaled(restored(of("multiply", {of("subtract", {thinned(product), dots}), chances})));
    const Formula queries = of("matmul", {slopes, of("view", {"tensor"})});
    Formulas backward{dots, queries, pooled(of("matmul", {of("view", {slopes}), "tensor"})),
                      pooled(of("matmul", {of("view", {restored(thinned(chances))}), "tensor"}))};
    if (written == backward) return Pass::repeatable_backward;
    backward.insert(of("identity", {queries}));
    return written == backward ? std::optional(Pass::gathering_backward) : std::nullopt;
  }

  bool masks, drops, groups;
};

/// Whether the features lie side by side along `axis`, and each run of them starts on 16 bytes.
bool has_heads(const Tensor& tensor, std::size_t axis, const Attention& attention) {
  const std::int64_t head_size = tensor.sizes[axis];
  for (std::size_t other = 0; other < 4; ++other) {
    if (other != axis && tensor.strides[other] * tensor.bits() % 128 != 0) return false;
  }
  return tensor.strides[axis] == 1 && head_size % 8 == 0 &&
         (attention.pass == Pass::forward || head_size <= 256);
}

bool is_read(const Graph& graph, const Tensor& tensor) {
  return std::ranges::any_of(
      graph.nodes, [&](const Node& node) { return std::ranges::count(node.inputs, tensor) > 0; });
}

bool takes_product(const Graph& graph, const Node& node, const Attention& attention) {
  const Tensor& a = node.inputs[0];
  const Tensor& b = node.inputs[1];
  const Tensor& c = node.outputs[0];
  const auto takes = [&](const Tensor& tensor, std::size_t axis) {
    return tensor.type == attention.type && has_heads(tensor, axis, attention);
  };
  if (c.is_virtual && !a.is_virtual)
    return takes(a, 3) && takes(b, 2) && c.type == CUDNN_DATA_FLOAT;
  if (!b.is_virtual && (a.type != attention.type || !takes(b, 3))) return false;
  if (!is_read(graph, c)) return takes(c, 3);
  // Packed: the queries' gradient in f32, or each head's terms for grouped keys in the real type.
  const Integers& sizes = c.sizes;
  return c.type == (c.is_virtual ? attention.type : CUDNN_DATA_FLOAT) &&
         c.strides == Integers{sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1};
}

bool takes_node(const Graph& graph, const Node& node, const Attention& attention) {
  const Tensor& output = node.outputs[0];
  if (output.sizes.size() != 4) return false;
  if (node.name == "matmul") return takes_product(graph, node, attention);
  if (node.name == "identity" || node.name == "group sum") {
    return output.type == attention.type && has_heads(output, 3, attention);
  }
  // Scalars, and the statistics of rows.
  const auto is_wide = [](const Tensor& tensor) {
    const bool is_small = tensor.by_value || (!tensor.is_virtual && tensor.sizes.back() == 1);
    return !is_small || tensor.type == CUDNN_DATA_FLOAT;
  };
  return node.name == "random" || (is_wide(output) && std::ranges::all_of(node.inputs, is_wide));
}

}  // namespace

std::optional<Attention> Attention::from(const Graph& graph) {
  const auto first = std::ranges::find_if(graph.nodes, [](const Node& node) {
    return node.name == "matmul" && node.outputs[0].is_virtual && !node.inputs[0].is_virtual;
  });
  if (first == graph.nodes.end()) return std::nullopt;
  const Formulas written = written_by(graph);
  const bool groups = first->inputs[0].sizes[1] != first->inputs[1].sizes[1];
  for (const auto& [masks, drops] :
       {std::pair(true, false), {true, true}, {false, false}, {false, true}}) {
    const auto pass = Form{masks, drops, groups}.pass_of(written);
    if (!pass) continue;
    Attention attention{*pass, first->inputs[0].type, first->outputs[0].sizes};
    const bool is_single = attention.scores[2] == 1 && attention.scores[3] == 1;
    if (*pass != Pass::forward && (attention.type == CUDNN_DATA_FLOAT || is_single)) break;
    const auto takes = [&](const Node& node) { return takes_node(graph, node, attention); };
    if (std::ranges::all_of(graph.nodes, takes)) return attention;
  }
  return std::nullopt;
}

}  // namespace millrace::mocks::dnn
