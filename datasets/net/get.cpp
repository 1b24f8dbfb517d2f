#include <array>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <utility>

#include <fmt/format.h>
#include <unistd.h>

#include <millrace/datasets/net/cancel.hpp>
#include <millrace/datasets/net/curl_handle.hpp>
#include <millrace/datasets/net/fork_safe_mutex.hpp>
#include <millrace/datasets/net/get.hpp>
#include <millrace/datasets/net/giving_up.hpp>

namespace millrace::detail {
namespace {

/// Runs one transfer on a multi handle, which holds open connections and is lent by a pool.
class PooledTransfer {
 public:
  explicit PooledTransfer(CURL* curl) : curl_(curl), multi_(borrow()) {
    if (multi_ == nullptr) throw SystemError("libcurl cannot start; raise `ulimit -n`");
    curl_multi_add_handle(multi_, curl_);
  }
  PooledTransfer(const PooledTransfer&) = delete;
  PooledTransfer& operator=(const PooledTransfer&) = delete;
  ~PooledTransfer() {
    curl_multi_remove_handle(multi_, curl_);
    const std::scoped_lock lock(fork_safe_mutex());
    pool()[getpid()].push_back(multi_);
  }

  CURLcode run() {
    const std::stop_callback wake(thread_stop_token(), [this] { curl_multi_wakeup(multi_); });
    const auto start = std::chrono::steady_clock::now();
    int count = 0;
    while (curl_multi_perform(multi_, &count) == CURLM_OK && count > 0) {
      throw_if_cancelled();
      give_up_if_stopping(std::chrono::steady_clock::now() - start);
      curl_multi_poll(multi_, nullptr, 0, 1000, nullptr);
    }
    const CURLMsg* done = curl_multi_info_read(multi_, &count);
    return done != nullptr ? done->data.result : CURLE_RECV_ERROR;
  }

 private:
  /// The idle handles. A forked child must neither use nor close its parent's connections.
  using Pool = std::map<pid_t, std::vector<CURLM*>>;

  /// Never destroyed, as a fetch may still run while the process exits.
  static Pool& pool() {
    static Pool& shared = *new Pool;
    return shared;
  }

  static CURLM* borrow() {
    std::unique_lock lock(fork_safe_mutex());
    std::vector<CURLM*>& idle = pool()[getpid()];
    if (idle.empty()) {
      lock.unlock();
      return curl_multi_init();
    }
    CURLM* multi = idle.back();
    idle.pop_back();
    return multi;
  }

  CURL* curl_;
  CURLM* multi_;
};

class GetTransfer {
 public:
  GetTransfer(const Get& get, const BodyReader& reader)
      : reader_(reader),
        curl_(handle_for({.url = get.url,
                          .connect_timeout = std::chrono::seconds(10),
                          .stall_timeout = get_stall_timeout(),
                          .token = get.token})) {
    CURL* curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 0L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 64L << 10U);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail_.data());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    if (!get.range.empty()) curl_easy_setopt(curl, CURLOPT_RANGE, get.range.c_str());
    for (const std::string& header : get.headers) add_header(header);
    if (!get.s3_region.empty()) set_up_for_s3(get);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
  }

  GetReply run() {
    const CURLcode result = PooledTransfer(curl_.get()).run();
    if (error_) std::rethrow_exception(error_);
    if (!has_begun_ && result == CURLE_OK) begin();
    if (reply_.failure || result == CURLE_OK) return std::move(reply_);
    reply_.failure =
        result == CURLE_PARTIAL_FILE
            ? TransferFailure{.cause = "the connection was cut off", .transient = true}
            : network_failure(curl_.get(), result, response_of(curl_.get()), detail_.data());
    return std::move(reply_);
  }

 private:
  void add_header(const std::string& header) {
    headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
  }

  void set_up_for_s3(const Get& get) {
    CURL* curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 0L);
    if (get.keys.id.empty()) return;
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", get.s3_region).c_str());
    curl_easy_setopt(curl, CURLOPT_USERNAME, get.keys.id.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, get.keys.secret.c_str());
    add_header("x-amz-content-sha256: UNSIGNED-PAYLOAD");
    if (!get.keys.session_token.empty())
      add_header("x-amz-security-token: " + get.keys.session_token);
  }

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t count, void* context) {
    auto& self = *static_cast<GetTransfer*>(context);
    try {
      return self.take({data, count}) ? count : 0;
    } catch (...) {
      self.error_ = std::current_exception();
      return 0;
    }
  }

  bool take(std::string_view bytes) {
    if (!has_begun_) begin();
    if (!is_success()) return (reply_.error_body += bytes).size() < (16U << 10U);
    if (!reply_.failure) reader_.take(std::as_bytes(std::span(bytes)));
    return !reply_.failure;
  }

  bool is_success() const { return reply_.status / 100 == 2; }

  void begin() {
    has_begun_ = true;
    CURL* curl = curl_.get();
    static_cast<Response&>(reply_) = response_of(curl);
    for (auto& [name, value] : reply_.headers) value = last_header(curl, name.c_str());
    reply_.last_url = info_of<const char*>(curl, CURLINFO_EFFECTIVE_URL);
    reply_.failure = is_success() ? reader_.check(reply_) : status_failure(curl, reply_.status);
  }

  const BodyReader& reader_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  CurlHandle curl_;
  GetReply reply_;
  bool has_begun_ = false;
  /// Kept here because an exception must not cross libcurl.
  std::exception_ptr error_;
};

}  // namespace

GetReply get_once(const Get& get, const BodyReader& reader) {
  throw_if_cancelled();
  return GetTransfer(get, reader).run();
}

std::chrono::seconds& get_stall_timeout() {
  static std::chrono::seconds timeout(20);
  return timeout;
}

}  // namespace millrace::detail
