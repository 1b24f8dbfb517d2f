// NCCL's calls.

#include <chrono>
#include <cstring>
#include <list>
#include <thread>
#include <utility>

#include "mocks/clique.hpp"

using namespace millrace::mocks;

// NOLINTNEXTLINE(readability-identifier-naming): the header's name for it.
struct ncclComm {
  enum class Phase : std::uint8_t { joining, ready, launching, finalizing, finalized, gone };

  std::shared_ptr<Clique> clique;
  int rank;
  bool blocking;
  millrace::Random random;
  Phase phase = Phase::joining;
  int polls_left = 0;  // before the phase may end
  std::vector<AllReduce> unlaunched;
  std::thread::id user;

  Clique::Rank& state() const { return clique->ranks()[rank]; }
};

namespace {

using Phase = ncclComm::Phase;

struct World {
  std::list<ncclComm> communicators;  // kept, so that a use after the end is noticed
  std::map<std::string, std::shared_ptr<Clique>> cliques;
};

World& world() {
  static auto* const instance = new World;
  return *instance;
}

thread_local int group_depth = 0;
thread_local std::vector<ncclComm*> group;

/// Makes the calling thread the communicator's only user, until the call or its group ends.
class Turn {
 public:
  Turn(Call& call, ncclComm* comm) : comm_(comm) {
    if (comm == nullptr || comm->phase == Phase::gone) {
      call.breach("the communicator is null, destroyed or aborted");
    }
    if (comm->user != std::thread::id() && comm->user != std::this_thread::get_id()) {
      call.breach("two threads are in one communicator");
    }
    comm->user = std::this_thread::get_id();
    // Real calls take time, during which another thread could come in.
    if (machine().settings.seed == 0 || comm->random.next() % 8 != 0) return;
    call.lock().unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    call.lock().lock();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (std::ranges::count(group, comm_) == 0) comm_->user = {};
  }

 private:
  ncclComm* comm_;
};

bool phase_can_end(const ncclComm& comm) {
  if (comm.state().error != ncclSuccess) return true;
  if (comm.phase == Phase::joining) return comm.clique->assembled();
  if (comm.phase != Phase::finalizing) return true;
  // Finalizing ends once the communicator is quiescent on every rank.
  return comm.clique->all_leaving() && comm.state().finished == comm.state().issued;
}

ncclResult_t poll(ncclComm& comm) {
  if (health(comm.state().device) != cudaSuccess) comm.state().error = ncclUnhandledCudaError;
  if (comm.state().error == ncclSuccess && (comm.polls_left-- > 0 || !phase_can_end(comm))) {
    return ncclInProgress;
  }
  comm.polls_left = 0;
  if (comm.phase == Phase::joining && comm.clique->has_shared_card())
    comm.state().error = ncclInvalidUsage;
  for (const AllReduce& collective : std::exchange(comm.unlaunched, {})) {
    collective.stream->reserve(false);
    if (comm.state().error == ncclSuccess) comm.clique->launch(comm.rank, collective);
  }
  comm.phase = comm.phase >= Phase::finalizing ? Phase::finalized : Phase::ready;
  return comm.state().error;
}

/// Starts what has been asked of `comm`. A blocking communicator also finishes it.
ncclResult_t start(Call& call, ncclComm& comm) {
  machine().progress.notify_all();
  if (comm.blocking) {
    // Other processes cannot notify this one.
    while (!phase_can_end(comm))
      machine().progress.wait_for(call.lock(), std::chrono::milliseconds(1));
    return poll(comm);
  }
  if (comm.phase == Phase::launching && comm.state().issued > 0 && comm.random.next() % 2 == 0) {
    return poll(comm);
  }
  comm.polls_left = 1;
  for (const AllReduce& collective : comm.unlaunched) collective.stream->reserve(true);
  return ncclInProgress;
}

ncclResult_t start_or_group(Call& call, ncclComm& comm) {
  if (group_depth == 0) return start(call, comm);
  if (!group.empty() && (group[0]->phase == Phase::joining) != (comm.phase == Phase::joining)) {
    call.breach("initialisation cannot share a group with other calls");
  }
  if (std::ranges::count(group, &comm) == 0) group.push_back(&comm);
  comm.user = std::this_thread::get_id();
  return ncclSuccess;
}

void require_ready(const Call& call, const ncclComm& comm) {
  const bool grouped = comm.phase == Phase::launching && std::ranges::count(group, &comm) > 0;
  if (comm.phase == Phase::ready || grouped) return;
  call.breach(comm.phase >= Phase::finalizing ? "the communicator was finalized"
                                              : "the communicator still reports ncclInProgress");
}

void end(ncclComm& comm) {
  for (const AllReduce& collective : std::exchange(comm.unlaunched, {})) {
    collective.stream->reserve(false);
  }
  comm.phase = Phase::gone;
  --machine().counters.live_handles;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Call call(__func__);
  *id = {};
  const auto board = Board::create();
  world().cliques[board->name()] = std::make_shared<Clique>(board);
  board->name().copy(id->internal, sizeof(id->internal));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  Call call(__func__);
  const int device = call.current_device();
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  if (rank < 0 || rank >= nranks || (config != nullptr && config->magic != defaults.magic)) {
    return ncclInvalidArgument;
  }
  call.require_no_half_launch(device);
  if (call.begin(device) != cudaSuccess) return ncclSystemError;

  const std::string name(id.internal, strnlen(id.internal, sizeof(id.internal)));
  auto& clique = world().cliques[name];
  if (!clique) {
    const auto board = Board::open(name);
    if (!board) return ncclSystemError;
    clique = std::make_shared<Clique>(board);
  }
  clique->claim(call, rank, nranks);
  if (call.effect() == Effect::crash) clique->ranks()[rank].error = ncclSystemError;
  if (call.effect() != Effect::stall) clique->join(rank, device);
  *comm = &world().communicators.emplace_back(
      ncclComm{clique, rank, config == nullptr || config->blocking != 0,
               millrace::Random(machine().settings.seed).fork(rank)});
  ++machine().counters.live_handles;
  return start_or_group(call, **comm);
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return ncclInvalidUsage;
  if (--group_depth > 0) return ncclSuccess;
  Call call(__func__);
  ncclResult_t result = ncclSuccess;
  for (ncclComm* comm : std::exchange(group, {})) {
    const ncclResult_t own = start(call, *comm);
    if (own != ncclSuccess && (result == ncclSuccess || result == ncclInProgress)) result = own;
    comm->user = {};
  }
  return result;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  Call call(__func__);
  const Turn turn(call, comm);
  Clique::Rank& state = comm->state();
  if (state.error != ncclSuccess) return state.error;
  require_ready(call, *comm);
  const auto queue = Stream::find(call, stream);
  if (queue->device() != state.device) call.breach("the stream belongs to another device");
  if (queue->capture()) call.breach("collectives must stay out of captured graphs");
  if (op != ncclSum && op != ncclAvg) call.breach("this reduction has no mock yet");
  if (call.begin(state.device) != cudaSuccess) {
    return state.error = call.effect() == Effect::error ? ncclSystemError : ncclUnhandledCudaError;
  }
  const std::size_t bytes = count * element_bytes(call, datatype);
  comm->unlaunched.push_back({{count, datatype, op},
                              resolve(call, state.device, sendbuff, bytes, Use::read),
                              resolve(call, state.device, recvbuff, bytes, Use::write),
                              queue,
                              call.effect()});
  comm->phase = Phase::launching;
  return start_or_group(call, *comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  Call call(__func__);
  const Turn turn(call, comm);
  *error = std::ranges::count(group, comm) > 0 ? comm->state().error : poll(*comm);
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  Call call(__func__);
  const Turn turn(call, comm);
  if (comm->state().error != ncclSuccess) return comm->state().error;
  require_ready(call, *comm);
  comm->phase = Phase::finalizing;
  comm->clique->leave(comm->rank);
  return start_or_group(call, *comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  Call call(__func__);
  const Turn turn(call, comm);
  if (comm->state().error != ncclSuccess) call.breach("a failed communicator must be aborted");
  if (comm->phase != Phase::finalized) call.breach("the communicator has not finished finalizing");
  end(*comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Call call(__func__);
  const Turn turn(call, comm);
  if (comm->blocking) call.breach("only a non-blocking communicator can be aborted safely");
  comm->clique->abort(comm->rank);
  ++machine().counters.aborts;
  end(*comm);
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr const char* texts[] = {
      "no error",         "unhandled cuda error", "unhandled system error", "internal error",
      "invalid argument", "invalid usage",        "remote error",           "in progress"};
  return result < ncclNumResults ? texts[result] : "unknown result";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return "";
}
