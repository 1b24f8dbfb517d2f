#include "mocks/reduction.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include <cuda_bf16.h>
#include <fmt/format.h>

namespace millrace::mocks {
namespace {

using Places = std::vector<std::byte*>;

/// Each partial sum is rounded to the type, as on its way round a ring.
template <class T>
void combine(const Places& inputs, const Places& outputs, std::size_t bytes,
             ncclRedOp_t reduction) {
  const auto values = [](std::byte* place) { return reinterpret_cast<T*>(place); };
  std::vector<T> result(values(inputs[0]), values(inputs[0] + bytes));
  for (std::byte* input : std::span(inputs).subspan(1)) {
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = result[i] + values(input)[i];
  }
  if (reduction == ncclAvg) {
    for (T& value : result) value = value / static_cast<T>(static_cast<float>(inputs.size()));
  }
  for (std::byte* output : outputs) std::ranges::copy(result, values(output));
}

struct ElementType {
  std::size_t bytes;
  void (*combine)(const Places&, const Places&, std::size_t, ncclRedOp_t);
};

ElementType element_type(ncclDataType_t type) {
  switch (type) {
    case ncclBfloat16:
      return {2, combine<__nv_bfloat16>};
    case ncclFloat32:
      return {4, combine<float>};
    case ncclFloat64:
      return {8, combine<double>};
    default:
      return {};
  }
}

std::string describe_part(int rank, const Signature& part) {
  return fmt::format("rank {} has {} elements of type {} with reduction {}", rank, part.count,
                     static_cast<int>(part.type), static_cast<int>(part.reduction));
}

/// Counts this process's seats up by one, and waits until all the others have got as far.
bool meet(const Parts& parts, std::span<Board::Seat> seats,
          std::atomic<std::uint64_t> Board::Seat::* count, const std::function<bool()>& gives_up) {
  std::uint64_t goal = 0;
  for (const auto& [rank, part] : parts) goal = ++(seats[rank].*count);
  for (const Board::Seat& seat : seats) {
    while (seat.*count < goal) {
      if (gives_up()) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
  return true;
}

}  // namespace

std::size_t element_bytes(const Call& call, ncclDataType_t type) {
  if (element_type(type).bytes == 0) call.breach("this type has no mock yet");
  return element_type(type).bytes;
}

void require_match(std::uint64_t number, int rank, const Signature& own, int peer,
                   const Signature& other) {
  if (own == other) return;
  shim::breach(fmt::format(
      "ncclAllReduce: collectives are mismatched or out of order: in number {}, {} and {}",
      number + 1, describe_part(peer, other), describe_part(rank, own)));
}

bool reduce(std::uint64_t number, const Parts& parts, std::span<Board::Seat> seats,
            const std::function<bool()>& gives_up) {
  const auto& [first, collective] = *parts.begin();
  const Signature& signature = collective.signature;
  const std::size_t size = collective.input.size;
  std::size_t done = 0;
  do {
    const std::size_t bytes = std::min(size - done, sizeof(Board::Seat::piece));
    Places outputs;
    for (const auto& [rank, part] : parts) {
      seats[rank].signature = signature;
      std::memcpy(seats[rank].piece.data(), part.input.data() + done, bytes);
      outputs.push_back(part.output.data() + done);
    }
    if (!meet(parts, seats, &Board::Seat::given, gives_up)) return false;
    Places inputs;
    for (int peer = 0; Board::Seat& seat : seats) {
      require_match(number, first, signature, peer++, seat.signature);
      inputs.push_back(seat.piece.data());
    }
    element_type(signature.type).combine(inputs, outputs, bytes, signature.reduction);
    if (!meet(parts, seats, &Board::Seat::taken, gives_up)) return false;
    done += bytes;
  } while (done < size);
  return true;
}

}  // namespace millrace::mocks
