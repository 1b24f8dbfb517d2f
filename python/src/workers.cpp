#include "workers.hpp"

#include <algorithm>
#include <cerrno>
#include <span>
#include <utility>

#include <sys/socket.h>

#include <millrace/base/error.hpp>

namespace millrace::python {
namespace {

/// Calls `move` on what is left of `bytes`, until nothing is.
template <class Byte, class Move>
void transfer(std::span<Byte> bytes, const Move& move) {
  while (!bytes.empty()) {
    const ssize_t moved = move(bytes);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) throw SystemError("a worker process has ended");
    bytes = bytes.subspan(moved);
  }
}

void send_all(int socket, std::span<const std::byte> bytes) {
  transfer(bytes, [=](auto rest) { return send(socket, rest.data(), rest.size(), MSG_NOSIGNAL); });
}

void receive_all(int socket, std::span<std::byte> bytes) {
  transfer(bytes, [=](auto rest) { return recv(socket, rest.data(), rest.size(), MSG_WAITALL); });
}

}  // namespace

// With more calls than the run has threads, they wait on threads of their own from the start.
AskWorkers::AskWorkers(std::vector<int> sockets, int threads)
    : options_{.concurrency = std::max<int>(sockets.size(), threads + 1), .waits = true} {
  answers_->keep(sockets.size() + 2);
  idle_->count = static_cast<int>(sockets.size());
  idle_->sockets = std::move(sockets);
}

bool AskWorkers::admit(const HostBatch& /*batch*/) {
  if (idle_->count == 0) return false;
  --idle_->count;
  return true;
}

HostBatch AskWorkers::operator()(HostBatch batch) {
  std::unique_lock lock(idle_->mutex);
  const int socket = idle_->sockets.back();
  idle_->sockets.pop_back();
  lock.unlock();

  const std::vector<Image> images = std::move(batch.images);
  std::vector<Row> rows;
  rows.reserve(batch.ids.size());
  for (std::size_t i = 0; i < batch.ids.size(); ++i) {
    rows.push_back(images.empty() ? Row{batch.ids[i], batch.keys[i]}
                                  : Row{batch.ids[i], batch.keys[i], images[i].height,
                                        images[i].width, images[i].channels});
  }
  std::uint64_t count = rows.size();
  send_all(socket, std::as_bytes(std::span(&count, 1)));
  send_all(socket, std::as_bytes(std::span(rows)));
  for (const Image& image : images) send_all(socket, std::as_bytes(std::span(image.pixels)));

  receive_all(socket, std::as_writable_bytes(std::span(&count, 1)));
  // Answers of equal batches differ by a few bytes, and should still fit one another's memory.
  batch.reply = answers_->take((count | 0xFFFFU) + 1);
  batch.reply.size = count;
  receive_all(socket, {batch.reply.bytes.get(), count});

  lock.lock();
  idle_->sockets.push_back(socket);
  ++idle_->count;
  return batch;
}

}  // namespace millrace::python
