#include <algorithm>
#include <span>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/stages/detail/share_constraints.hpp>
#include <millrace/stages/sample.hpp>

namespace millrace {

SampleSource::SampleSource(Sampler sampler, std::int64_t chunk_size, RunAhead run_ahead)
    : sampler_(std::move(sampler)), chunk_size_(chunk_size), run_ahead_(std::move(run_ahead)) {
  if (chunk_size < 1) throw InputError("a chunk must hold at least one sample");
}

SizeConstraints SampleSource::constraints() const {
  return detail::share_constraints(sampler_.replicas(), sampler_.share_sizes());
}

std::optional<Samples<std::int64_t>> SampleSource::operator()() {
  if (is_between_shares()) {
    if (!control_) control_.emplace(sampler_.schedule().options());
    dealt_ = sampler_.next(*control_);
    next_row_ = 0;
    ++shares_;
    if (!dealt_) return std::nullopt;
  }
  std::int64_t count = std::min(chunk_size_, dealt_->share.rows - next_row_);
  if (!dealt_->random_keys.empty()) {
    const auto keys = std::span(dealt_->random_keys).subspan(next_row_, count);
    count = std::ranges::find_if(keys, [&](auto key) { return key != keys[0]; }) - keys.begin();
    dealt_->share.random_key = keys[0];
  }
  const auto first = dealt_->indices.begin() + next_row_;
  Samples<std::int64_t> chunk{
      {dealt_->share, next_row_}, {first, first + count}, {first, first + count}};
  next_row_ += count;
  return chunk;
}

}  // namespace millrace
