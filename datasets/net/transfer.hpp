#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <millrace/datasets/download.hpp>
#include <millrace/datasets/net/cache_files.hpp>

namespace millrace::detail {

/// No server was reached, or the environment forbids downloads. A server's error is never this.
class NoNetworkError : public DownloadError {
 public:
  using DownloadError::DownloadError;
};

struct Request {
  std::string url;
  /// What progress notices call it.
  std::string name;
  std::int64_t max_bytes = 0;
  std::chrono::seconds connect_timeout{}, stall_timeout{};
  /// A bearer token, for the server of `url` alone.
  std::string token;
};

struct TransferFailure {
  std::string cause;
  /// The server did not answer, so no other address on it is worth trying.
  bool silent = false;
  /// No connection came about: the name did not resolve, or connecting failed or took too long.
  /// A server that accepts and then stalls or hangs up is `silent`, but not this.
  bool unreachable = false;
};

struct Answer {
  std::optional<TransferFailure> failure;
  /// Of the last reply.
  long status = 0;
  std::string content_type;
  bool redirected = false;
  /// By lower-case name, each from the first reply that has it.
  std::map<std::string, std::string> headers;
};

/// Writes what the address holds to `into`, following redirects.
/// A fault of the server or the network is returned; one of the disk is thrown.
Answer transfer(const Request& request, PartialFile& into);

/// Whether an environment variable is anything but empty, 0, false, no or off.
bool is_switched_on(const char* variable);

std::string join_url(const std::string& address, const std::string& name);

/// `url` without a user name or password, for messages.
std::string without_credentials(std::string url);

}  // namespace millrace::detail
