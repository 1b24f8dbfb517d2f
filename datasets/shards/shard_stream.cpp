#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include <millrace/base/error.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/shards/shard_stream.hpp>

namespace millrace::detail {
namespace {

constexpr std::size_t stream_piece_bytes = 256 << 10;

/// Serves reads that follow each other, from the start, out of one request. `stream` pushes and its
/// readers pull, so that runs on a thread of its own.
class OneRequest final : public Object {
 public:
  explicit OneRequest(ObjectPtr object)
      : object_(std::move(object)),
        request_([this](const std::stop_token& stop) { fetch(stop); }) {}

  const std::string& name() const override { return object_->name(); }
  std::int64_t size() const override { return object_->size(); }
  std::string version() const override { return object_->version(); }
  bool is_remote() const override { return true; }
  void stream(std::int64_t offset, std::int64_t count, const ByteSink& sink) const override {
    object_->stream(offset, count, sink);
  }

  void read(std::int64_t /*offset*/, std::span<std::byte> into) const override {
    std::unique_lock lock(mutex_);
    wanted_ = into;
    changed_.notify_all();
    changed_.wait(lock, thread_stop_token(), [&] { return wanted_.empty() || failure_; });
    if (std::exchange(wanted_, {}).empty()) return;
    throw_if_cancelled();
    std::rethrow_exception(failure_);
  }

 private:
  void fetch(const std::stop_token& stop) try {
    thread_stop_token() = stop;
    object_->stream(0, size(), [&](std::span<const std::byte> bytes) {
      for (std::unique_lock lock(mutex_); !bytes.empty();) {
        changed_.wait(lock, stop, [&] { return !wanted_.empty(); });
        throw_if_cancelled();
        const std::size_t count = std::min(bytes.size(), wanted_.size());
        std::memcpy(wanted_.data(), bytes.data(), count);
        bytes = bytes.subspan(count);
        wanted_ = wanted_.subspan(count);
        if (wanted_.empty()) changed_.notify_all();
      }
    });
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }

  ObjectPtr object_;
  mutable std::mutex mutex_;
  mutable std::condition_variable_any changed_;
  /// What the reader still waits for.
  mutable std::span<std::byte> wanted_;
  std::exception_ptr failure_;
  std::jthread request_;
};

}  // namespace

ShardStream::ShardStream(ObjectPtr shard) : shard_(std::move(shard)) {
  constexpr std::size_t fetch_bytes = 2 << 20;
  if (!shard_->is_remote()) {
    advance(0);
    if (!is_gzipped(piece_) && !detail::is_compressed(piece_)) return;
  }
  const bool is_fetched = shard_->is_remote() && shard_->size() > 0;
  input_.emplace(is_fetched ? std::make_shared<OneRequest>(shard_) : shard_, fetch_bytes);
  piece_ = input_->head();
}

bool ShardStream::advance(std::int64_t offset) {
  // It holds the headers and the label that lie between two images.
  constexpr std::int64_t glance_bytes = 4 << 10;
  if (!input_) {
    piece_ = bytes_at(*shard_, offset, glance_bytes);
    piece_start_ = offset;
  } else if (!piece_.empty()) {
    piece_start_ += std::ssize(piece_);
    piece_.resize(stream_piece_bytes);
    piece_.resize(input_->read(piece_.data(), piece_.size()));
  }
  return !piece_.empty();
}

std::size_t ShardStream::read(std::int64_t offset, std::span<std::byte> into) {
  if (offset < piece_start_) throw Error(shard_->name() + ": cannot be read backwards");
  std::size_t filled = 0;
  while (filled < into.size()) {
    const std::int64_t at = offset + static_cast<std::int64_t>(filled);
    if (at - piece_start_ >= std::ssize(piece_)) {
      if (!advance(at)) break;
      continue;
    }
    const auto part = std::string_view(piece_).substr(at - piece_start_, into.size() - filled);
    std::memcpy(&into[filled], part.data(), part.size());
    filled += part.size();
  }
  return filled;
}

void ShardStream::copy_to(const ByteSink& sink) {
  for (; !piece_.empty(); advance(piece_start_ + std::ssize(piece_))) {
    sink(std::as_bytes(std::span(piece_)));
  }
}

}  // namespace millrace::detail
