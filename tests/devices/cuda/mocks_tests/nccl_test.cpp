#include <array>
#include <csignal>
#include <cstdint>
#include <functional>
#include <thread>

#include <nccl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mocks_tests/rig.hpp"

namespace millrace::testing {
namespace {

ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  ncclCommGetAsyncError(comm, &state);
  return state;
}

ncclResult_t settle(ncclComm_t comm) {
  while (state_of(comm) == ncclInProgress) {
  }
  return state_of(comm);
}

ncclUniqueId new_id() {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  return id;
}

ncclComm_t join(const ncclUniqueId& id, int rank, int ranks) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  ncclCommInitRankConfig(&comm, ranks, id, rank, &config);
  return comm;
}

struct Rank {
  ncclResult_t issue(std::size_t count = 2, ncclDataType_t type = ncclFloat32,
                     ncclRedOp_t reduction = ncclSum) const {
    return ncclAllReduce(values, values, count, type, reduction, comm, stream);
  }

  ncclResult_t reduce(std::size_t count = 2, ncclDataType_t type = ncclFloat32,
                      ncclRedOp_t reduction = ncclSum) const {
    issue(count, type, reduction);
    return settle(comm);
  }

  cudaStream_t stream;
  float* values;
  ncclComm_t comm;
};

/// Two ranks that hold {1, 2, 3, 4} and ten times that. Device 0 is current.
std::function<void()> on_pair(void (*body)(const Rank&, const Rank&)) {
  return [=] {
    const ncclUniqueId id = new_id();
    std::array<Rank, 2> ranks{};
    for (const int rank : {1, 0}) {
      cudaStream_t stream = new_stream(rank);
      ranks[rank] = {stream,
                     upload(stream, rank == 0 ? Floats{1, 2, 3, 4} : Floats{10, 20, 30, 40}),
                     join(id, rank, 2)};
    }
    for (const Rank& rank : ranks) expect(settle(rank.comm) == ncclSuccess);
    body(ranks[0], ranks[1]);
  };
}

/// Calls `body` in two processes, whose device 0 is card 0 and `second_card`. The second's fate is
/// that of the first.
void in_two_processes(int second_card, const std::function<void(int, ncclComm_t)>& body) {
  const ncclUniqueId id = new_id();
  const pid_t second = fork();
  const int rank = second == 0 ? 1 : 0;
  if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
  mocks::configure({.first_card = rank * second_card});
  cudaSetDevice(0);
  body(rank, join(id, rank, 2));
  if (rank == 1) std::_Exit(0);
  int status = 0;
  expect(waitpid(second, &status, 0) == second && status == 0);
}

}  // namespace

TEST_CASE("an all-reduce reports ncclInProgress, waits for every rank, and sums") {
  check_no_breach(on_pair([](auto& first, auto& second) {
    expect(first.issue() == ncclInProgress && settle(first.comm) == ncclSuccess);
    expect(cudaStreamQuery(first.stream) == cudaErrorNotReady);
    second.reduce();
    expect(download(first.stream, first.values, 3) == Floats{11, 22, 3});

    ncclGroupStart();
    for (const Rank& rank : {first, second})
      expect(rank.issue(3, ncclFloat32, ncclAvg) == ncclSuccess);
    ncclGroupEnd();
    for (const Rank& rank : {first, second}) settle(rank.comm);
    cudaSetDevice(1);
    expect(download(second.stream, second.values, 4) == Floats{11, 22, 16.5, 40});

    ncclCommFinalize(first.comm);
    for (int poll = 0; poll < 5; ++poll) expect(state_of(first.comm) == ncclInProgress);
    ncclCommFinalize(second.comm);
    for (const Rank& rank : {first, second}) {
      expect(settle(rank.comm) == ncclSuccess && ncclCommDestroy(rank.comm) == ncclSuccess);
    }
  }));
}

TEST_CASE("initialisation waits for every rank, and refuses two on one device") {
  check_no_breach([] {
    cudaSetDevice(0);
    const ncclUniqueId id = new_id();
    ncclComm_t first = join(id, 0, 2);
    for (int poll = 0; poll < 5; ++poll) expect(state_of(first) == ncclInProgress);
    expect(settle(join(id, 1, 2)) == ncclInvalidUsage && settle(first) == ncclInvalidUsage);
  });
  check_breach("ranks disagree", [] {
    cudaSetDevice(0);
    const ncclUniqueId id = new_id();
    join(id, 0, 2);
    join(id, 1, 3);
  });
}

TEST_CASE("collectives that differ between ranks are a breach") {
  const std::string mismatch = "mismatched or out of order";
  check_breach(mismatch, on_pair([](auto& first, auto& second) {
                 first.reduce(1);
                 first.reduce(2);
                 second.reduce(2);
               }));
  check_breach(mismatch, on_pair([](auto& first, auto& second) {
                 first.reduce();
                 second.reduce(2, ncclFloat64);
               }));
  check_breach(mismatch, on_pair([](auto& first, auto& second) {
                 first.reduce();
                 second.reduce(2, ncclFloat32, ncclAvg);
               }));
}

TEST_CASE(
    "allocating, freeing or a device-wide wait beside a half-launched collective is a breach") {
  using Use = void (*)(const Rank&);
  static Use use = nullptr;
  for (const Use each : std::initializer_list<Use>{
           [](auto&) { on_device(1); }, [](auto&) { pinned(1); },
           [](auto& rank) { cudaFree(rank.values); }, [](auto&) { cudaDeviceSynchronize(); }}) {
    use = each;
    check_breach("half launched", on_pair([](auto& first, auto& second) {
                   second.reduce();
                   use(first);
                 }));
    check_no_breach(on_pair([](auto& first, auto& second) {
      second.reduce();
      first.reduce();
      use(first);
    }));
  }
}

TEST_CASE("filling a launch queue behind a half-launched collective is a breach") {
  static int calls = 0;
  static bool peer_has_issued = false;
  const auto run_ahead = on_pair([](auto& first, auto& second) {
    if (peer_has_issued) second.reduce();
    first.reduce();
    cudaSetDevice(0);
    cudaStream_t waiting = new_stream();
    cudaStreamWaitEvent(waiting, record(first.stream), 0);
    for (int i = 0; i < calls; ++i) cudaMemsetAsync(first.values + 3, 0, 4, waiting);
  });
  calls = 1000;
  check_no_breach(run_ahead);
  calls = 1100;
  check_breach("launch queue of device 0 is full", run_ahead);
  peer_has_issued = true;
  check_no_breach(run_ahead);
  peer_has_issued = false;
}

TEST_CASE("misuse of a communicator is a breach") {
  check_breach("overtakes a collective", on_pair([](auto& first, auto&) {
                 first.issue();
                 record(first.stream);
               }));
  check_breach("still reports ncclInProgress", on_pair([](auto& first, auto&) {
                 first.issue();
                 first.issue();
               }));
  check_breach("two threads", on_pair([](auto& first, auto&) {
                 ncclGroupStart();
                 first.issue();
                 std::thread([&] { state_of(first.comm); }).join();
               }));
  check_breach("share a group", on_pair([](auto& first, auto&) {
                 ncclGroupStart();
                 first.issue();
                 join(new_id(), 0, 1);
               }));
  check_breach("another device", on_pair([](auto& first, auto& second) {
                 Rank{second.stream, first.values, first.comm}.issue();
               }));
  check_breach("foreign", on_pair([](auto& first, auto& second) {
                 Rank{first.stream, second.values, first.comm}.issue();
               }));
  check_breach("captured graphs", on_pair([](auto& first, auto&) {
                 cudaStreamBeginCapture(first.stream, cudaStreamCaptureModeGlobal);
                 first.issue();
               }));
  check_breach("out of bounds", on_pair([](auto& first, auto&) { first.issue(5); }));
  check_breach("finalizing", on_pair([](auto& first, auto&) { ncclCommDestroy(first.comm); }));
  check_breach("destroyed or aborted", on_pair([](auto& first, auto&) {
                 ncclCommAbort(first.comm);
                 state_of(first.comm);
               }));
  check_breach("must be aborted", on_pair([](auto& first, auto&) {
                 mocks::inject("error:ncclAllReduce:0:1");
                 first.issue();
                 ncclCommDestroy(first.comm);
               }));
  check_breach("aborted safely", [] {
    cudaSetDevice(0);
    ncclComm_t blocking = nullptr;
    expect(ncclCommInitRankConfig(&blocking, 1, new_id(), 0, nullptr) == ncclSuccess);
    ncclCommAbort(blocking);
  });
}

TEST_CASE("another stream may use a buffer beside a bucket that is being reduced, but not in it") {
  static int index = 0;
  const auto body = on_pair([](auto& first, auto& second) {
    zero(new_stream(), first.values + index, 1);
    first.reduce();
    second.reduce();
    cudaDeviceSynchronize();
  });
  index = 2;
  check_no_breach(body);
  index = 1;
  check_breach("without an event", body);
}

TEST_CASE("bf16 sums are rounded") {
  check_no_breach(on_pair([](auto& first, auto& second) {
    using Bits = std::vector<std::uint16_t>;
    std::uint16_t* sums = upload(first.stream, Bits{0x3f80, 0x4380});  // 1, 256
    cudaSetDevice(1);
    std::uint16_t* others = upload(second.stream, Bits{0x4000, 0x3f80});  // 2, 1
    Rank{first.stream, reinterpret_cast<float*>(sums), first.comm}.reduce(2, ncclBfloat16);
    Rank{second.stream, reinterpret_cast<float*>(others), second.comm}.reduce(2, ncclBfloat16);
    expect(download(second.stream, others, 2) == Bits{0x4040, 0x4380});  // 3, 256
  }));
}

TEST_CASE("ranks in two processes sum, and are held to the same rules") {
  check_no_breach([] {
    in_two_processes(1, [](int rank, ncclComm_t comm) {
      constexpr std::size_t count = 70'001;  // over two pieces
      Floats values(count);
      Floats sums(count);
      for (std::size_t i = 0; i < count; ++i) {
        values[i] = static_cast<float>(i * (rank + 1));
        sums[i] = static_cast<float>(i * 3);
      }
      cudaStream_t stream = new_stream();
      const Rank own{stream, upload(stream, values), comm};
      expect(settle(comm) == ncclSuccess && own.reduce(count) == ncclSuccess);
      expect(download(stream, own.values, count) == sums);
      ncclCommFinalize(comm);
      expect(settle(comm) == ncclSuccess);
    });
  });
  check_no_breach([] {
    in_two_processes(0, [](int, ncclComm_t comm) { expect(settle(comm) == ncclInvalidUsage); });
  });
  check_breach("mismatched or out of order", [] {
    in_two_processes(1, [](int rank, ncclComm_t comm) {
      settle(comm);
      Rank{new_stream(), on_device(2), comm}.reduce(1 + rank);
      cudaDeviceSynchronize();
    });
  });
}

TEST_CASE("an abort frees its own stream and leaves the peer waiting") {
  check_no_breach(on_pair([](auto& first, auto& second) {
    mocks::inject("crash:ncclAllReduce:1:1");
    first.reduce();
    second.reduce();
    while (state_of(second.comm) != ncclSystemError) {
    }
    ncclCommAbort(second.comm);
    expect(cudaStreamSynchronize(second.stream) == cudaSuccess);
    expect(cudaStreamQuery(first.stream) == cudaErrorNotReady &&
           state_of(first.comm) == ncclSuccess);
    ncclCommAbort(first.comm);
    expect(download(first.stream, first.values, 2) == Floats{1, 2});
  }));
}

}  // namespace millrace::testing
