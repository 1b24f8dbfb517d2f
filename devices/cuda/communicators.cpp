#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <nccl.h>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/devices/backend/cuda_versions.hpp>
#include <millrace/devices/cuda/communicators.hpp>
#include <millrace/devices/cuda/gpu.hpp>

namespace millrace::cuda {
namespace {

constexpr Clock::duration set_up_limit = std::chrono::minutes(5);
constexpr Clock::duration abort_limit = std::chrono::minutes(1);
/// The collectives that a GPU may issue before its peers. A launch queue has about 1,000 places.
constexpr std::int64_t longest_lead = 32;

void check_nccl(ncclResult_t result, const char* what) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  throw Error(fmt::format(
      "{} failed in NCCL: {}; NCCL_DEBUG=WARN prints the cause{}", what, ncclGetErrorString(result),
      result == ncclSystemError ? ", which in a container is often too small a --shm-size" : ""));
}

int nccl_version_code() {
  int code = 0;
  check_nccl(ncclGetVersion(&code), "asking for the version");
  return code;
}

/// NCCL has no other way to take these settings. The user's own values stand.
void set_nccl_defaults(bool is_on_one_host) {
  // Its sockets would otherwise listen on the machine's network.
  if (is_on_one_host) setenv("NCCL_SOCKET_IFNAME", "=lo", 0);
  // Connecting allocates, so it must not wait for the first collective of each size.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
}

/// Rank 0 makes the id, and listens at the address that it holds.
ncclUniqueId shared_id(Ranks* ranks) {
  ncclUniqueId id{};
  if (ranks == nullptr || ranks->rank() == 0)
    check_nccl(ncclGetUniqueId(&id), "connecting the GPUs");
  if (ranks != nullptr) {
    ranks->broadcast({id.internal, sizeof id.internal}, 0).copy(id.internal, sizeof id.internal);
  }
  return id;
}

ncclDataType_t nccl_type(DType type) {
  if (type == DType::bf16) return ncclBfloat16;
  return type == DType::f64 ? ncclFloat64 : ncclFloat32;
}

Error closed_error(int ordinal) {
  return Error{"all_reduce: " + device_name(ordinal) + " was closed before it took part"};
}

std::string text_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    return thrown.what();
  }
}

}  // namespace

std::string nccl_version() {
  return backend::library_version_text(nccl_version_code());
}

Communicators::Communicators(std::span<const int> ordinals, std::shared_ptr<Ranks> processes)
    : processes_(std::move(processes)), timeout_(set_up_limit) {
  for (const int ordinal : ordinals) ranks_.emplace_back().ordinal = ordinal;
  if (processes_) {
    count_gpus_of_all_processes();
  } else {
    gpus_ = static_cast<int>(ordinals.size());
  }
}

void Communicators::count_gpus_of_all_processes() {
  std::string own;
  for (const Rank& rank : ranks_) own += uuid_of(rank.ordinal) + "\n";

  std::map<std::pair<std::string, std::string>, int> holders;  // by host and GPU
  for (int process = 0; const std::string& list : processes_->all_gather(own)) {
    if (process == processes_->rank()) gpus_before_ = gpus_;
    std::istringstream lines(list);
    for (std::string uuid; std::getline(lines, uuid); ++gpus_) {
      const auto [holder, is_new] = holders.try_emplace({processes_->host(process), uuid}, process);
      if (is_new) continue;
      throw InputError(fmt::format(
          "rank {} and {} both have {}, but NCCL needs a GPU for each; start no more ranks on a "
          "host than it has GPUs, and pass --devices cuda to share them out",
          holder->second, processes_->name(process), uuid));
    }
    ++process;
  }
}

Communicators::~Communicators() {
  try {
    if (connected_) {
      throw_if_aborted();
      // Closing in good order takes every process, and the others know nothing of this one's error.
      if (processes_ && std::uncaught_exceptions() > 0) throw closed_error(ranks_[0].ordinal);
      set_timeout(std::min(timeout_.load(), abort_limit));
      on_each_rank([&](std::size_t rank) {
        complete(ranks_[rank], "closing the connections", ncclCommFinalize);
      });
      on_each_rank([&](std::size_t rank) {
        const std::scoped_lock lock(ranks_[rank].mutex);
        ncclCommDestroy(std::exchange(ranks_[rank].communicator, nullptr));
      });
    }
  } catch (...) {
    abort(std::current_exception());
  }
  await_abort();
}

std::shared_ptr<Timeline> Communicators::make_timeline(std::size_t rank) {
  // Events keep a timeline beyond its device, and must not keep NCCL's resources with it.
  Timeline::Peers peers;
  peers.watch = [weak = weak_from_this(), rank](Clock::duration waited) {
    if (const auto self = weak.lock()) self->watch(self->ranks_[rank], waited);
  };
  peers.on_failure = [weak = weak_from_this()](const std::exception_ptr& error) {
    if (const auto self = weak.lock()) self->abort(error);
  };
  auto timeline = std::make_shared<Timeline>(ranks_[rank].ordinal, std::move(peers));
  ranks_[rank].timeline = timeline;
  return timeline;
}

void Communicators::connect() {
  if (nccl_version_code() < backend::oldest_nccl) {
    throw InputError(
        fmt::format("NCCL {} is too old for several GPUs; put the folder of {} or newer in "
                    "MILLRACE_CUDA_PATH",
                    nccl_version(), backend::library_version_text(backend::oldest_nccl)));
  }
  set_nccl_defaults(!processes_ || processes_->size_on_host() == processes_->size());
  const DeviceGuard guard(ranks_.front().ordinal);
  const ncclUniqueId id = shared_id(processes_.get());
  on_each_rank([&](std::size_t index) {
    Rank& rank = ranks_[index];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    complete(rank, "connecting the GPUs", [&](ncclComm_t) {
      return ncclCommInitRankConfig(&rank.communicator, gpus_, id,
                                    gpus_before_ + static_cast<int>(index), &config);
    });
  });
  connected_ = true;
}

void Communicators::all_reduce(std::size_t rank, const TensorView& values, cudaStream_t stream) {
  await_peers(rank, ++ranks_[rank].collectives - longest_lead);
  throw_if_aborted();
  if (const int gone = gone_; gone >= 0) throw closed_error(gone);
  complete(ranks_[rank], "all_reduce", [&](ncclComm_t communicator) {
    return ncclAllReduce(values.data, values.data, static_cast<std::size_t>(values.elements()),
                         nccl_type(values.type), ncclSum, communicator, stream);
  });
  {
    const std::scoped_lock lock(mutex_);
    ++ranks_[rank].issued;
  }
  in_step_.notify_all();
}

// A peer that never comes makes the open collective time out, and that aborts.
void Communicators::await_peers(std::size_t rank, std::int64_t collectives) {
  const auto has_issued = [&](const Rank& peer) { return peer.issued >= collectives; };
  std::unique_lock lock(mutex_);
  in_step_.wait(lock, [&] { return failure_ || std::ranges::all_of(ranks_, has_issued); });
  if (std::ranges::all_of(ranks_, has_issued)) return;
  const std::exception_ptr cause = failure_;
  lock.unlock();
  // The waiting GPU takes the cause as it is, and is not named as the one at fault.
  if (const auto timeline = ranks_[rank].timeline.lock()) timeline->fail(cause);
  std::rethrow_exception(cause);
}

void Communicators::leave(std::size_t rank) {
  gone_ = ranks_[rank].ordinal;
  const auto is_ahead = [&](const Rank& peer) {
    return peer.collectives > ranks_[rank].collectives;
  };
  if (std::ranges::any_of(ranks_, is_ahead)) {
    abort(std::make_exception_ptr(closed_error(ranks_[rank].ordinal)));
  }
}

/// Makes an NCCL call and polls until it has taken effect. The rank's mutex is free between polls,
/// which is when an abort gets in.
template <class Call>
void Communicators::complete(Rank& rank, const char* what, Call call) {
  WaitTimer timer;
  throw_if_aborted();
  std::unique_lock lock(rank.mutex);
  throw_if_aborted();
  ncclResult_t state = call(rank.communicator);
  while (state == ncclInProgress) {
    lock.unlock();
    const Clock::duration waited = timer.poll();
    check_time(waited, what);
    if (waited < std::chrono::microseconds(200)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    lock.lock();
    throw_if_aborted();
    check_nccl(ncclCommGetAsyncError(rank.communicator, &state), what);
  }
  check_nccl(state, what);
}

void Communicators::watch(Rank& rank, Clock::duration waited) {
  check_time(waited, "all_reduce");
  // Whoever holds the mutex is polling for errors or aborting.
  const std::unique_lock lock(rank.mutex, std::try_to_lock);
  if (!lock || rank.communicator == nullptr) return;
  ncclResult_t state = ncclSuccess;
  check_nccl(ncclCommGetAsyncError(rank.communicator, &state), "all_reduce");
  check_nccl(state, "all_reduce");
}

void Communicators::check_time(Clock::duration waited, const char* what) const {
  const Clock::duration limit = timeout_;
  if (waited <= limit) return;
  throw Error(fmt::format(
      "{} timed out after {:g} s of waiting for the other GPUs; one of them is stuck or left it "
      "out, and NCCL_DEBUG=INFO shows how far each got",
      what, std::chrono::duration<double>(limit).count()));
}

void Communicators::throw_if_aborted() const {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void Communicators::abort(const std::exception_ptr& error) {
  std::promise<void> peers_failed;
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) return;
    failure_ = error;
    aborting_ = std::async(std::launch::async, [this, go = peers_failed.get_future()] {
      go.wait();
      abort_all_or_exit();
    });
  }
  in_step_.notify_all();
  for (const Rank& rank : ranks_) {
    const auto timeline = rank.timeline.lock();
    if (timeline && timeline->in_collective()) timeline->fail(error);
  }
  peers_failed.set_value();
}

void Communicators::await_abort() {
  std::unique_lock lock(mutex_);
  const std::shared_future<void> aborting = aborting_;
  lock.unlock();
  if (aborting.valid()) aborting.wait();
}

/// One rank's abort may wait for another's, so they run side by side. If they hang all the same,
/// nothing can free the GPUs but the end of the process.
void Communicators::abort_all_or_exit() {
  std::vector<std::future<void>> aborts;
  aborts.reserve(ranks_.size());
  for (Rank& rank : ranks_) {
    aborts.push_back(std::async(std::launch::async, [&rank] {
      const std::scoped_lock lock(rank.mutex);
      if (rank.communicator == nullptr) return;
      const DeviceGuard guard(rank.ordinal, std::nothrow);
      ncclCommAbort(std::exchange(rank.communicator, nullptr));
    }));
  }
  const Clock::time_point deadline = Clock::now() + abort_limit;
  for (const std::future<void>& abort : aborts) {
    if (abort.wait_until(deadline) == std::future_status::ready) continue;
    notice("NCCL hangs while aborting, so the process ends here. The failure was: " +
           text_of(failure_));
    std::_Exit(1);
  }
}

void Communicators::on_each_rank(const std::function<void(std::size_t)>& function) {
  {
    std::vector<std::jthread> threads;
    threads.reserve(ranks_.size());
    // A rank would wait for ever for one whose thread cannot start.
    std::promise<bool> all_started;
    const std::shared_future<bool> go = all_started.get_future();
    try {
      for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
        threads.emplace_back([&, rank, go] {
          if (!go.get()) return;
          try {
            const DeviceGuard guard(ranks_[rank].ordinal);
            function(rank);
          } catch (...) {
            abort(std::current_exception());
          }
        });
      }
    } catch (...) {
      all_started.set_value(false);
      throw;
    }
    all_started.set_value(true);
  }
  throw_if_aborted();
}

}  // namespace millrace::cuda
