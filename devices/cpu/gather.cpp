#include <cstring>

#include <millrace/devices/cpu/kernels.hpp>

namespace millrace::cpu {
namespace {

void move_pixels(const ops::Pick& pick, const TensorView& images, const std::byte* from,
                 std::byte* to) {
  const std::int64_t height = images.shape[1];
  const std::int64_t width = images.shape[2];
  const std::size_t bytes = images.shape[3] * size_of(images.type);
  for (std::int64_t row = 0; row < height; ++row) {
    for (std::int64_t column = 0; column < width; ++column) {
      const std::int64_t source = pick.source_of(row, column, height, width);
      for (std::size_t k = 0; k < bytes; ++k) {
        *to++ = source < 0 ? std::byte{} : from[(source * bytes) + k];
      }
    }
  }
}

}  // namespace

void Kernels::run(const ops::Gather& op) {
  const std::size_t input_bytes = op.all_inputs.bytes() / op.all_inputs.shape[0];
  const std::size_t target_bytes = op.all_targets.bytes() / op.all_targets.shape[0];
  for (std::size_t row = 0; const ops::Pick& pick : op.picks.span<const ops::Pick>()) {
    const std::byte* from = op.all_inputs.as<std::byte>() + (pick.sample * input_bytes);
    std::byte* to = op.inputs.as<std::byte>() + (row * input_bytes);
    if (pick.is_plain()) {
      std::memcpy(to, from, input_bytes);
    } else {
      move_pixels(pick, op.all_inputs, from, to);
    }
    std::memcpy(op.targets.as<std::byte>() + (row * target_bytes),
                op.all_targets.as<std::byte>() + (pick.sample * target_bytes), target_bytes);
    op.keys.as<std::uint64_t>()[row++] = pick.key;
  }
}

}  // namespace millrace::cpu
