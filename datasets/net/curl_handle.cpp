#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/datasets/net/curl_handle.hpp>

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

}  // namespace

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

std::string percent_decoded(const std::string& text) {
  int length = 0;
  const std::unique_ptr<char, decltype(&curl_free)> plain(
      curl_easy_unescape(nullptr, text.c_str(), 0, &length), curl_free);
  return plain ? std::string(plain.get(), length) : text;
}

std::int64_t number_after(std::string_view mark, std::string_view text) {
  std::int64_t number = -1;
  if (const auto at = text.find(mark); at != std::string_view::npos) {
    std::from_chars(text.data() + at + mark.size(), text.data() + text.size(), number);
  }
  return number;
}

TransferFailure status_failure(CURL* curl, long status) {
  return {.cause = fmt::format("HTTP {}", status),
          .transient = is_transient_status(status),
          .retry_after = retry_after(curl)};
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
  // The detail may quote a proxy's address, with its password.
  const bool has_detail = detail[0] != '\0' && std::strchr(detail, '@') == nullptr;
  return {.cause = has_detail ? detail : curl_easy_strerror(result),
          .transient = proxy_status >= 400
                           ? is_transient_status(proxy_status)
                           : never_connected || std::ranges::count(broken_connection, result) > 0,
          .silent = timed_out || (response.status == 0 && result != CURLE_FILE_COULDNT_READ_FILE),
          .unreachable = never_connected && !response.redirected,
          .needs_patience =
              timed_out && response.status == 200 && last_header(curl, "Accept-Ranges") != "bytes"};
}

}  // namespace millrace::detail
