#include <cstring>

#include <millrace/devices/mpi/module/requests.hpp>

namespace millrace::mpi {
namespace {

struct MessageHead {
  std::int64_t number;
  std::int32_t kind, code;
};

constexpr std::size_t longest_text = 16'000;

}  // namespace

Requests::Requests(const Channel& channel)
    : channel_(channel), incoming_(sizeof(MessageHead) + longest_text, '\0') {
  listen();
}

void Requests::send(int to, const Message& message) {
  const MessageHead head{message.number, static_cast<std::int32_t>(message.kind), message.code};
  std::string bytes(reinterpret_cast<const char*>(&head), sizeof head);
  bytes += message.text.substr(0, longest_text);
  for (int rank = to == to_all ? 0 : to; rank < (to == to_all ? channel_.size : to + 1); ++rank) {
    Outgoing& out = outgoing_.emplace_back(Outgoing{bytes});
    check(MPI_Isend(out.bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, rank, 0,
                    channel_.communicator, &out.request));
  }
}

std::optional<std::pair<int, Message>> Requests::receive() {
  MPI_Status status{};
  if (!is_done(listening_, &status)) return std::nullopt;
  int size = 0;
  check(MPI_Get_count(&status, MPI_BYTE, &size));
  MessageHead head{};
  std::memcpy(&head, incoming_.data(), sizeof head);
  Message message{static_cast<Message::Kind>(head.kind), head.number, head.code,
                  incoming_.substr(sizeof head, size - sizeof head)};
  listen();
  return std::pair(status.MPI_SOURCE, std::move(message));
}

bool Requests::has_sent_all() {
  while (!outgoing_.empty() && is_done(outgoing_.front().request)) outgoing_.pop_front();
  return outgoing_.empty();
}

void Requests::close() {
  MPI_Cancel(&listening_);
  MPI_Request_free(&listening_);
  for (Outgoing& out : outgoing_) MPI_Request_free(&out.request);
}

void Requests::listen() {
  check(MPI_Irecv(incoming_.data(), static_cast<int>(incoming_.size()), MPI_BYTE, MPI_ANY_SOURCE, 0,
                  channel_.communicator, &listening_));
}

}  // namespace millrace::mpi
