#include <algorithm>
#include <span>

#include <millrace/devices/cuda/cudnn/rounding_probe.hpp>

namespace millrace::cuda::cudnn {

RoundingProbe::RoundingProbe(Gpu& gpu, const LaunchContext& context, const Problem& problem)
    : gpu_(gpu),
      context_(context),
      pass_(problem.pass),
      input_(gpu, {nullptr, problem.input(), problem.type}),
      weight_(gpu, {nullptr, problem.weight(), problem.type}),
      output_(gpu, {nullptr, problem.output(), problem.type}) {}

// Adds the product to the negative of its own rounding. What that rounding lost is left, unless the
// plan has rounded the product again.
bool RoundingProbe::rounds_once(const Library& library, const Plan& plan) {
  const auto probing = [](cudaError_t status) { cuda::check(status, "trying a plan of cuDNN"); };
  // In either type, no multiple of the square of 0x3535 fits the type.
  constexpr int odd_byte = 0x35;
  const TensorView sums = result();
  for (const TensorView& each : {input_.get(), weight_.get(), output_.get()}) {
    probing(cudaMemsetAsync(each.data, each.data == sums.data ? 0 : odd_byte, each.bytes(),
                            context_.stream));
  }
  const auto add = [&] {
    library.execute(plan, {{Role::input, input_.get().data},
                           {Role::weight, weight_.get().data},
                           {Role::output, output_.get().data}});
  };
  add();
  run(context_, ops::Convert{sums, sums, -1});
  add();

  const TensorView first = sums.rows(0, 1);
  if (sample_.get() == nullptr) sample_ = gpu_.allocate_pinned(first.bytes());
  probing(cudaMemcpyAsync(sample_.get(), first.data, first.bytes(), cudaMemcpyDefault,
                          context_.stream));
  probing(cudaStreamSynchronize(context_.stream));
  return std::ranges::any_of(
      std::span(static_cast<const std::uint16_t*>(sample_.get()), first.elements()),
      [](std::uint16_t bits) { return (bits & 0x7fffU) != 0; });
}

}  // namespace millrace::cuda::cudnn
