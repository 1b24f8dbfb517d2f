#include <algorithm>
#include <array>
#include <exception>
#include <format>
#include <memory>
#include <string_view>

#include <curl/curl.h>
#include <unistd.h>

#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/environment.hpp>
#include <millrace/datasets/io/text.hpp>
#include <millrace/datasets/net/transfer.hpp>

namespace millrace::detail {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::seconds progress_interval{3};

struct Receiver {
  CURL* curl;
  const Request* request;
  PartialFile* into;
  std::int64_t bytes = 0;
  Clock::time_point next_progress = Clock::now() + progress_interval;
  /// Kept here because an exception must not cross libcurl.
  std::exception_ptr error;
};

void show_progress(const Receiver& receiver) {
  curl_off_t total = -1;
  curl_easy_getinfo(receiver.curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
  notice(std::format("  {}: {:.1f}{} MB", receiver.request->name,
                     static_cast<double>(receiver.bytes) / 1e6,
                     total < 0 ? "" : std::format(" of {:.1f}", static_cast<double>(total) / 1e6)));
}

std::size_t receive(char* data, std::size_t /*one*/, std::size_t count, void* context) {
  auto& receiver = *static_cast<Receiver*>(context);
  receiver.bytes += static_cast<std::int64_t>(count);
  if (receiver.bytes > receiver.request->max_bytes) return 0;
  try {
    receiver.into->append({data, count});
    if (Clock::now() >= receiver.next_progress) {
      receiver.next_progress = Clock::now() + progress_interval;
      show_progress(receiver);
    }
    return count;
  } catch (...) {
    receiver.error = std::current_exception();
    return 0;
  }
}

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

void configure(CURL* curl, const Request& request) {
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
}

Answer answer_of(CURL* curl) {
  Answer answer;
  long redirects = 0;
  const char* type = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer.status);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirects);
  curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &type);
  answer.redirected = redirects > 0;
  if (type != nullptr) answer.content_type = lower_case(type);
  for (int hop = 0; hop <= redirects; ++hop) {
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl, CURLH_HEADER, hop, header)) != nullptr;) {
      answer.headers.try_emplace(lower_case(header->name), header->value);
    }
  }
  return answer;
}

bool never_connected(CURL* curl, CURLcode result) {
  curl_off_t microseconds = 0;
  curl_easy_getinfo(curl, CURLINFO_CONNECT_TIME_T, &microseconds);
  return result == CURLE_COULDNT_RESOLVE_HOST || result == CURLE_COULDNT_RESOLVE_PROXY ||
         result == CURLE_COULDNT_CONNECT ||
         (result == CURLE_OPERATION_TIMEDOUT && microseconds == 0);
}

}  // namespace

Answer transfer(const Request& request, PartialFile& into) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  if (started != CURLE_OK || !curl) throw DownloadError("libcurl cannot start");
  Receiver receiver{.curl = curl.get(), .request = &request, .into = &into};
  configure(curl.get(), request);
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &receiver);

  const CURLcode result = curl_easy_perform(curl.get());
  if (receiver.error) std::rethrow_exception(receiver.error);
  Answer answer = answer_of(curl.get());
  if (receiver.bytes > request.max_bytes) {
    answer.failure =
        TransferFailure{std::format("longer than the {} bytes expected", request.max_bytes)};
  } else if (result == CURLE_PARTIAL_FILE) {
    answer.failure = TransferFailure{std::format("cut off after {} bytes", receiver.bytes)};
  } else if (result == CURLE_HTTP_RETURNED_ERROR || (result == CURLE_OK && answer.status > 200)) {
    answer.failure = TransferFailure{std::format("HTTP {}", answer.status)};
  } else if (result != CURLE_OK) {
    answer.failure =
        TransferFailure{.cause = detail[0] != '\0' ? detail.data() : curl_easy_strerror(result),
                        .silent = result == CURLE_OPERATION_TIMEDOUT ||
                                  (answer.status == 0 && result != CURLE_FILE_COULDNT_READ_FILE),
                        .unreachable = !answer.redirected && never_connected(curl.get(), result)};
  }
  return answer;
}

bool is_switched_on(const char* variable) {
  const std::string value = lower_case(environment(variable));
  return std::ranges::count(std::array<std::string_view, 5>{"", "0", "false", "no", "off"},
                            value) == 0;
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
