#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace millrace::testing {

struct Reply {
  std::string body;
  int status = 200;
  /// Where a redirect leads.
  std::string location;
  /// Closes the connection after this many bytes of the body.
  std::size_t cut_after = std::string::npos;
  /// Sends half of the body, and the rest after `release`.
  bool held = false;
  /// Closes the connection without a word.
  bool hang_up = false;
  /// More header lines, each ending in "\r\n".
  std::string headers;
  /// Answers a `Range` with 206 or 416. `cut_after` and `held` count from there.
  bool has_ranges = false;
  /// Sends no Content-Length, so that closing the connection ends the body.
  bool hides_length = false;
  /// The header lines for a HEAD request, which gets no others.
  std::string head_headers;
  /// A request whose text lacks this gets status 401.
  std::string needs;
};

/// An HTTP server on a free port of 127.0.0.1. A path with no reply gets status 404.
/// HEAD requests get the reply of `serve`, and are not recorded.
class LoopbackServer {
 public:
  LoopbackServer();
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer();

  /// `http://127.0.0.1:PORT`
  const std::string& url() const { return url_; }
  /// A path that ends in a slash stands for all below it that have no reply of their own.
  void serve(const std::string& path, Reply reply);
  /// For one request each, in order, before the reply of `serve`.
  void serve_first(const std::string& path, const std::vector<Reply>& replies);
  /// Acts as the Hugging Face hub after a commit to the main branch of `model`, with these files.
  void commit(const std::string& model, const std::string& id,
              const std::map<std::string, std::string>& files);
  void release();
  /// The paths asked for so far, in order.
  std::vector<std::string> requests() const;
  /// The whole text of the last request, with its headers.
  std::string last_request() const;
  /// The first byte that each request so far has asked for.
  std::vector<std::size_t> offsets() const;
  void wait_for_requests(std::size_t count) const;

 private:
  Reply standing_reply(const std::string& path) const;
  void answer(int connection);

  int listener_;
  std::string url_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::map<std::string, Reply> replies_;
  std::map<std::string, std::deque<Reply>> first_replies_;
  std::vector<std::size_t> offsets_;
  std::vector<std::string> requests_;
  std::string last_request_;
  bool released_ = false;
  std::thread acceptor_;
};

/// Sets or unsets an environment variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::optional<std::string>& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace millrace::testing
