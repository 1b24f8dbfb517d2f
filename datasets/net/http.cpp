#include <algorithm>
#include <array>
#include <charconv>
#include <exception>
#include <memory>
#include <string_view>

#include <curl/curl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/http.hpp>
#include <millrace/datasets/net/resumable_file.hpp>

namespace millrace::detail {
namespace {

/// libcurl's built-in path is gone once the program is moved, and lacks a site's own authorities.
std::string certificate_file() {
  for (const char* variable : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    if (std::string file = environment(variable); !file.empty()) return file;
  }
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(file, R_OK) == 0) return file;
  }
  return {};
}

using CurlHandle = std::unique_ptr<CURL, void (*)(CURL*)>;

CurlHandle handle_for(const Request& request) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CurlHandle handle(curl_easy_init(), curl_easy_cleanup);
  if (started != CURLE_OK || !handle) throw DownloadError("libcurl cannot start");
  CURL* curl = handle.get();
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https,file");
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "millrace");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  // Without this, a time-out still waits for a name look-up that hangs.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{request.connect_timeout.count()});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{request.stall_timeout.count()});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1000L);
  if (const std::string file = certificate_file(); !file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, file.c_str());
  }
  if (const std::string folder = environment("SSL_CERT_DIR"); !folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
  }
  if (!request.token.empty()) {
    // libcurl drops it at a redirect to another host, port or scheme.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  return handle;
}

/// `Value` is the type that libcurl documents for `what`.
template <class Value>
Value info_of(CURL* curl, CURLINFO what) {
  Value value{};
  curl_easy_getinfo(curl, what, &value);
  return value;
}

Response response_of(CURL* curl) {
  const long redirects = info_of<long>(curl, CURLINFO_REDIRECT_COUNT);
  const char* type = info_of<const char*>(curl, CURLINFO_CONTENT_TYPE);
  Response response{.status = info_of<long>(curl, CURLINFO_RESPONSE_CODE),
                    .content_type = type != nullptr ? lower_case(type) : "",
                    .redirected = redirects > 0};
  for (int hop = 0; hop <= redirects; ++hop) {
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl, CURLH_HEADER, hop, header)) != nullptr;) {
      response.headers.try_emplace(lower_case(header->name), header->value);
    }
  }
  return response;
}

std::string last_header(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                 : "";
}

/// -1 if there is none.
std::int64_t number_after(std::string_view mark, std::string_view text) {
  std::int64_t number = -1;
  if (const auto at = text.find(mark); at != std::string_view::npos) {
    std::from_chars(text.data() + at + mark.size(), text.data() + text.size(), number);
  }
  return number;
}

/// Hugging Face says it as `RateLimit: "resolvers";r=0;t=SECONDS`.
std::chrono::seconds retry_after(CURL* curl) {
  const std::string limit = last_header(curl, "RateLimit");
  return std::chrono::seconds(
      std::max(info_of<curl_off_t>(curl, CURLINFO_RETRY_AFTER),
               number_after("r=", limit) == 0 ? number_after("t=", limit) : 0));
}

bool is_transient_status(long status) {
  return status == 408 || status == 425 || status == 429 ||
         (status >= 500 && status != 501 && status != 505 && status != 511);
}

TransferFailure network_failure(CURL* curl, CURLcode result, const Response& response,
                                const char* detail) {
  constexpr std::array no_connection{CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_RESOLVE_PROXY,
                                     CURLE_COULDNT_CONNECT};
  constexpr std::array broken_connection{
      CURLE_OPERATION_TIMEDOUT, CURLE_GOT_NOTHING, CURLE_SEND_ERROR,  CURLE_RECV_ERROR,
      CURLE_SSL_CONNECT_ERROR,  CURLE_HTTP2,       CURLE_HTTP2_STREAM};
  const long proxy_status = info_of<long>(curl, CURLINFO_HTTP_CONNECTCODE);
  const bool timed_out = result == CURLE_OPERATION_TIMEDOUT;
  const bool never_connected =
      std::ranges::count(no_connection, result) > 0 || proxy_status >= 500 ||
      (timed_out && info_of<curl_off_t>(curl, CURLINFO_CONNECT_TIME_T) == 0);
  return {.cause = detail[0] != '\0' ? detail : curl_easy_strerror(result),
          .transient = proxy_status >= 400
                           ? is_transient_status(proxy_status)
                           : never_connected || std::ranges::count(broken_connection, result) > 0,
          .silent = timed_out || (response.status == 0 && result != CURLE_FILE_COULDNT_READ_FILE),
          .unreachable = never_connected && !response.redirected,
          .needs_patience =
              timed_out && response.status == 200 && last_header(curl, "Accept-Ranges") != "bytes"};
}

/// Takes the body of one reply, from its start or as the rest of what the file holds.
class BodyReceiver {
 public:
  BodyReceiver(CURL* curl, const Request& request, ResumableFile& into)
      : curl_(curl),
        request_(request),
        into_(into),
        offset_(into.can_resume() && !request.url.starts_with("file:") ? into.size() : 0) {
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    if (offset_ > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", offset_).c_str());
  }

  std::optional<TransferFailure> finish(CURLcode result, const Response& response,
                                        const char* detail) {
    if (error_) std::rethrow_exception(error_);
    if (result == CURLE_OK && !has_begun_) begin();
    if (refusal_ || is_left_out_) return refusal_;
    if (result == CURLE_HTTP_RETURNED_ERROR && response.status >= 400)
      return http_failure(response);
    if (result == CURLE_PARTIAL_FILE) return cut_off();
    if (result != CURLE_OK) return network_failure(curl_, result, response, detail);
    if (into_.size() < total_) return cut_off();
    if (into_.is_lost()) return restart("another process has taken the download over");
    if (checksum_.empty() || has_checksum(into_.path(), checksum_)) return std::nullopt;
    if (response.status == 206) return restart("wrong checksum after resuming");
    // With no length and no chunks, a broken connection looks like the end.
    if (response.status == 200 && total_ < 0 && last_header(curl_, "Transfer-Encoding").empty() &&
        !is_web_page(response)) {
      return cut_off();
    }
    into_.discard();
    return TransferFailure{"wrong checksum"};
  }

 private:
  static constexpr std::chrono::seconds progress_interval{3};

  static bool is_web_page(const Response& response) {
    return response.content_type.starts_with("text/html");
  }

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t count, void* context) {
    auto& self = *static_cast<BodyReceiver*>(context);
    try {
      return self.take({data, count}) ? count : 0;
    } catch (...) {
      self.error_ = std::current_exception();
      return 0;
    }
  }

  bool take(std::span<const char> bytes) {
    if (!has_begun_) begin();
    if (refusal_ || is_left_out_) return false;
    if (into_.size() + std::ssize(bytes) > request_.max_bytes) {
      into_.discard();
      refusal_ = {fmt::format("longer than the {} bytes expected", request_.max_bytes)};
      return false;
    }
    into_.append(bytes);
    if (const auto now = std::chrono::steady_clock::now(); now >= next_progress_) {
      next_progress_ = now + progress_interval;
      notice(fmt::format(
          "  {}: {:.1f}{} MB", request_.name, static_cast<double>(into_.size()) / 1e6,
          total_ < 0 ? "" : fmt::format(" of {:.1f}", static_cast<double>(total_) / 1e6)));
    }
    return true;
  }

  void begin() {
    has_begun_ = true;
    const Response response = response_of(curl_);
    const bool is_rest = response.status == 206 && offset_ > 0;
    const std::string range = last_header(curl_, "Content-Range");
    checksum_ = request_.checksum(response);
    total_ = is_rest ? number_after("/", range)
                     : info_of<curl_off_t>(curl_, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T);
    if (response.status > 200 && !is_rest) {
      refusal_ = {fmt::format("HTTP {}", response.status)};
    } else if (is_web_page(response) && (checksum_.empty() || (offset_ > 0 && !is_rest))) {
      refusal_ = {"a web page came instead"};
    } else if (request_.checksum_is_enough && !checksum_.empty()) {
      is_left_out_ = true;
    } else if (!is_rest) {
      into_.start(version(response));
    } else if (number_after("bytes ", range) != offset_) {
      refusal_ = restart("the server sent another part than was asked for");
    } else if (!into_.is_of(version(response))) {
      refusal_ = restart("the file has changed on the server");
    } else {
      notice(fmt::format("  {}: resuming after {} bytes", request_.name, offset_));
    }
  }

  /// What tells this content from any other; empty if nothing does. It is compared here, and not
  /// by the server through If-Range, as a checksum also holds across mirrors and CDN nodes.
  std::string version(const Response& response) const {
    if (!checksum_.empty()) return checksum_;
    for (const std::string& tag : {response.header("x-linked-etag"), last_header(curl_, "ETag")}) {
      if (!tag.empty() && !tag.starts_with("W/")) return tag;
    }
    const std::string stamp =
        response.header("x-repo-commit") + last_header(curl_, "Last-Modified");
    return stamp.empty() ? "" : fmt::format("{} {}", stamp, total_);
  }

  std::optional<TransferFailure> http_failure(const Response& response) {
    const std::string cause = fmt::format("HTTP {}", response.status);
    if (offset_ > 0 &&
        (response.status == 416 || response.status == 400 || response.status == 501)) {
      // A process may have ended between the last byte and the renaming.
      const std::string checksum = request_.checksum(response);
      if (!checksum.empty() && has_checksum(into_.path(), checksum)) return std::nullopt;
      return restart(cause);
    }
    return TransferFailure{.cause = cause,
                           .transient = is_transient_status(response.status),
                           .retry_after = retry_after(curl_)};
  }

  TransferFailure cut_off() const {
    return {.cause = fmt::format("cut off after {} bytes", into_.size()), .transient = true};
  }

  TransferFailure restart(const std::string& cause) {
    into_.discard();
    return {.cause = cause, .transient = true, .must_restart = true};
  }

  CURL* curl_;
  const Request& request_;
  ResumableFile& into_;
  std::int64_t offset_;
  /// Of the whole file; -1 if it is not known.
  std::int64_t total_ = -1;
  std::string checksum_;
  bool has_begun_ = false, is_left_out_ = false;
  std::optional<TransferFailure> refusal_;
  /// Kept here because an exception must not cross libcurl.
  std::exception_ptr error_;
  std::chrono::steady_clock::time_point next_progress_ =
      std::chrono::steady_clock::now() + progress_interval;
};

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Response ask_for_headers(const Request& request) {
  const CurlHandle curl = handle_for(request);
  curl_easy_setopt(curl.get(), CURLOPT_NOBODY, 1L);
  curl_easy_perform(curl.get());
  return response_of(curl.get());
}

Response transfer(const Request& request, ResumableFile& into) {
  std::array<char, CURL_ERROR_SIZE> detail{};
  const CurlHandle curl = handle_for(request);
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, detail.data());
  BodyReceiver receiver(curl.get(), request, into);
  const CURLcode result = curl_easy_perform(curl.get());
  Response response = response_of(curl.get());
  response.failure = receiver.finish(result, response, detail.data());
  return response;
}

std::string join_url(const std::string& address, const std::string& name) {
  return address + (address.ends_with('/') ? "" : "/") + name;
}

std::string without_credentials(std::string url) {
  const auto scheme = url.find("://");
  const auto host = scheme == std::string::npos ? 0 : scheme + 3;
  const auto at = url.rfind('@', url.find('/', host));
  if (at != std::string::npos && at >= host) url.erase(host, at + 1 - host);
  return url;
}

}  // namespace millrace::detail
