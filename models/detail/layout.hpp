#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <millrace/models/detail/parameter_groups.hpp>

namespace millrace::detail {

/// As its `ParameterKind` says.
Shape device_shape(const Parameters::Entry& entry);

/// Cuts rows of `columns` logits down to the vocabulary.
void drop_padding(std::vector<float>& logits, std::int64_t columns, std::int64_t vocabulary);

/// To clip, or to find an overflow. No weight can then change before all gradients are reduced.
bool needs_gradient_norm(const Training& training);

/// Where each parameter lies in the flat buffers of weights and gradients:
///
///     weights:    |        | statistics |              | group 0 | group 1 | ... | frozen |
///     gradients:  | totals | seen sums  | seen weights | group 0 | group 1 | ... |
///
/// A group is one range, so that one op updates it. The step's loss and counts (`totals`) and its
/// observations of the statistics are the first bucket, which leaves after forward. Only a lone
/// bucket of f32 gradients takes them along instead.
struct Layout {
  /// In elements: 256 bytes of a 16-bit type, as cuBLASLt likes.
  static constexpr std::int64_t alignment = 128;

  struct Range {
    std::int64_t offset = 0;
    std::int64_t elements = 0;

    TensorView in(const TensorView& flat) const { return flat.slice(offset, {elements}); }
    bool holds(std::int64_t index) const { return index >= offset && index < offset + elements; }
    /// It has no elements if they do not meet.
    Range within(const Range& other) const;
  };
  struct Place {
    std::int64_t offset = 0;
    Shape shape;  // on the device
    ParameterKind kind = ParameterKind::plain;
    bool frozen = false;

    bool learns() const { return !frozen && kind != ParameterKind::statistic; }
    TensorView in(const TensorView& flat) const { return flat.slice(offset, shape); }
  };
  struct Group : Range, TrainedGroup {};
  struct Bucket : Range {
    std::vector<int> parameters;
  };

  /// Whole parameters of one group.
  struct Piece : Range {
    std::size_t group = 0;
    std::vector<ops::MatrixPlace> matrices;  // from the piece's start, if its optimizer takes them
  };
  /// A part of the optimizer's step, which may run once the first `buckets` are reduced.
  struct Update : Range {
    std::size_t buckets = 0;
    std::vector<Piece> pieces;
  };

  /// A replica without peers exchanges nothing, so it has one bucket and one update. `training`
  /// must outlive the layout.
  explicit Layout(const Training& training, bool has_peers = true);

  Range observations() const { return {statistics.offset, 2 * statistics.elements}; }
  /// All that a step adds up from zero: the totals and the observations.
  Range metrics() const { return {0, alignment + observations().elements}; }
  /// The gradients without them.
  Range trained() const { return {metrics().elements, trained_end - metrics().elements}; }

  Range statistics{alignment, 0};
  std::vector<Place> places;  // by parameter
  std::vector<Group> groups;
  std::vector<Bucket> buckets;   // in the order in which backward should finish them
  std::vector<Update> updates;   // they tile `trained`
  DType exchanged = DType::f32;  // of the gradients
  std::int64_t trained_end = 0;
  std::int64_t end = 0;
};

}  // namespace millrace::detail
