#pragma once

// One GET whose body goes to memory, on a connection that is kept for the next.

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <millrace/datasets/net/http.hpp>

namespace millrace::detail {

struct AwsKeys {
  /// `id` is empty for anonymous access.
  std::string id, secret, session_token;

  bool operator==(const AwsKeys&) const = default;
};

struct Get {
  std::string url;
  /// As `FIRST-LAST`; empty for all.
  std::string range;
  /// Each as `Name: value`. They follow a redirect.
  std::vector<std::string> headers;
  /// A bearer token, for the server of `url` alone.
  std::string token;
  /// If set, the request is for S3, and follows no redirect, which would take the session token
  /// along.
  std::string s3_region;
  AwsKeys keys;
};

/// Its `headers` are those of the last reply alone.
struct GetReply : Response {
  /// Where the redirects led. It may hold a secret.
  std::string last_url;
  /// The start of the body, if the status is not 2xx. It may hold a secret.
  std::string error_body;
};

struct BodyReader {
  /// Sees a 2xx reply before its body, and may refuse it.
  std::function<std::optional<TransferFailure>(const GetReply&)> check;
  std::function<void(std::span<const std::byte>)> take;
};

/// A fault of the server or the network is returned. What `reader` throws is thrown, and so is an
/// `Error` as soon as the thread is cancelled.
GetReply get_once(const Get& get, const BodyReader& reader);

/// How long a `Get` may stand still. Tests shorten it.
std::chrono::seconds& get_stall_timeout();

}  // namespace millrace::detail
