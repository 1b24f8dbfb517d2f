#pragma once

// What all requests share: libcurl's settings, and how its results are read.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <curl/curl.h>

#include <millrace/datasets/net/http.hpp>

namespace millrace::detail {

using CurlHandle = std::unique_ptr<CURL, void (*)(CURL*)>;

CurlHandle handle_for(const Request& request);

/// `Value` is the type that libcurl documents for `what`.
template <class Value>
Value info_of(CURL* curl, CURLINFO what) {
  Value value{};
  curl_easy_getinfo(curl, what, &value);
  return value;
}

Response response_of(CURL* curl);
/// Of the last reply; empty if there is none.
std::string last_header(CURL* curl, const char* name);
/// With each `%20` and the like as its byte.
std::string percent_decoded(const std::string& text);

/// -1 if there is none.
std::int64_t number_after(std::string_view mark, std::string_view text);

TransferFailure status_failure(CURL* curl, long status);
TransferFailure network_failure(CURL* curl, CURLcode result, const Response& response,
                                const char* detail);

}  // namespace millrace::detail
