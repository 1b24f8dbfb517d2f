#include <utility>

#include <millrace/datasets/sampler.hpp>

namespace millrace {

Sampler::Sampler(std::int64_t size, SamplerOptions options)
    : order_(size, options.seed, std::exchange(options.balanced_classes, {})),
      schedule_(size, std::move(options)) {}

std::optional<Sampler::Dealt> Sampler::next(RunControl& control) {
  const std::optional<RunSchedule::Slice> slice = schedule_.next(control);
  if (!slice) return std::nullopt;
  const auto& [share, first, set_size] = *slice;
  const Ticket& ticket = share.ticket;
  if (ticket.phase == Phase::train) return Dealt{share, order_.at(ticket.epoch, first, share.rows)};
  Dealt dealt{share, std::vector<std::int64_t>(share.rows)};
  for (std::int64_t place = first; std::int64_t& index : dealt.indices) {
    index = set_size == ticket.samples ? place : place * set_size / ticket.samples;
    ++place;
  }
  return dealt;
}

}  // namespace millrace
