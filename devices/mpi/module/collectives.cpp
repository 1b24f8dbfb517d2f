#include <algorithm>
#include <array>
#include <climits>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/cpu/ordered_sum.hpp>
#include <millrace/devices/mpi/module/collectives.hpp>

namespace millrace::mpi {
namespace {

/// Over all ranks.
constexpr std::size_t most_bytes_to_all = 128 << 10;
constexpr std::size_t largest_piece = 64 << 20;

MPI_Datatype element_type(DType type) {
  return type == DType::bf16 ? MPI_UINT16_T : type == DType::f32 ? MPI_FLOAT : MPI_DOUBLE;
}

const char* in_words(std::int64_t purpose) {
  return std::array{"is in an all_gather or a barrier", "is in a broadcast", "has ended"}.at(
      purpose);
}

}  // namespace

void check(int result) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  throw Error("MPI failed: " + std::string(text.data(), length));
}

bool is_done(MPI_Request& request, MPI_Status* status) {
  int done = 0;
  check(MPI_Test(&request, &done, status));
  return done != 0;
}

Channel Channel::open() {
  Channel channel;
  check(MPI_Comm_dup(MPI_COMM_WORLD, &channel.communicator));
  check(MPI_Comm_set_errhandler(channel.communicator, MPI_ERRORS_RETURN));
  check(MPI_Comm_rank(channel.communicator, &channel.rank));
  check(MPI_Comm_size(channel.communicator, &channel.size));
  return channel;
}

Collective::Progress Collective::advance(const Channel& channel) {
  if (!is_done(request_)) return Progress::none;
  begin(phase_++, channel, request_);
  return request_ == MPI_REQUEST_NULL ? Progress::done : Progress::some;
}

void Exchange::begin(int phase, const Channel& channel, MPI_Request& request) {
  if (phase == 0) {
    heads_.assign(channel.size, {static_cast<std::int64_t>(purpose_), std::ssize(own_)});
    return check(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, heads_.data(), 2, MPI_INT64_T,
                                channel.communicator, &request));
  }
  if (phase == 1) plan(channel);
  if (joined_.empty()) return send_piece(channel, request);
  if (phase == 1) {
    return check(MPI_Iallgatherv(own_.data(), counts_[channel.rank], MPI_BYTE, joined_.data(),
                                 counts_.data(), offsets_.data(), MPI_BYTE, channel.communicator,
                                 &request));
  }
  for (int rank = 0; rank < channel.size; ++rank) {
    all_[rank] = joined_.substr(offsets_[rank], counts_[rank]);
  }
}

void Exchange::plan(const Channel& channel) {
  std::size_t total = 0;
  for (int rank = 0; rank < channel.size; ++rank) {
    total += heads_[rank].bytes;
    if (heads_[rank].purpose == heads_[0].purpose) continue;
    throw Error(fmt::format("rank 0 {}, but rank {} {}; all ranks must make the same calls",
                            in_words(heads_[0].purpose), rank, in_words(heads_[rank].purpose)));
  }
  all_.resize(channel.size);
  if (purpose_ == Purpose::gather && total <= largest_piece) {
    for (const Head& head : heads_) {
      offsets_.push_back(counts_.empty() ? 0 : offsets_.back() + counts_.back());
      counts_.push_back(static_cast<int>(head.bytes));
    }
    joined_.resize(total);
    return;
  }
  all_[channel.rank] = std::move(own_);
  for (int rank = 0; rank < channel.size; ++rank) all_[rank].resize(heads_[rank].bytes);
}

void Exchange::send_piece(const Channel& channel, MPI_Request& request) {
  for (; sender_ < channel.size; ++sender_, sent_ = 0) {
    std::string& bytes = all_[sender_];
    if (sent_ == bytes.size()) continue;
    const std::size_t count = std::min(bytes.size() - sent_, largest_piece);
    check(MPI_Ibcast(bytes.data() + sent_, static_cast<int>(count), MPI_BYTE, sender_,
                     channel.communicator, &request));
    sent_ += count;
    return;
  }
}

void AllReduce::begin(int phase, const Channel& channel, MPI_Request& request) {
  if (values_.elements() > INT_MAX) {
    throw Error("all_reduce: " + to_string(values_) + " is more than MPI takes at once");
  }
  const int count = static_cast<int>(values_.elements());
  MPI_Datatype type = element_type(values_.type);
  if (values_.bytes() * channel.size <= most_bytes_to_all) {
    if (phase > 0) return add_up(channel, 0, count);
    check(MPI_Iallgather(values_.data, count, type, room_for(values_.bytes() * channel.size), count,
                         type, channel.communicator, &request));
  } else if (phase == 0) {
    collect_parts(channel, request);
  } else if (phase == 1) {
    add_up(channel, offsets_[channel.rank], counts_[channel.rank]);
    check(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, values_.data, counts_.data(),
                          offsets_.data(), type, channel.communicator, &request));
  }
}

void AllReduce::collect_parts(const Channel& channel, MPI_Request& request) {
  const auto start_of = [&](int rank) {
    return static_cast<int>(values_.elements() * rank / channel.size);
  };
  const int own = start_of(channel.rank + 1) - start_of(channel.rank);
  for (int rank = 0; rank < channel.size; ++rank) {
    offsets_.push_back(start_of(rank));
    counts_.push_back(start_of(rank + 1) - start_of(rank));
    own_offsets_.push_back(rank * own);
    own_counts_.push_back(own);
  }
  MPI_Datatype type = element_type(values_.type);
  check(MPI_Ialltoallv(values_.data, counts_.data(), offsets_.data(), type,
                       room_for(size_of(values_.type) * own * channel.size), own_counts_.data(),
                       own_offsets_.data(), type, channel.communicator, &request));
}

/// The scratch memory holds `count` elements of each rank.
void AllReduce::add_up(const Channel& channel, std::int64_t first, std::int64_t count) const {
  const TensorView received{scratch_->data(), {channel.size * count}, values_.type};
  std::vector<TensorView> terms(channel.size);
  for (int rank = 0; rank < channel.size; ++rank) terms[rank] = received.rows(rank * count, count);
  const std::array result{values_.slice(first, {count})};
  cpu::ordered_sum(terms, result, 0, count);
}

void* AllReduce::room_for(std::size_t bytes) const {
  if (scratch_->size() < bytes) scratch_->resize(bytes);
  return scratch_->data();
}

}  // namespace millrace::mpi
