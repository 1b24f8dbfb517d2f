#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/stages/detail/checkpoint_saver.hpp>
#include <millrace/stages/detail/run_logs.hpp>

namespace millrace::detail {
namespace {

constexpr std::chrono::milliseconds first_pause(100);
constexpr std::chrono::seconds longest_pause(60);

void leave_the_pool(Weights& weights) {
  for (auto& [name, tensor] : weights) {
    Tensor copy = host_tensor(tensor.shape);
    std::ranges::copy(tensor.span<const float>(), copy.as<float>());
    tensor = std::move(copy);
  }
}

CheckpointSaver::LazyState copy_of(const CheckpointSaver::LazyState& pooled) {
  ModelState state = pooled();
  leave_the_pool(state.weights);
  leave_the_pool(state.average);
  if (state.optimizer) {
    for (auto& [slot, values] : state.optimizer->slots) leave_the_pool(values);
  }
  return [state = std::move(state)] { return state; };
}

}  // namespace

CheckpointSaver::CheckpointSaver(RunFolder folder, int keep, std::optional<SaveBudget> budget)
    : folder_(std::move(folder)), keep_(keep), budget_(budget) {
  std::filesystem::create_directories(folder_.checkpoint(0).parent_path());
  sync_to_disk(folder_.path());
}

bool CheckpointSaver::repeats_start(const Step& step) {
  const Ticket& ticket = step.ticket;
  std::error_code unseen;
  return !std::exchange(has_begun_, true) && ticket.ending == Ending::interrupted &&
         !ticket.ends_epoch && exists(folder_.checkpoint(ticket.position.steps), unseen);
}

bool CheckpointSaver::is_over_budget(const Ticket& ticket) {
  const Clock::time_point now = Clock::now();
  const Clock::duration until_next_chance = now - std::exchange(asked_at_, now);
  if (!budget_ || !ticket.ends_epoch || ticket.ending != Ending::none) return false;
  return save_time_ > budget_->time_share * (now - saved_at_) &&
         now - saved_at_ + until_next_chance < budget_->longest_gap;
}

void CheckpointSaver::save(const Step& step, LazyState state) {
  Save next{std::move(state), step.ticket.position.steps, step.is_best, step.ticket.saves};
  const bool was_failing = retry_at_.load() != Clock::time_point::max();
  if (owed_ && (next.is_best || !owed_->is_best)) owed_.reset();
  if (is_over_budget(step.ticket) && !was_failing) {
    if (!next.is_best) return;
    owed_ = {budget_->copies_best ? copy_of(next.state) : next.state, next.step, true};
    return;
  }
  const Clock::time_point start = Clock::now();
  try {
    // No checkpoint on the disk may know of a best that is not there.
    if (owed_) write(*owed_);
    owed_.reset();
    write(next);
  } catch (const WriteError& error) {
    if (step.ticket.ending != Ending::none) {
      owed_.reset();
      throw;
    }
    notice(fmt::format("Step {} is not saved: {}. Training goes on, and will try again.", next.step,
                       error.what()));
    const bool keeps_best = owed_ && owed_->is_best;
    if (!keeps_best) owed_ = std::move(next);
    if (!keeps_best || !was_failing) owed_->state = copy_of(owed_->state);
    pause_ = first_pause;
    retry_at_ = Clock::now() + pause_;
    return;
  }
  saved_at_ = start;
  save_time_ = Clock::now() - start;
  if (was_failing) notice(fmt::format("Saving works again, with step {}.", next.step));
  settle();
}

void CheckpointSaver::finish() {
  try {
    if (owed_ && owed_->is_best) write(*owed_);
  } catch (const WriteError& error) {
    notice(fmt::format("Step {}, the best, is not saved: {}.", owed_->step, error.what()));
  }
  settle();
}

void CheckpointSaver::retry() {
  if (!owed_) return;
  try {
    write(*owed_);
  } catch (const WriteError&) {
    pause_ = std::min<Clock::duration>(2 * pause_, longest_pause);
    retry_at_ = Clock::now() + pause_;
    return;
  }
  notice(fmt::format("Saving works again, with step {}.", owed_->step));
  settle();
}

void CheckpointSaver::settle() {
  owed_.reset();
  retry_at_ = Clock::time_point::max();
}

void CheckpointSaver::write(Save& save) const {
  RunLogs::check_are_written(folder_);
  const ModelState state = save.state();
  if (save.is_best) write_checkpoint(folder_.best(), state);
  save.is_best = false;
  if (!save.is_numbered) return;
  const std::filesystem::path file = folder_.checkpoint(save.step);
  // Someone may have made room by deleting the folder. If this fails, the write says why.
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  write_checkpoint(file, state);
  save.is_numbered = false;
  prune(save.step);
}

void CheckpointSaver::prune(std::int64_t step) const {
  if (keep_ == 0) return;
  auto older = folder_.checkpoints();
  older.erase(older.upper_bound(step), older.end());
  while (std::ssize(older) > keep_) {
    const std::filesystem::path file = older.extract(older.begin()).mapped();
    std::error_code error;
    std::filesystem::remove(file, error);
    if (error) notice(fmt::format("Cannot remove {}: {}.", file.string(), error.message()));
  }
}

}  // namespace millrace::detail
