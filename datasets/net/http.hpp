#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include <millrace/datasets/download.hpp>

namespace millrace::detail {

class ResumableFile;

struct TransferFailure {
  std::string cause;
  /// Another try may end otherwise.
  bool transient = false;
  /// The server did not answer, so no other address on it is worth trying.
  bool silent = false;
  /// No connection came about: the name did not resolve, or connecting failed or took too long.
  /// A server that accepts and then stalls or hangs up is `silent`, but not this.
  bool unreachable = false;
  /// What was there before could not be continued, and is discarded.
  bool must_restart = false;
  /// The body stood still, and the server cannot send the rest alone.
  bool needs_patience = false;
  /// How long the server asks to be left alone.
  std::chrono::seconds retry_after{};
};

struct Response {
  std::optional<TransferFailure> failure;
  /// Of the last reply.
  long status = 0;
  std::string content_type;
  bool redirected = false;
  /// By lower-case name, each from the first reply that has it.
  std::map<std::string, std::string> headers;

  /// Empty if there is none.
  std::string header(const std::string& name) const;
};

struct Request {
  std::string url;
  /// What notices call it.
  std::string name;
  std::int64_t max_bytes = 0;
  std::chrono::seconds connect_timeout{}, stall_timeout{};
  /// A bearer token, for the server of `url` alone.
  std::string token;
  /// What the file must have, as `ALGORITHM:HEX`; empty if that is not known.
  std::function<std::string(const Response&)> checksum;
  /// The body is left out if the headers give a checksum.
  bool checksum_is_enough = false;
  /// Whether the server has been connected to before, so that there is a network.
  bool was_reached = false;
};

/// One try to complete `into` from the address, following redirects, and to verify its checksum.
/// A fault of the server or the network is returned; one of the disk is thrown.
Response transfer(const Request& request, ResumableFile& into);

/// One HEAD request, following redirects. It sets no `failure`; with no reply, the status is 0.
Response ask_for_headers(const Request& request);

std::string join_url(const std::string& address, const std::string& name);

/// `url` without a user name or password, for messages.
std::string without_credentials(std::string url);

}  // namespace millrace::detail
