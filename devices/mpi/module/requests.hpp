#pragma once

#include <list>
#include <optional>
#include <string>
#include <utility>

#include <millrace/devices/mpi/module/collectives.hpp>
#include <millrace/devices/mpi/module/message.hpp>

namespace millrace::mpi {

/// The non-blocking MPI requests that carry messages. No call waits for another rank, so a dead one
/// holds nothing up.
class Requests {
 public:
  explicit Requests(const Channel& channel);

  /// A long text is cut.
  void send(int to, const Message& message);
  /// The next message that has come, and its sender.
  std::optional<std::pair<int, Message>> receive();
  bool has_sent_all();
  /// Before MPI ends.
  void close();

 private:
  struct Outgoing {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void listen();

  Channel channel_;
  std::list<Outgoing> outgoing_;
  std::string incoming_;
  MPI_Request listening_ = MPI_REQUEST_NULL;
};

}  // namespace millrace::mpi
