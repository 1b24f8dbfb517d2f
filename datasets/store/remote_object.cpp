#include <algorithm>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/process_mark.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/net/curl_handle.hpp>
#include <millrace/datasets/store/remote_object.hpp>

namespace millrace::detail {
namespace {

/// The bytes that a reply holds. Each number is -1 if the reply does not say.
struct SentRange {
  explicit SentRange(const GetReply& reply)
      : length(number_after("", reply.header("content-length"))) {
    const std::string range = reply.header("content-range");
    if (reply.status == 200 && range.empty()) {
      first = 0;
      last = length - 1;
      total = length;
      return;
    }
    first = number_after("bytes ", range);
    last = number_after("-", range);
    total = number_after("/", range);
  }

  /// A server may send less than was asked for.
  bool starts(std::int64_t from, std::int64_t end) const {
    return first == from && last >= first && last < end &&
           (length < 0 || length == last - first + 1);
  }

  std::int64_t length, first = -1, last = -1, total = -1;
};

/// A proxy may mark it as weak, and some listings leave out the quotes.
std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

TransferFailure wrong_range(const GetReply& reply, bool may_pass) {
  return {.cause = reply.status == 206
                       ? "the server sent another range than was asked for"
                       : fmt::format("the server answered a request for a range with HTTP {}",
                                     reply.status),
          .transient = may_pass};
}

class RemoteObject final : public Object {
 public:
  RemoteObject(std::shared_ptr<const Location> location, ObjectState state)
      : location_(std::move(location)), state_(std::move(state)) {}

  const std::string& name() const override { return location_->name(); }
  std::int64_t size() const override { return state_.size; }
  bool is_remote() const override { return true; }
  std::string variant() const override { return location_->variant(); }
  std::string with_login(const std::string& other) const override {
    return location_->with_login(other);
  }

  std::string version() const override {
    if (size() == 0) return "empty";
    static const std::string of_this_process = new_process_mark();
    const std::string stamp = state_.etag.empty() ? state_.modified : bare_etag(state_.etag);
    return fmt::format("{} {} {}", size(), stamp.empty() ? of_this_process : stamp,
                       location_->variant());
  }

  void read(std::int64_t offset, std::span<std::byte> into) const override {
    stream(offset, std::ssize(into), [&](std::span<const std::byte> bytes) {
      std::memcpy(into.data(), bytes.data(), bytes.size());
      into = into.subspan(bytes.size());
    });
  }

  void stream(std::int64_t offset, std::int64_t count, const ByteSink& sink) const override {
    if (count == 0) return;
    const std::int64_t end = offset + count;
    std::int64_t reply_end = 0;
    const auto prepare = [&](Get& get) {
      get.range = fmt::format("{}-{}", offset, end - 1);
      pin(get);
    };
    const auto check = [&](const GetReply& reply) -> std::optional<TransferFailure> {
      const SentRange sent(reply);
      if (has_changed(reply, sent)) fail_as_changed();
      if (sent.total != size() || !sent.starts(offset, end)) return wrong_range(reply, true);
      reply_end = sent.last + 1;
      return std::nullopt;
    };
    const auto take = [&](std::span<const std::byte> bytes) {
      bytes = bytes.first(std::min(std::ssize(bytes), reply_end - offset));
      offset += std::ssize(bytes);
      if (!bytes.empty()) sink(bytes);
    };
    const GetReply reply = ask_with_retries(
        *location_,
        {.prepare = prepare, .reader = {check, take}, .missing = [&] { return end - offset; }});
    if (reply.status == 412 || reply.status == 416) fail_as_changed();
    if (!reply.failure) return;
    throw DownloadError(fmt::format("{}: cannot be read at byte {} ({}); {}", name(), offset,
                                    reply.failure->cause, location_->cure(reply.status)));
  }

 private:
  void pin(Get& get) const {
    if (state_.etag.starts_with('"')) {
      get.headers.push_back("If-Match: " + state_.etag);
    } else if (!state_.modified.empty()) {
      get.headers.push_back("If-Unmodified-Since: " + state_.modified);
    }
  }

  /// Not every server heeds a condition.
  bool has_changed(const GetReply& reply, const SentRange& sent) const {
    if (reply.status == 206 && sent.total >= 0 && sent.total != size()) return true;
    const std::string etag = reply.header("etag");
    if (!etag.empty() && !state_.etag.empty()) return bare_etag(etag) != bare_etag(state_.etag);
    const std::string modified = reply.header("last-modified");
    return !modified.empty() && !state_.modified.empty() && modified != state_.modified;
  }

  [[noreturn]] void fail_as_changed() const {
    throw Error(fmt::format(
        "{}: changed while it was in use; put it back as it was, and run the same command again",
        name()));
  }

  std::shared_ptr<const Location> location_;
  ObjectState state_;
};

std::optional<TransferFailure> check_first_byte(const GetReply& reply) {
  if (reply.content_type.starts_with("text/html"))
    return TransferFailure{"a web page came instead of a file"};
  const SentRange sent(reply);
  if (sent.total == 0 || (sent.total > 0 && sent.starts(0, 1))) return std::nullopt;
  // A cache may send all of a file that it does not hold yet.
  return wrong_range(reply, reply.status == 206 || reply.header("accept-ranges") == "bytes");
}

}  // namespace

ObjectPtr remote_object(std::shared_ptr<const Location> location, ObjectState state) {
  return std::make_shared<RemoteObject>(std::move(location), std::move(state));
}

ProbedObject probe_object(const std::shared_ptr<const Location>& location, bool was_reached) {
  const GetReply reply =
      ask_with_retries(*location, {.prepare = [](Get& get) { get.range = "0-0"; },
                                   .reader = {check_first_byte, [](std::span<const std::byte>) {}},
                                   .was_reached = was_reached});
  if (reply.status == 416) return {remote_object(location, {})};
  if (reply.failure) return {.reply = reply};
  const ObjectState state{SentRange(reply).total, reply.header("etag"),
                          reply.header("last-modified")};
  if (state.etag.empty() && state.modified.empty()) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      notice(fmt::format(
          "{}: the server gives no ETag or Last-Modified, so only a change of size is noticed, and "
          "each process fetches for itself",
          location->name()));
    });
  }
  return {remote_object(location, state)};
}

}  // namespace millrace::detail
