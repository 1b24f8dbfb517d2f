#include "mocks/clique.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <unistd.h>

namespace millrace::mocks {

void Clique::claim(const Call& call, int rank, int size) {
  const auto seats = board_->seats_for(size);
  if (seats.empty() || seats[rank].card != 0) {
    call.breach("the ranks disagree on their number, are over 64, or two claim one place");
  }
  seats_ = seats;
  ranks_.resize(size);
}

void Clique::join(int rank, int device) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const int card = machine().settings.first_card + device;
  ranks_[rank].device = device;
  seats_[rank].card = (std::hash<std::string_view>()(host.data()) << 16U) + card + 1;
}

bool Clique::assembled() const {
  if (std::ranges::any_of(seats_, [](const Board::Seat& seat) { return seat.card == 0; }))
    return false;
  board_->close();
  return true;
}

bool Clique::has_shared_card() const {
  std::set<std::uint64_t> cards;
  return std::ranges::any_of(seats_, [&](const Board::Seat& seat) {
    const std::uint64_t card = seat.card;
    return card != 0 && !cards.insert(card).second;
  });
}

bool Clique::all_leaving() const {
  return std::ranges::all_of(seats_, [](const Board::Seat& seat) { return seat.leaving.load(); });
}

std::size_t Clique::local_ranks() const {
  return ranks_.size() - std::ranges::count(ranks_, -1, &Rank::device);
}

bool Clique::has_local_failure() const {
  return std::ranges::any_of(
      ranks_, [](const Rank& rank) { return rank.aborted || health(rank.device) != cudaSuccess; });
}

void Clique::launch(int rank, const AllReduce& collective) {
  const std::uint64_t number = ranks_[rank].issued++;
  const auto round = open_rounds_.try_emplace(number, std::make_shared<Round>()).first->second;
  for (const auto& [peer, other] : round->parts) {
    require_match(number, rank, collective.signature, peer, other.signature);
  }
  round->number = number;
  round->parts.emplace(rank, collective);
  if (round->parts.size() == local_ranks()) {
    round->openness.reset();
    open_rounds_.erase(number);
  }
  collective.stream->hold_behind(round->openness);
  update_half_launches();

  ++machine().counters.collectives;
  if (!machine().settings.computes) ++ranks_[rank].finished;  // the body will not run
  auto body = [self = shared_from_this(), rank, round, resumes = machine().resumes](Stream& stream,
                                                                                    Lock& lock) {
    self->take_part(rank, *round, resumes, stream, lock);
    ++self->ranks_[rank].finished;
  };
  collective.stream->enqueue(
      {"ncclAllReduce", {collective.input, collective.output}, std::move(body)});
}

void Clique::take_part(int rank, Round& round, std::uint64_t resumes, Stream& stream, Lock& lock) {
  Rank& self = ranks_[rank];
  const auto wait_until = [&](auto condition) {
    machine().progress.wait(lock, [&] {
      return condition() ||
             (!round.reducing && (self.aborted || health(self.device) != cudaSuccess));
    });
    return !self.aborted && condition();
  };
  const Effect effect = round.parts.at(rank).effect;
  if (effect == Effect::crash) self.error = ncclSystemError;
  const auto may_start = [&] {
    return self.error == ncclSuccess && (effect != Effect::stall || machine().resumes != resumes);
  };
  if (!wait_until(may_start)) return;

  // One rank's finishing shows that the others have begun, not that they have finished.
  round.clock.join(stream.clock_before());
  if (++round.arrived == local_ranks()) {
    round.reducing = true;
    lock.unlock();
    const bool done = reduce(round.number, round.parts, seats_, [this] {
      const Lock peek(machine().mutex);
      return has_local_failure();
    });
    lock.lock();
    round.reducing = round.done = done;
    machine().progress.notify_all();
  }
  if (wait_until([&] { return round.done; })) {
    stream.clock().join(round.clock);
  } else if (!round.done) {
    --round.arrived;
  }
}

void Clique::abort(int rank) {
  ranks_[rank].aborted = true;
  leave(rank);
  for (const auto& [number, round] : open_rounds_) round->openness.reset();
  update_half_launches();
  machine().progress.notify_all();
}

void Clique::update_half_launches() {
  // Once one rank is aborted the others are about to be, whatever any thread is waiting for.
  const bool half = !open_rounds_.empty() && std::ranges::none_of(ranks_, &Rank::aborted);
  if (half == half_launched_) return;
  half_launched_ = half;
  for (const Rank& rank : ranks_) {
    if (rank.device >= 0) machine().half_launched[rank.device] += half ? 1 : -1;
  }
}

}  // namespace millrace::mocks
