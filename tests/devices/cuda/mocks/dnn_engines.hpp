#pragma once

#include "mocks/dnn_graph.hpp"

namespace millrace::mocks::dnn {

struct Engine {
  enum class Family : std::uint8_t { convolution, attention };
  enum class Workspace : std::uint8_t { none, usual, whole_device };
  /// What it asks of a graph.
  enum class Demand : std::uint8_t { nothing, aligned, f32, aligned_f32 };

  bool has(cudnnBackendNumericalNote_t note) const { return (notes >> note & 1U) != 0; }

  Family family;
  bool is_fallback = false;
  unsigned notes = 0;  // a bit for each numerical note
  Demand demand = Demand::nothing;
  Workspace workspace = Workspace::usual;
  bool plans = true;
  /// It takes only convolutions that are matmuls, and rounds early, which no note says.
  bool calls_cublas = false;
};

/// Gives a heuristics descriptor its results.
void list_engines(const Call& call, Descriptor& heuristics);

/// Counts one execution of `plan`, and says how it is to compute.
Arithmetic begin_execution(const Descriptor& plan);

}  // namespace millrace::mocks::dnn
