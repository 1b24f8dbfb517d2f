#include <mutex>
#include <utility>

#include <millrace/stages/snapshot.hpp>

namespace millrace {

struct Snapshot::Shared {
  ModelState state;
  std::function<void(ModelState&)> arrange;
  std::mutex mutex;
};

Snapshot::Snapshot(ModelState state, std::function<void(ModelState&)> arrange)
    : shared_(std::make_shared<Shared>(std::move(state), std::move(arrange))) {}

const ModelState& Snapshot::operator*() const {
  if (!shared_) {
    throw Error("this step has no snapshot; only one that saves or shows its weights does");
  }
  const std::scoped_lock lock(shared_->mutex);
  if (shared_->arrange) shared_->arrange(shared_->state);
  shared_->arrange = nullptr;
  return shared_->state;
}

}  // namespace millrace
