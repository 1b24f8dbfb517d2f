#pragma once

// Each optimizer is one fused op. All but Muon follow PyTorch's of that name, defaults included.

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <millrace/devices/stream.hpp>

namespace millrace {

/// What a run needs of any optimizer. The structs below convert to it.
struct Optimizer {
  std::string name;
  double lr = 0;
  double weight_decay = 0;
  /// The names of its f32 states, each with one element for each weight and zero at first.
  std::vector<std::string> slots;
  /// Updates one parameter, in its shape on the device. Its ops may be recorded once and replayed,
  /// so whatever changes from step to step must come from the target's `state` or from the slots.
  std::function<void(Stream&, const ops::UpdateTarget&, std::span<const TensorView> slots)> update;
  /// Their powers are kept in `ops::UpdateState`.
  double beta1 = 0;
  double beta2 = 0;
  /// Each weight's update reads only that weight's own values. `update` then gets flat runs of many
  /// parameters, each as soon as its gradients are reduced. Zeros lie between them, and must stay.
  bool is_elementwise = false;
  /// `update` fills the target's `rounded`. Otherwise it gets none, and the run does that after it.
  bool writes_rounded = false;
  /// It is only for matrices, and filters with a row for each output channel. `update` then gets
  /// flat runs of whole ones as soon as they are reduced, and their places in the target.
  bool takes_matrices = false;
};

struct Sgd {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;

  operator Optimizer() const;
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;

  operator Optimizer() const;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;

  operator Optimizer() const;
};

struct Rmsprop {
  double lr = 1e-2;
  double decay = 0.99;  // PyTorch's alpha
  double epsilon = 1e-8;
  double weight_decay = 0;

  operator Optimizer() const;
};

/// Momentum whose direction is orthogonalised; see `ops::MuonUpdate`. Other parameters than
/// matrices need a group's optimizer, or `Training::companion`.
struct Muon {
  double lr = 0.02;
  double momentum = 0.95;
  double weight_decay = 0;  // decoupled, as AdamW's
  bool nesterov = true;
  int iterations = 5;
  /// A tall matrix's update is multiplied by sqrt(rows / columns).
  bool scales_tall = true;
  /// Before each update, a matrix's Frobenius norm becomes sqrt(rows).
  bool normalizes_weights = false;

  operator Optimizer() const;
};

}  // namespace millrace
