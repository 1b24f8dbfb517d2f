// What a replica group asks of its targets, which a device's loss could only turn into NaN or into
// a wrong number.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/op_check.hpp>
#include <millrace/devices/cpu/loops.hpp>
#include <millrace/stages/detail/replica_group.hpp>

namespace millrace::detail {

void ReplicaGroup::check_label_names() const {
  if (task_ != Task::labels || class_names_ == 0 || class_names_ == columns_) return;
  throw InputError(fmt::format(
      "the data names {} labels, but the last axis of the model's output has {}; name one for each "
      "logit, and give a mask of one label the shape [samples, height, width, 1]",
      class_names_, columns_));
}

void ReplicaGroup::check_mixing() const {
  const auto inputs = shape_.all_inputs();
  const auto targets = shape_.all_targets();
  if (inputs.size() > 1 || (inputs[0].type != DType::u8 && !backend::is_real(inputs[0].type)) ||
      targets.size() > 1 || task_ != Task::classes || targets[0].type != DType::i32 ||
      rows_per_sample_ > 1 || training_.model.vocabulary > 0) {
    throw InputError("mixup and cutmix need samples of one u8 or real input and one i32 class");
  }
  if (const Shape& shape = inputs[0].shape;
      training_.mixing.cutmix > 0 && shape.rank() != 2 && shape.rank() != 3) {
    throw InputError("cutmix needs inputs of [height, width] or [height, width, channels], not " +
                     to_string(shape));
  }
  if (shape_.rows.keeps_pairs) return;
  throw InputError(
      "mixup and cutmix need SamplerOptions::keeps_pairs; an app sets both with `images.mixup` and "
      "`images.cutmix` in its recipe");
}

void ReplicaGroup::check_targets(const NamedTensors& targets) const {
  const bool has_ids = targets.type == DType::i32;
  if (!training_.loss.task || task_ == Task::values || size_of(targets.type) > sizeof(float))
    return;
  const std::int64_t classes =
      training_.model.vocabulary > 0 ? training_.model.vocabulary : columns_;
  std::array<float, 1024> block;
  for (std::int64_t first = 0; first < targets.elements(); first += std::ssize(block)) {
    const std::int64_t count = std::min(std::ssize(block), targets.elements() - first);
    cpu::loops::widen(targets, first, count, block.data());
    const float most = cpu::loops::extreme(block.data(), count, true);
    if (has_ids && most >= static_cast<float>(classes)) {
      throw InputError(fmt::format(
          "a target is the class {}, but the model scores only 0 to {}; number the classes from 0, "
          "and give -1 to what is to be ignored",
          most, classes - 1));
    }
    if (has_ids) continue;
    const float least = cpu::loops::extreme(block.data(), count, false);
    // A mixture of probabilities may round up.
    if (least >= 0 && most <= 1.0001F) continue;
    throw InputError(fmt::format("a {} target is {}, but must be from 0 to 1",
                                 task_ == Task::labels ? "label's" : "soft",
                                 least < 0 ? least : most));
  }
}

}  // namespace millrace::detail
