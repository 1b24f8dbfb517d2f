#include <array>
#include <exception>
#include <string_view>

#include <curl/curl.h>
#include <fmt/format.h>

#include <millrace/base/notice.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/curl_handle.hpp>
#include <millrace/datasets/net/http.hpp>
#include <millrace/datasets/net/resumable_file.hpp>

namespace millrace::detail {
namespace {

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
    return status_failure(curl_, response.status);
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
