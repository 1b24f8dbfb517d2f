#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include <archive.h>
#include <zlib.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/shards/shard_stream.hpp>

namespace millrace::detail {
namespace {

using StreamPieces = std::function<std::string_view()>;

constexpr std::int64_t stream_piece_bytes = 256 << 10;
/// It holds the headers and the label that lie between two images.
constexpr std::int64_t stream_glance_bytes = 4 << 10;

void read_into(const Object& object, std::int64_t offset, std::int64_t most, std::string& text) {
  text.resize(std::clamp<std::int64_t>(object.size() - offset, 0, most));
  if (!text.empty()) object.read(offset, std::as_writable_bytes(std::span(text)));
}

/// `Object::stream` pushes and the unpackers pull, so the request runs on a thread of its own.
class RequestPieces {
 public:
  explicit RequestPieces(const ObjectPtr& object)
      : request_([this, object](const std::stop_token& stop) { fetch(*object, stop); }),
        passes_stop_on_(thread_stop_token(), [this] { request_.request_stop(); }) {}

  std::string_view next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty() || has_ended_; });
    if (failure_) std::rethrow_exception(failure_);
    taken_.swap(ready_);
    ready_.clear();
    changed_.notify_all();
    return taken_;
  }

 private:
  void fetch(const Object& object, const std::stop_token& stop) {
    thread_stop_token() = stop;
    std::string filling;
    const auto hand_over = [&] {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, stop, [&] { return ready_.empty(); });
      if (stop.stop_requested()) throw Error(object.name() + ": reading was cancelled");
      ready_.swap(filling);
      changed_.notify_all();
    };
    std::exception_ptr failure;
    try {
      object.stream(0, object.size(), [&](std::span<const std::byte> bytes) {
        filling += as_text(bytes);
        if (std::ssize(filling) >= stream_piece_bytes) hand_over();
      });
      hand_over();
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    failure_ = failure;
    has_ended_ = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::string ready_, taken_;
  bool has_ended_ = false;
  std::exception_ptr failure_;
  std::jthread request_;
  std::stop_callback<std::function<void()>> passes_stop_on_;
};

StreamPieces stored_pieces(const ObjectPtr& object) {
  if (object->is_remote() && object->size() > 0) {
    return [request = std::make_shared<RequestPieces>(object)] { return request->next(); };
  }
  return [object, at = std::int64_t{0}, piece = std::string()]() mutable -> std::string_view {
    read_into(*object, at, stream_piece_bytes, piece);
    at += std::ssize(piece);
    return piece;
  };
}

/// libarchive does not compare gzip's checksum, so zlib unpacks it.
class GzipPieces {
 public:
  GzipPieces(std::string name, std::string_view first, StreamPieces rest)
      : name_(std::move(name)), input_(first), rest_(std::move(rest)) {
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  GzipPieces(const GzipPieces&) = delete;
  GzipPieces& operator=(const GzipPieces&) = delete;
  ~GzipPieces() { inflateEnd(&stream_); }

  std::string_view next() {
    stream_.next_out = reinterpret_cast<Bytef*>(output_.data());
    stream_.avail_out = output_.size();
    while (stream_.avail_out == output_.size()) {
      if (input_.empty()) input_ = rest_();
      if (is_between_members_) {
        if (input_.empty()) break;
        // Tape drives and some tar programs pad with zeros.
        input_.remove_prefix(std::min(input_.find_first_not_of('\0'), input_.size()));
        if (input_.empty()) continue;
        inflateReset(&stream_);
      }
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input_.data()));
      stream_.avail_in = input_.size();
      const int status = inflate(&stream_, Z_NO_FLUSH);
      input_.remove_prefix(input_.size() - stream_.avail_in);
      is_between_members_ = status == Z_STREAM_END;
      if (status == Z_OK || is_between_members_) continue;
      refuse(name_, "the gzip data {}; download or copy the file again",
             status == Z_BUF_ERROR ? "ends early, so the file is cut off" : "is damaged");
    }
    return {output_.data(), output_.size() - stream_.avail_out};
  }

 private:
  std::string name_;
  std::string_view input_;
  StreamPieces rest_;
  std::string output_ = std::string(stream_piece_bytes, '\0');
  z_stream stream_{};
  bool is_between_members_ = false;
};

class FilteredPieces {
 public:
  FilteredPieces(std::string name, std::string_view first, StreamPieces rest)
      : name_(std::move(name)),
        first_(first),
        rest_(std::move(rest)),
        archive_(archive_read_new(), archive_read_free) {
    for (const auto support : {archive_read_support_format_raw, archive_read_support_format_empty,
                               archive_read_support_filter_bzip2, archive_read_support_filter_xz,
                               archive_read_support_filter_zstd}) {
      support(archive_.get());
    }
    if (archive_read_open(archive_.get(), this, nullptr, supply, nullptr) != ARCHIVE_OK) fail();
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status < ARCHIVE_OK) fail();
    has_ended_ = status == ARCHIVE_EOF;
  }

  std::string_view next() {
    const void* block = nullptr;
    std::size_t size = 0;
    for (la_int64_t offset = 0; size == 0 && !has_ended_;) {
      const int status = archive_read_data_block(archive_.get(), &block, &size, &offset);
      if (status < ARCHIVE_OK) fail();
      has_ended_ = status == ARCHIVE_EOF;
    }
    return {static_cast<const char*>(block), size};
  }

 private:
  static la_ssize_t supply(archive* /*reader*/, void* context, const void** block) {
    auto& self = *static_cast<FilteredPieces*>(context);
    try {
      const auto piece = self.first_.empty() ? self.rest_() : std::exchange(self.first_, {});
      *block = piece.data();
      return std::ssize(piece);
    } catch (...) {
      self.failure_ = std::current_exception();
      return -1;
    }
  }

  [[noreturn]] void fail() const {
    if (failure_) std::rethrow_exception(failure_);
    const char* cause = archive_error_string(archive_.get());
    refuse(name_, "the compressed data is damaged or cut off ({}); download or copy the file again",
           cause != nullptr ? cause : "no cause is known");
  }

  std::string name_;
  std::string_view first_;
  StreamPieces rest_;
  std::exception_ptr failure_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  bool has_ended_ = false;
};

template <class Unpacker>
StreamPieces unpacked_pieces(const std::string& name, std::string_view first, StreamPieces rest) {
  return [unpacker = std::make_shared<Unpacker>(name, first, std::move(rest))] {
    return unpacker->next();
  };
}

bool starts_as_gzip(std::string_view head) {
  return head.starts_with("\x1f\x8b");
}

}  // namespace

ShardStream::ShardStream(ObjectPtr shard) : shard_(std::move(shard)) {
  if (!shard_->is_remote()) {
    advance(0);
    if (!starts_as_gzip(piece_) && !detail::is_compressed(piece_)) return;
  }
  next_piece_ = stored_pieces(shard_);
  buffer_ = next_piece_();
  piece_ = buffer_;
  is_compressed_ = starts_as_gzip(piece_) || detail::is_compressed(piece_);
  if (!is_compressed_) return;
  const auto unpack =
      starts_as_gzip(piece_) ? unpacked_pieces<GzipPieces> : unpacked_pieces<FilteredPieces>;
  next_piece_ = unpack(shard_->name(), piece_, std::move(next_piece_));
  piece_ = next_piece_();
}

bool ShardStream::advance(std::int64_t offset) {
  if (next_piece_) {
    if (piece_.empty()) return false;
    piece_start_ += std::ssize(piece_);
    piece_ = next_piece_();
  } else {
    read_into(*shard_, offset, stream_glance_bytes, buffer_);
    piece_start_ = offset;
    piece_ = buffer_;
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
    const std::string_view part = piece_.substr(at - piece_start_, into.size() - filled);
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

std::string start_of(const Object& object, std::int64_t most) {
  std::string text;
  read_into(object, 0, most, text);
  return text;
}

}  // namespace millrace::detail
