#include <algorithm>

#include <fmt/format.h>

#include <millrace/pipeline/graph.hpp>

namespace millrace {
namespace {

std::string manner_of(const detail::StagePlan& stage) {
  const StageOptions& options = stage.options;
  if (stage.arguments.empty()) return "source";
  std::string manner = options.concurrency == 1 ? "serial" : "parallel";
  if (stage.is_async) manner = "async";
  if (options.concurrency > 1) manner += fmt::format(" x{}", options.concurrency);
  if (options.order == Order::any) manner += ", unordered";
  if (!options.after.empty()) manner += ", after " + options.after;
  return manner;
}

std::string dot_escaped(const std::string& text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

}  // namespace

std::string Graph::to_text() const {
  const auto& stages = plan().stages;
  std::vector<std::string> inputs(stages.size());
  for (const detail::EdgePlan& edge : detail::checked_edges(plan())) {
    std::string& list = inputs[edge.consumer];
    list += fmt::format("{}{} ({}{})", list.empty() ? "" : ", ", stages[edge.producer].name,
                        edge.capacity, edge.feedback != nullptr ? ", feedback" : "");
  }
  std::vector<std::array<std::string, 3>> rows{{"stage", "runs", "reads (capacity)"}};
  std::array<std::size_t, 2> widths{};
  for (std::size_t i = 0; i < stages.size(); ++i) {
    rows.push_back({stages[i].name, manner_of(stages[i]), inputs[i]});
  }
  for (const auto& row : rows) {
    widths = {std::max(widths[0], row[0].size()), std::max(widths[1], row[1].size())};
  }
  std::string text;
  for (const auto& row : rows) {
    text += fmt::format("{:{}}  {:{}}  {}", row[0], widths[0], row[1], widths[1], row[2]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string Graph::to_dot() const {
  const auto& stages = plan().stages;
  std::string text = "digraph millrace {\n  rankdir=LR;\n  node [shape=box];\n";
  for (std::size_t i = 0; i < stages.size(); ++i) {
    text += fmt::format("  s{} [label=\"{}\\n{}\"];\n", i, dot_escaped(stages[i].name),
                        dot_escaped(manner_of(stages[i])));
  }
  for (const detail::EdgePlan& edge : detail::checked_edges(plan())) {
    text +=
        fmt::format("  s{} -> s{} [label=\"{}\"{}];\n", edge.producer, edge.consumer, edge.capacity,
                    edge.feedback != nullptr ? ", style=dashed, constraint=false" : "");
  }
  return text + "}\n";
}

}  // namespace millrace
