#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/devices/cpu/collective.hpp>
#include <millrace/devices/cpu/ordered_sum.hpp>
#include <millrace/devices/mpi/link.hpp>

namespace millrace::cpu {
namespace {

constexpr std::int64_t slice_elements = 32'768;

void check_match(std::span<const TensorView> replicas) {
  for (std::size_t replica = 1; replica < replicas.size(); ++replica) {
    if (replicas[replica].type != replicas[0].type ||
        replicas[replica].elements() != replicas[0].elements()) {
      throw Error("all_reduce: cpu:0 gave " + to_string(replicas[0]) +
                  ", but cpu:" + std::to_string(replica) + " gave " + to_string(replicas[replica]) +
                  "; all devices must make the same calls in the same order");
    }
  }
}

}  // namespace

class Collective::AllReduce final : public Task {
 public:
  AllReduce(Collective& collective, int replica, const TensorView& values)
      : collective_(&collective), replica_(replica), values_(values) {}

  bool advance() override {
    if (!round_) round_ = collective_->arrive(replica_, values_);
    return collective_->work_on(*round_);
  }

 private:
  Collective* collective_;
  int replica_;
  TensorView values_;
  std::optional<std::int64_t> round_;
};

Collective::Collective(std::vector<std::shared_ptr<Executor>> replicas,
                       std::shared_ptr<Ranks> ranks)
    : replicas_(std::move(replicas)), ranks_(std::move(ranks)), values_(replicas_.size()) {
  if (ranks_ && ranks_->link() == nullptr) {
    throw Error("CPU replicas can sum only over the ranks that launched_ranks() gives");
  }
}

void Collective::all_reduce(int replica, const TensorView& values) {
  replicas_[replica]->enqueue(StreamKind::communication, AllReduce(*this, replica, values));
}

void Collective::end(const std::exception_ptr& error) {
  std::unique_lock lock(mutex_);
  if (!error_) error_ = error;
  quiet_.wait(lock, [&] { return summed_ == taken_; });
  lock.unlock();
  wake_all();
}

/// Returns the round that `replica` has joined.
std::int64_t Collective::arrive(int replica, const TensorView& values) {
  std::unique_lock lock(mutex_);
  if (error_) std::rethrow_exception(error_);
  const std::int64_t round = round_;
  values_[replica] = values;
  if (++arrived_ == replicas_.size()) {
    check_match(values_);
    if (ranks_) stage(values);
    open_slices(values_, ranks_ ? std::vector{staged_} : values_);
    const bool worth_sharing = slices_ > 1;
    lock.unlock();
    if (worth_sharing) wake_all();
  }
  return round;
}

/// Returns whether `round` is complete.
bool Collective::work_on(std::int64_t round) {
  std::unique_lock lock(mutex_);
  while (round_ == round) {
    if (error_) std::rethrow_exception(error_);
    if (taken_ == slices_) return false;
    const std::int64_t first = taken_++ * slice_elements;
    lock.unlock();
    ordered_sum(terms_, results_, first, std::min(terms_[0].elements(), first + slice_elements));
    lock.lock();
    ++summed_;
    if (error_) quiet_.notify_all();
    if (summed_ < slices_) continue;
    slices_ = taken_ = summed_ = 0;
    if (staged_) {
      sum_over_ranks();
      return false;
    }
    ++round_;
    arrived_ = 0;
    lock.unlock();
    wake_all();
    break;
  }
  return true;
}

void Collective::open_slices(std::vector<TensorView> terms, std::vector<TensorView> results) {
  terms_ = std::move(terms);
  results_ = std::move(results);
  slices_ = (terms_[0].elements() + slice_elements - 1) / slice_elements;
}

void Collective::stage(const TensorView& like) {
  if (!buffer_ || buffer_->size() < like.bytes()) {
    buffer_ = std::make_shared<std::vector<std::byte>>(like.bytes());
  }
  staged_ = {buffer_->data(), {like.elements()}, like.type};
}

void Collective::sum_over_ranks() {
  const auto hand_out = [self = shared_from_this()](const std::exception_ptr& error) {
    if (error) return self->end(error);
    {
      const std::scoped_lock lock(self->mutex_);
      self->open_slices({std::exchange(self->staged_, {})}, self->values_);
    }
    self->wake_all();
  };
  ranks_->link()->start_sum({staged_, buffer_}, hand_out);
}

void Collective::wake_all() const {
  for (const auto& executor : replicas_) executor->wake();
}

}  // namespace millrace::cpu
