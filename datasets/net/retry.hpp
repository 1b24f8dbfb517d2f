#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include <millrace/datasets/net/http.hpp>

namespace millrace::detail {

struct RetryOutcome {
  /// Of the last try.
  Response response;
  /// The index of the request that worked.
  std::size_t source = 0;
  /// If none did: each address with its last failure.
  std::string causes;
  /// No server was ever reached.
  bool lacks_network = false;
};

/// Completes `into` from any of `requests`, which are addresses of the same file. They are tried in
/// turn, and those whose failure may pass are tried again after a pause that doubles, up to
/// MILLRACE_RETRIES times since the file last grew. A server that was never reached is not.
RetryOutcome transfer_with_retries(std::vector<Request> requests, ResumableFile& into,
                                   bool are_on_one_server = false);

/// MILLRACE_RETRIES.
int allowed_retries();
/// The pause after so many retries without progress.
std::chrono::seconds back_off(int retries);
/// Makes the failure final if the server asks for more than ten minutes.
void end_if_wait_is_too_long(TransferFailure& failure);
/// Waits up to a tenth longer, so that processes which failed together do not return together.
void pause_before_retry(std::chrono::seconds wait);

/// How the pauses are spent. Tests replace it.
std::function<void(std::chrono::milliseconds)>& retry_sleep();

}  // namespace millrace::detail
