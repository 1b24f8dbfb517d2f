#include "datasets/loopback_server.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

namespace millrace::testing {
namespace {

void send_all(int connection, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto sent = send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent <= 0) return;
    bytes.remove_prefix(sent);
  }
}

std::string read_request(int connection) {
  std::string request;
  for (char byte = 0; !request.ends_with("\r\n\r\n") && recv(connection, &byte, 1, 0) == 1;) {
    request += byte;
  }
  return request;
}

void cut_to_range(Reply& reply, std::size_t offset, std::size_t end) {
  const std::size_t size = reply.body.size();
  end = std::min(end, size);
  reply.status = offset < size ? 206 : 416;
  reply.body.resize(end);
  reply.body.erase(0, offset);
  const std::string part =
      offset < size ? std::to_string(offset) + "-" + std::to_string(end - 1) : "*";
  reply.headers += "Content-Range: bytes " + part + "/" + std::to_string(size) + "\r\n";
}

void assign(const char* name, const std::optional<std::string>& value) {
  value ? setenv(name, value->c_str(), 1) : unsetenv(name);
}

}  // namespace

LoopbackServer::LoopbackServer() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(listener_, generic, size) != 0 || listen(listener_, SOMAXCONN) != 0 ||
      getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("cannot listen on 127.0.0.1");
  }
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  acceptor_ = std::thread([this] {
    std::vector<std::jthread> workers;
    for (int connection = 0;
         (connection = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      workers.emplace_back([this, connection] {
        answer(connection);
        close(connection);
      });
    }
  });
}

LoopbackServer::~LoopbackServer() {
  release();
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  close(listener_);
}

void LoopbackServer::serve(const std::string& path, Reply reply) {
  const std::scoped_lock lock(mutex_);
  replies_[path] = std::move(reply);
}

void LoopbackServer::serve_first(const std::string& path, const std::vector<Reply>& replies) {
  const std::scoped_lock lock(mutex_);
  first_replies_[path].assign(replies.begin(), replies.end());
}

void LoopbackServer::commit(const std::string& model, const std::string& id,
                            const std::map<std::string, std::string>& files) {
  const std::scoped_lock lock(mutex_);
  const std::string revisions = "/" + model + "/resolve/";
  const std::string header = "X-Repo-Commit: " + id + "\r\n";
  replies_[revisions] = {.status = 404, .headers = "X-Error-Code: RevisionNotFound\r\n"};
  for (const std::string& folder : {revisions + id + "/", revisions + "main/"}) {
    std::erase_if(replies_, [&](const auto& entry) { return entry.first.starts_with(folder); });
    replies_[folder] = {.status = 404, .headers = header + "X-Error-Code: EntryNotFound\r\n"};
    for (const auto& [name, body] : files) {
      replies_[folder + name] = {.body = body, .headers = header, .has_ranges = true};
    }
  }
}

void LoopbackServer::release() {
  const std::scoped_lock lock(mutex_);
  released_ = true;
  changed_.notify_all();
}

std::vector<std::string> LoopbackServer::requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

std::string LoopbackServer::last_request() const {
  const std::scoped_lock lock(mutex_);
  return last_request_;
}

std::vector<std::size_t> LoopbackServer::offsets() const {
  const std::scoped_lock lock(mutex_);
  return offsets_;
}

void LoopbackServer::wait_for_requests(std::size_t count) const {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return requests_.size() >= count; });
}

Reply LoopbackServer::standing_reply(const std::string& path) const {
  for (std::string key = path; !key.empty(); key.pop_back()) {
    if ((key == path || key.ends_with('/')) && replies_.contains(key)) return replies_.at(key);
  }
  return {.status = 404};
}

void LoopbackServer::answer(int connection) {
  const std::string request = read_request(connection);
  const auto start = request.find(' ') + 1;
  const std::string path = request.substr(start, request.find(' ', start) - start);
  std::unique_lock lock(mutex_);
  Reply reply = standing_reply(path);
  if (request.starts_with("HEAD")) {
    send_all(connection, "HTTP/1.1 " + std::to_string(reply.status) + " Reply\r\n" +
                             reply.head_headers + "\r\n");
    return;
  }
  if (std::deque<Reply>& first = first_replies_[path]; !first.empty()) {
    reply = std::move(first.front());
    first.pop_front();
  }
  if (request.find(reply.needs) == std::string::npos) reply = {.status = 401};
  constexpr std::string_view range = "\r\nRange: bytes=";
  const auto at = request.find(range);
  const std::size_t offset =
      at == std::string::npos ? 0 : std::stoul(request.substr(at + range.size()));
  offsets_.push_back(offset);
  requests_.push_back(path);
  last_request_ = request;
  changed_.notify_all();
  lock.unlock();
  if (reply.hang_up) return;
  if (reply.has_ranges && at != std::string::npos) {
    const std::size_t last = request.find('-', at) + 1;
    cut_to_range(reply, offset,
                 request[last] == '\r' ? std::string::npos : std::stoul(request.substr(last)) + 1);
  }
  if (!reply.hides_length) {
    reply.headers += "Content-Length: " + std::to_string(reply.body.size()) + "\r\n";
  }

  send_all(connection, "HTTP/1.1 " + std::to_string(reply.status) +
                           " Reply\r\nConnection: close\r\n" + reply.headers +
                           (reply.location.empty() ? "" : "Location: " + reply.location + "\r\n") +
                           "\r\n");
  const auto body = std::string_view(reply.body).substr(0, reply.cut_after);
  send_all(connection, body.substr(0, body.size() / 2));
  lock.lock();
  changed_.wait(lock, [&] { return released_ || !reply.held; });
  lock.unlock();
  send_all(connection, body.substr(body.size() / 2));
}

ScopedVariable::ScopedVariable(const char* name, const std::optional<std::string>& value)
    : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  assign(name, value);
}

ScopedVariable::~ScopedVariable() {
  assign(name_, before_);
}

}  // namespace millrace::testing
