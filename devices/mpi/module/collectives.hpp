#pragma once

// The collectives, each a short series of non-blocking MPI calls.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <mpi.h>

#include <millrace/devices/tensor.hpp>

namespace millrace::mpi {

/// Throws an `Error` unless `result` is MPI's success.
void check(int result);
/// Also lets MPI get on with all its work. A null request is done.
bool is_done(MPI_Request& request, MPI_Status* status = MPI_STATUS_IGNORE);

/// A communicator of all ranks. Its collectives have one order, apart from those of any other.
struct Channel {
  MPI_Comm communicator = MPI_COMM_NULL;
  int rank = 0;
  int size = 1;

  static Channel open();
};

class Collective {
 public:
  enum class Progress : std::uint8_t { none, some, done };

  virtual ~Collective() = default;

  /// Does not wait.
  Progress advance(const Channel& channel);

 private:
  /// Goes on once phase `phase - 1` is complete. Leaves `request` null if that was the last.
  virtual void begin(int phase, const Channel& channel, MPI_Request& request) = 0;

  int phase_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

/// Every rank gets every rank's bytes. The ranks compare their `purpose` first, so that unlike
/// calls fail rather than wait for each other.
class Exchange final : public Collective {
 public:
  enum class Purpose : std::uint8_t { gather, broadcast, exit };

  Exchange(Purpose purpose, std::string bytes) : purpose_(purpose), own_(std::move(bytes)) {}

  std::vector<std::string> take_result() { return std::move(all_); }

 private:
  struct Head {
    std::int64_t purpose, bytes;
  };

  void begin(int phase, const Channel& channel, MPI_Request& request) override;
  void plan(const Channel& channel);
  void send_piece(const Channel& channel, MPI_Request& request);

  Purpose purpose_;
  std::string own_;
  std::vector<Head> heads_;
  std::vector<std::string> all_;

  // Small contributions go in one call; large ones from rank to rank, in pieces.
  std::vector<int> counts_, offsets_;
  std::string joined_;
  int sender_ = 0;
  std::size_t sent_ = 0;
};

/// An all-reduce whose additions are our own, in rank order. MPI's may differ in their order from
/// rank to rank and with its choice of algorithm, and it has no bf16.
///
/// Each rank collects one part from all, sums it and hands it to all, which moves the least bytes.
/// A small tensor goes to all at once instead, which takes one round trip less.
class AllReduce final : public Collective {
 public:
  /// `scratch` grows as needed, and is in use until the sum is done.
  AllReduce(Tensor values, std::vector<std::byte>& scratch)
      : values_(std::move(values)), scratch_(&scratch) {}

 private:
  void begin(int phase, const Channel& channel, MPI_Request& request) override;
  void collect_parts(const Channel& channel, MPI_Request& request);
  void add_up(const Channel& channel, std::int64_t first, std::int64_t count) const;
  void* room_for(std::size_t bytes) const;

  Tensor values_;
  std::vector<std::byte>* scratch_;
  std::vector<int> counts_, offsets_, own_counts_, own_offsets_;
};

}  // namespace millrace::mpi
