#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/stages/detail/checkpoint_saver.hpp>
#include <millrace/stages/detail/last_checkpoint.hpp>
#include <millrace/stages/detail/replica_group.hpp>
#include <millrace/stages/run_state.hpp>

namespace millrace::detail {
namespace {

ModelState state_on_device(ReplicaGroup::Member& member) {
  const auto copy = [&]() -> ModelState {
    const ParameterStore& store = member.replica.value().store();
    const Tensor host =
        member.device->allocate_pinned(store.persistent().shape, store.persistent().type);
    Stream& stream = member.device->compute_stream();
    stream.copy(store.persistent(), host);
    stream.synchronize();
    auto [state, arrange] = store.unpack(host);
    arrange();
    return std::move(state);
  };
  return member.thread.value().submit(copy).get();
}

}  // namespace

bool save_last_step(const Replicas& replicas, std::int64_t logged_step, const RunFolder& folder,
                    const CheckpointOptions& options) {
  const auto& notes = replicas.group().cut_short_notes;
  const Position position = RunState::from_notes(notes).position;
  if (notes.empty() || position.steps != logged_step) return false;
  try {
    ModelState state = state_on_device(replicas.group()[0]);
    state.notes = notes;
    state.notes.insert(options.notes.begin(), options.notes.end());
    options.bad_samples.to_notes(state.notes);
    sync_to_disk(folder.steps());
    sync_to_disk(folder.log());
    const Ticket last{.position = position, .saves = true, .ending = Ending::interrupted};
    CheckpointSaver(folder, options.keep, std::nullopt).save({last}, [&] { return state; });
    notice(fmt::format("Saved step {}, the last before the error. Pass --out {} to go on from it.",
                       logged_step, folder.path().string()));
    return true;
  } catch (const std::exception& error) {
    notice(fmt::format("Step {} is not saved: {}.", logged_step, error.what()));
    return false;
  }
}

}  // namespace millrace::detail
