#include "mocks/dnn_graph.hpp"

#include <algorithm>
#include <span>

namespace millrace::mocks::dnn {
namespace {

bool contains(const std::vector<Tensor>& tensors, std::int64_t id) {
  return std::ranges::count(tensors, id, &Tensor::id) > 0;
}

bool feeds(const Node& from, const Node& to) {
  return &from != &to && std::ranges::any_of(from.outputs, [&](const Tensor& output) {
    return contains(to.inputs, output.id);
  });
}

std::optional<Node> make_node(const Call& call, const Descriptor& descriptor) {
  switch (descriptor.kind) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return convolution_node(call, descriptor);
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return pointwise_node(call, descriptor);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return matmul_node(call, descriptor);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return reduction_node(call, descriptor);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return reshape_node(call, descriptor);
    case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR:
      return random_node(call, descriptor);
    default:
      return std::nullopt;
  }
}

/// cuDNN connects operations by their tensors' ids alone, and checks none of this.
void append(const Call& call, Graph& graph, Node node) {
  const auto add = [&](const Tensor& tensor) {
    if (graph.tensors.emplace(tensor.id, tensor).first->second != tensor) {
      call.breach("two different tensors have the id " + std::to_string(tensor.id));
    }
  };
  for (const Tensor& output : node.outputs) {
    if (graph.tensors.contains(output.id)) call.breach("two outputs have one id");
    add(output);
  }
  for (const Tensor& input : node.inputs) {
    if (input.is_virtual && !graph.writes(input.id)) call.breach("nothing writes a virtual input");
    add(input);
  }
  graph.nodes.push_back(std::move(node));
}

}  // namespace

std::optional<Node> node_from(const Call& call, const Descriptor& descriptor) {
  auto node = make_node(call, descriptor);
  if (!node) return node;
  for (const Tensor& output : node->outputs) {
    if (output.overlaps_itself()) call.breach("an output's strides make its elements overlap");
    if (output.by_value) call.breach("an output is passed by value");
  }
  std::set<std::int64_t> ids;
  std::size_t tensors = 0;
  for (const auto& [name, attribute] : descriptor.attributes) {
    for (const auto& child : attribute.descriptors) {
      if (child->kind != CUDNN_BACKEND_TENSOR_DESCRIPTOR) continue;
      ids.insert(child->value<std::int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID));
      ++tensors;
    }
  }
  if (ids.size() < tensors) call.breach("two tensors of an operation have one id");
  return node;
}

Graph Graph::from(const Call& call, const Descriptor& descriptor) {
  std::vector<Node> waiting;
  for (const auto& operation :
       descriptor.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).descriptors) {
    const auto node = node_from(call, *operation);
    if (!node) call.breach("a graph holds a descriptor that is not an operation");
    waiting.push_back(*node);
  }
  Graph graph;
  while (!waiting.empty()) {
    const auto ready = std::ranges::find_if(waiting, [&](const Node& node) {
      return std::ranges::none_of(waiting, [&](const Node& other) { return feeds(other, node); });
    });
    if (ready == waiting.end()) call.breach("the graph has a cycle");
    append(call, graph, *ready);
    waiting.erase(ready);
  }
  for (const auto& [id, tensor] : graph.tensors) {
    const auto reads = [wanted = id](const Node& node) { return contains(node.inputs, wanted); };
    if (tensor.is_virtual && std::ranges::none_of(graph.nodes, reads)) {
      call.breach("nothing reads a virtual output");
    }
  }
  return graph;
}

bool Graph::writes(std::int64_t id) const {
  return std::ranges::any_of(nodes, [&](const Node& node) { return contains(node.outputs, id); });
}

bool Graph::adds_to(std::int64_t id) const {
  return std::ranges::any_of(nodes, [&](const Node& node) {
    return contains(node.inputs, id) && contains(node.outputs, id);
  });
}

void Graph::run(const std::map<std::int64_t, std::byte*>& data,
                const Arithmetic& arithmetic) const {
  std::map<std::int64_t, Values> known;
  for (const Node& node : nodes) {
    Inputs inputs;
    for (const Tensor& input : node.inputs) {
      if (!known.contains(input.id)) known[input.id] = input.read(data.at(input.id));
      inputs.push_back(&known[input.id]);
    }
    std::vector<Values> results = node.compute(inputs, arithmetic);
    for (std::size_t i = 0; const Tensor& output : node.outputs) {
      Values& values = results[i++];
      if (output.is_virtual) {
        round_to(output.type, values);
        known[output.id] = std::move(values);
      } else {
        output.write(values, data.at(output.id));
        known.erase(output.id);
      }
    }
    const std::span later(&node + 1, nodes.data() + nodes.size());
    std::erase_if(known, [&](const auto& entry) {
      return std::ranges::none_of(
          later, [&](const Node& reader) { return contains(reader.inputs, entry.first); });
    });
  }
}

}  // namespace millrace::mocks::dnn
