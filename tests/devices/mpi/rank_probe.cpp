// Run by mpirun. Checks what `Ranks` and the devices promise across processes, or misbehaves in the
// way that its argument names.

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>
#include <thread>

#include <millrace/base/error.hpp>
#include <millrace/devices/device.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/devices/random.hpp>

namespace millrace {
namespace {

using namespace std::chrono_literals;

void expect(bool holds, const std::string& what) {
  if (!holds) throw Error("wrong: " + what);
}

std::string text_of(int rank, std::size_t size) {
  std::string text(size, static_cast<char>('a' + rank));
  for (std::size_t i = 0; i < size; i += 4099) text[i] = static_cast<char>(i);
  return text;
}

void check_exchanges(Ranks& ranks) {
  const auto all = ranks.all_gather(text_of(ranks.rank(), ranks.rank() * 50'000));
  expect(std::ssize(all) == ranks.size(), "the count of an all_gather");
  for (int rank = 0; rank < ranks.size(); ++rank) {
    expect(all[rank] == text_of(rank, rank * 50'000), "all_gather");
    expect(ranks.broadcast(text_of(ranks.rank(), 9), rank) == text_of(rank, 9), "broadcast");
  }
  const std::string large = text_of(1, 65 << 20);
  expect(ranks.broadcast(ranks.rank() == 1 ? large : "", 1) == large, "a broadcast in pieces");
  expect(ranks.broadcast("", 0).empty(), "an empty broadcast");
}

/// The bits of an f32, where 0x8000 is half a unit of bf16.
float to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000);
}

double rounded(double value, DType type) {
  const auto narrow = static_cast<float>(value);
  return type == DType::f64 ? value : type == DType::f32 ? narrow : to_bf16(narrow);
}

double term(int device, std::int64_t index, DType type) {
  return rounded((static_cast<double>(Random(device).fork(index).below(1 << 30)) / 3e8) - 1, type);
}

int replicas_of(int rank) {
  return 1 + (rank % 2);
}

/// Each rank sums its replicas in order, and then the ranks are summed in order.
double expected_sum(int ranks, std::int64_t index, DType type) {
  const DType wide = type == DType::f64 ? type : DType::f32;
  double total = 0;
  for (int rank = 0, device = 0; rank < ranks; ++rank) {
    double own = 0;
    for (int i = 0; i < replicas_of(rank); ++i)
      own = rounded(own + term(device++, index, type), wide);
    total = rounded(total + rounded(own, type), wide);
  }
  return rounded(total, type);
}

void put(const TensorView& to, std::int64_t index, double value) {
  const auto narrow = static_cast<float>(value);
  if (to.type == DType::f64) to.as<double>()[index] = value;
  if (to.type == DType::f32) to.as<float>()[index] = narrow;
  if (to.type == DType::bf16)
    to.as<std::uint16_t>()[index] = std::bit_cast<std::uint32_t>(narrow) >> 16;
}

double get(const TensorView& from, std::int64_t index) {
  if (from.type == DType::f64) return from.as<double>()[index];
  if (from.type == DType::f32) return from.as<float>()[index];
  return std::bit_cast<float>(std::uint32_t{from.as<std::uint16_t>()[index]} << 16);
}

void check_sums(const Devices& devices, int ranks) {
  std::vector<std::vector<Tensor>> tensors(devices.size());
  for (int i = 0; i < std::ssize(devices); ++i) {
    for (const DType type : {DType::f32, DType::f64, DType::bf16}) {
      for (const std::int64_t count : {1, 77, 70'001}) {
        const Tensor& tensor = tensors[i].emplace_back(devices[i]->allocate({count}, type));
        const int device = devices[i]->remote().before + i;
        for (std::int64_t at = 0; at < count; ++at) put(tensor, at, term(device, at, type));
        devices[i]->communication_stream().all_reduce(tensor);
      }
    }
  }
  for (std::size_t i = 0; i < devices.size(); ++i) {
    devices[i]->synchronize();
    for (const Tensor& tensor : tensors[i]) {
      for (std::int64_t at = 0; at < tensor.elements(); ++at) {
        if (get(tensor, at) == expected_sum(ranks, at, tensor.type)) continue;
        expect(false, "element " + std::to_string(at) + " of the sum " + to_string(tensor));
      }
    }
  }
}

/// The ranks race through the points, and each wishes at a point of its own.
void check_wishes(Ranks& ranks) {
  backend::RankLink& link = *ranks.link();
  for (int series = 0; series < 3; ++series) {
    link.begin_points();
    std::string grants;
    bool has_ended = false;
    for (int point = 0; !has_ended; ++point) {
      if (point == 10 * ranks.rank()) link.wish({.save = true});
      if (point == 50 && ranks.rank() == series % ranks.size()) link.wish({.end = true});
      const backend::Wishes granted = link.pass_point();
      if (granted.save) grants += " save " + std::to_string(point);
      if (granted.end) grants += " end " + std::to_string(point);
      has_ended = granted.end;
      if (point % (ranks.rank() + 1) == 0) std::this_thread::sleep_for(20us);
    }
    const auto all = ranks.all_gather(grants);
    expect(std::ranges::count(all, grants) == ranks.size() && grants.starts_with(" save"),
           "wishes granted at" + grants);
  }
}

int probe(const std::string& mode) {
  const std::shared_ptr<Ranks> ranks = launched_ranks();
  const bool is_last = ranks->rank() + 1 == ranks->size();
  if (mode == "cores") {
    std::cout << "cores " + std::to_string(ranks->cores()) + "\n";
    return 0;
  }
  const Devices devices =
      open_devices("cpu:" + std::to_string(replicas_of(ranks->rank())),
                   {.timeout = mode == "check" ? 10min : 2000ms, .ranks = ranks});
  if (mode == "check") {
    check_exchanges(*ranks);
    check_sums(devices, ranks->size());
    check_wishes(*ranks);
  } else if (mode == "slow") {
    if (is_last) std::this_thread::sleep_for(5s);
    ranks->barrier();
  } else if (mode == "stuck") {
    if (is_last) std::this_thread::sleep_for(1h);
    check_sums(devices, ranks->size());
  } else if (is_last) {
    return mode == "fails" ? 3 : 0;
  } else {
    ranks->barrier();
  }
  if (ranks->rank() == 0) std::cout << "done\n";
  return 0;
}

}  // namespace
}  // namespace millrace

int main(int count, char** words) {
  try {
    return millrace::probe(count > 1 ? words[1] : "check");
  } catch (const std::exception& error) {
    millrace::launched_ranks()->abort(error.what(), 1);
  }
}
