#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/run_schedule.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {
namespace {

using Sizes = std::set<std::int64_t, std::greater<>>;

/// Where part `index` begins, if `count` things go into `parts` that differ by one `unit` at most.
/// The last unit may be short.
std::int64_t part_begin(std::int64_t count, std::int64_t parts, std::int64_t index,
                        std::int64_t unit) {
  const std::int64_t units = (count + unit - 1) / unit;
  return std::min(unit * ((units / parts * index) + std::min(index, units % parts)), count);
}

Sizes part_sizes(const Sizes& counts, std::int64_t parts, std::int64_t unit) {
  Sizes sizes;
  for (const std::int64_t count : counts) {
    const std::int64_t filled = std::min(parts, (count + unit - 1) / unit);
    // Sizes never rise, and only the last part can have a short unit.
    for (const std::int64_t index : {std::int64_t{0}, filled - 2, filled - 1}) {
      if (index < 0) continue;
      sizes.insert(part_begin(count, parts, index + 1, unit) -
                   part_begin(count, parts, index, unit));
    }
  }
  sizes.erase(0);
  return sizes;
}

Sizes batch_sizes(std::int64_t samples, std::int64_t batch_size) {
  return {std::min(samples, batch_size), samples % batch_size};
}

void check_at_least(const char* name, std::int64_t value, std::int64_t least) {
  if (value >= least) return;
  throw InputError(fmt::format("{} must be at least {}, not {}", name, least, value));
}

}  // namespace

std::int64_t ShareSizes::largest() const {
  std::int64_t rows = 0;
  for (const auto* sizes : {&train, &evaluate, &predict}) {
    if (!sizes->empty()) rows = std::max(rows, std::ranges::max(*sizes));
  }
  return rows;
}

RunSchedule::RunSchedule(std::int64_t size, SamplerOptions options)
    : size_(size), options_(std::move(options)), position_(options_.start) {
  check_at_least("the batch size", options_.batch_size, 1);
  check_at_least("the number of epochs", options_.epochs, 0);
  check_at_least("the number of replicas", options_.replicas, 1);
  check_at_least("the number of micro-batches", options_.accumulate, 1);
  check_at_least("the number of a sample's repeats", options_.repeats, 1);
  check_at_least("the evaluation batch size", options_.evaluation_batch_size, 0);
  check_at_least("the steps between checkpoints", options_.save_every_steps, 0);
  if (options_.epochs > 0) {
    check_at_least("the training set's size", size, 1);
    check_at_least("the number of samples left in the resumed epoch", size - position_.samples, 0);
  }
  for (const Evaluation& evaluation : options_.evaluations) {
    check_at_least("an evaluated set's size", evaluation.size, 1);
  }
  if (options_.evaluation_batch_size == 0) {
    options_.evaluation_batch_size = ((options_.batch_size - 1) / options_.accumulate) + 1;
  }
}

ShareSizes RunSchedule::share_sizes() const {
  Sizes train;
  if (options_.epochs > 0) {
    train = batch_sizes(size_, options_.batch_size);
    train.merge(batch_sizes(size_ - options_.start.samples, options_.batch_size));
  }
  Sizes evaluate;
  Sizes predict;
  for (const Evaluation& evaluation : options_.evaluations) {
    (evaluation.predicts ? predict : evaluate)
        .merge(batch_sizes(evaluation.samples(), options_.evaluation_batch_size));
  }
  const auto dealt = [&](const Sizes& batches, Phase phase) {
    const Sizes shares =
        part_sizes(batches, options_.replicas + options_.remote.count, unit(phase));
    return std::vector(shares.begin(), shares.end());
  };
  return {dealt(part_sizes(train, options_.accumulate, unit(Phase::train)), Phase::train),
          dealt(evaluate, Phase::evaluate), dealt(predict, Phase::predict), options_.remote.count,
          options_.keeps_pairs};
}

std::int64_t RunSchedule::unit(Phase phase) const {
  return options_.keeps_pairs && phase == Phase::train ? 2 : 1;
}

std::optional<RunSchedule::Slice> RunSchedule::next(RunControl& control) {
  while (planned_.empty() && !has_ended_) plan(control);
  if (planned_.empty()) return std::nullopt;
  if (next_replica_ == 0 && planned_.front().ticket.phase == Phase::evaluate &&
      options_.interrupts_evaluation && options_.epochs > 0 && control.should_stop()) {
    leave_evaluation();
  }

  const auto& [ticket, first, count, set_size, step_first] = planned_.front();
  const int parts = options_.replicas + options_.remote.count;
  const int part = options_.remote.before + next_replica_;
  const std::int64_t begin = part_begin(count, parts, part, unit(ticket.phase));
  const std::int64_t rows = part_begin(count, parts, part + 1, unit(ticket.phase)) - begin;
  const Random random = random_for(options_.seed, RandomUse::sample).fork(ticket.epoch);
  Slice slice{{ticket, next_replica_, rows, shares_++, random.key()},
              first + begin,
              set_size,
              first,
              count,
              step_first};
  if (++next_replica_ == options_.replicas) {
    next_replica_ = 0;
    planned_.pop_front();
  }
  return slice;
}

void RunSchedule::plan(RunControl& control) {
  if (!std::exchange(has_begun_, true)) {
    const bool owes_evaluation = options_.epochs > 0 && position_.samples == size_;
    if (owes_evaluation) position_ = {position_.steps, position_.epochs + 1, 0};
    const bool evaluates = owes_evaluation || options_.epochs == 0 ||
                           (options_.evaluates_first && position_.steps == 0);
    if (evaluates) plan_evaluations();
    plan_marker(evaluates && options_.epochs > 0, control);
    return;
  }
  plan_step();
  const bool ends_epoch = position_.samples == 0;
  if (ends_epoch) plan_evaluations();
  plan_marker(ends_epoch, control);
}

void RunSchedule::plan_step() {
  const std::int64_t epoch = position_.epochs + 1;
  const std::int64_t first = position_.samples;
  const std::int64_t count = std::min(options_.batch_size, size_ - first);
  position_ = first + count == size_ ? Position{position_.steps + 1, epoch, 0}
                                     : Position{position_.steps + 1, epoch - 1, first + count};
  Ticket micro = ticket(Phase::train);
  micro.samples = count;
  const std::int64_t together = unit(Phase::train);
  const auto parts = std::min<std::int64_t>(options_.accumulate, (count + together - 1) / together);
  for (std::int64_t part = 0; part < parts; ++part) {
    micro.opens = part == 0;
    micro.closes = part + 1 == parts;
    const std::int64_t begin = part_begin(count, parts, part, together);
    const std::int64_t end = part_begin(count, parts, part + 1, together);
    planned_.push_back({micro, first + begin, end - begin, 0, first});
  }
}

void RunSchedule::plan_evaluations() {
  for (const Evaluation& evaluation : options_.evaluations) {
    Ticket batch = ticket(evaluation.predicts ? Phase::predict : Phase::evaluate);
    batch.dataset = evaluation.dataset;
    batch.name = evaluation.name;
    batch.of_average = evaluation.of_average;
    batch.samples = evaluation.samples();
    for (std::int64_t first = 0, count = 0; first < batch.samples; first += count) {
      count = std::min(options_.evaluation_batch_size, batch.samples - first);
      batch.opens = first == 0;
      batch.closes = first + count == batch.samples;
      planned_.push_back({batch, first, count, evaluation.size});
    }
  }
}

// The run ends as it stood after the epoch's last step.
void RunSchedule::leave_evaluation() {
  if (position_.epochs > 0) position_ = {position_.steps, position_.epochs - 1, size_};
  Ticket marker = ticket(Phase::marker);
  marker.saves = true;
  marker.ending = Ending::interrupted;
  planned_.assign(1, {std::move(marker)});
  has_ended_ = true;
}

// Plans nothing if there is nothing to mark.
void RunSchedule::plan_marker(bool ends_epoch, RunControl& control) {
  Ticket marker = ticket(Phase::marker);
  marker.ends_epoch = ends_epoch;
  marker.ending = ending(control);
  has_ended_ = marker.ending != Ending::none;

  const std::int64_t every = options_.save_every_steps;
  const bool is_due = (ends_epoch && options_.saves_each_epoch) ||
                      (every > 0 && position_.steps % every == 0) || control.should_save();
  marker.saves = options_.epochs > 0 && (has_ended_ || (is_due && position_ != options_.start));
  control.note_step(marker.saves);
  const std::int64_t shown_every = options_.show_weights_every;
  marker.shows_weights =
      shown_every > 0 && position_ != options_.start && position_.steps % shown_every == 0;
  if (ends_epoch || marker.saves || marker.shows_weights || has_ended_) {
    planned_.push_back({std::move(marker)});
  }
}

Ending RunSchedule::ending(RunControl& control) const {
  if (position_.epochs >= options_.epochs) return Ending::finished;
  if (options_.max_steps && position_.steps >= *options_.max_steps) return Ending::stopped_early;
  return control.should_stop() ? Ending::interrupted : Ending::none;
}

std::int64_t RunSchedule::steps_for(std::int64_t samples) const {
  return samples == 0 ? 0 : ((samples - 1) / options_.batch_size) + 1;
}

Ticket RunSchedule::ticket(Phase phase) const {
  const std::int64_t epochs_after_this = options_.epochs - position_.epochs - 1;
  const std::int64_t steps_left =
      epochs_after_this < 0
          ? 0
          : steps_for(size_ - position_.samples) + (epochs_after_this * steps_for(size_));
  return {.phase = phase,
          .epoch = position_.epochs + (position_.samples > 0 ? 1 : 0),
          .position = position_,
          .total_steps = position_.steps + steps_left,
          .total_epochs = options_.epochs};
}

}  // namespace millrace
