#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <millrace/datasets/net/get.hpp>

namespace millrace::detail {

/// How to ask a web server or S3 for one thing. Many threads use it at once.
class Location {
 public:
  virtual ~Location() = default;

  /// Without credentials.
  virtual const std::string& name() const = 0;
  /// What tells it from others of the same name. It holds no secret.
  virtual std::string variant() const { return ""; }
  /// As `Object::with_login`.
  virtual std::string with_login(const std::string& other) const { return other; }
  virtual Get request() const = 0;
  /// Sees every reply, and may add to a failure's cause. True if `request` now gives a better one
  /// than `sent`, which failed.
  virtual bool learn(const Get& sent, GetReply& reply) const = 0;
  /// What the user can do about that status, which is 0 with no reply.
  virtual std::string cure(long status) const = 0;
};

struct Asking {
  /// Adds to the request of each try.
  std::function<void(Get&)> prepare;
  BodyReader reader;
  /// If not, a server that cannot be reached is not tried again.
  bool was_reached = true;
  /// The bytes still missing, if a try goes on where the last one ended. One that brings some is
  /// followed at once by the next, and counts as no retry.
  std::function<std::int64_t()> missing;
};

/// Tries until the body is whole or a failure is final.
GetReply ask_with_retries(const Location& location, const Asking& asking);

/// For a failure while objects are listed: `InputError` if the address or the credentials are at
/// fault, `NoNetworkError` if no server was reached, and else `DownloadError`.
[[noreturn]] void refuse_location(const Location& location, const GetReply& reply);

}  // namespace millrace::detail
