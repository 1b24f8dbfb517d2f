#include <string>
#include <utility>
#include <vector>

#include <millrace/base/error.hpp>
#include <millrace/models/functions.hpp>
#include <millrace/models/views.hpp>

namespace millrace {
namespace {

Value mirrored(Tape& tape, const Value& images) {
  std::vector<Value> columns;
  for (std::int64_t x = images.tensor.shape[2] - 1; x >= 0; --x) {
    columns.push_back(slice(tape, images, 2, x, 1));
  }
  return concatenate(tape, columns, 2);
}

/// By one pixel towards the axis's end, or its start.
Value shifted(Tape& tape, const Value& images, int axis, bool to_end) {
  const std::int64_t rest = images.tensor.shape[axis] - 1;
  if (rest == 0) return images;
  const Value kept = slice(tape, images, axis, to_end ? 0 : 1, rest);
  const Value reflected = slice(tape, images, axis, to_end ? 1 : -2, 1);
  return concatenate(tape, {to_end ? reflected : kept, to_end ? kept : reflected}, axis);
}

}  // namespace

Model with_views(Model classifier, int views) {
  if (views == 1) return classifier;
  if (views != 2 && views != 6) {
    throw InputError("an image has 1, 2 or 6 views, not " + std::to_string(views));
  }
  classifier.forward = [plain = std::move(classifier.forward), views](
                           Tape& tape, const NamedValues& images) -> NamedValues {
    if (tape.is_training()) return plain(tape, images);
    Value total;
    const auto add_view = [&](const Value& view, float weight) {
      const Value term = scale(tape, cast(tape, plain(tape, view), DType::f32), weight);
      total = total.tensor ? add(tape, total, term) : term;
    };
    for (const bool mirrors : {false, true}) {
      const Value view = mirrors ? mirrored(tape, images) : Value{images.tensor};
      add_view(view, views == 2 ? 0.5F : 0.25F);
      if (views == 2) continue;
      for (const bool down : {false, true}) {
        add_view(shifted(tape, shifted(tape, view, 1, down), 2, down != mirrors), 0.125F);
      }
    }
    return cast(tape, total, tape.real());
  };
  return classifier;
}

}  // namespace millrace
