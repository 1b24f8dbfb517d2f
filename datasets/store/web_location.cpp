#include <mutex>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/fork_safe_mutex.hpp>
#include <millrace/datasets/net/hub_server.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/datasets/store/web_location.hpp>

namespace millrace::detail {
namespace {

/// Whether a query's parameter belongs to a signature of AWS, Google or Azure.
bool is_of_signature(std::string_view parameter) {
  const std::string name = lower_case(parameter.substr(0, parameter.find('=')));
  return name.starts_with("x-amz-") || name.starts_with("x-goog-") ||
         is_one_of(name, {"signature", "expires", "policy", "key-pair-id", "awsaccesskeyid",
                          "googleaccessid", "token", "access_token", "sig", "se", "st", "sp", "sv",
                          "skt", "ske"});
}

class WebLocation final : public Location {
 public:
  explicit WebLocation(const std::string& address)
      : name_(data_without_credentials(address)), token_(hub_token_for(address)) {
    for (const char letter : address) url_ += letter == ' ' ? "%20" : std::string(1, letter);
  }

  const std::string& name() const override { return name_; }

  /// The query may choose the file. Its signature does not, and is new for each run.
  std::string variant() const override {
    std::string kept;
    for (std::size_t at = url_.find('?'); at != std::string::npos; at = url_.find('&', at + 1)) {
      const std::string parameter = url_.substr(at + 1, url_.find('&', at + 1) - at - 1);
      if (!is_of_signature(parameter)) kept += parameter + '&';
    }
    return kept.empty() ? "" : short_digest(kept);
  }

  std::string with_login(const std::string& other) const override {
    const std::size_t host = name_.find("://") + 3;
    const std::string server = name_.substr(0, name_.find('/', host));
    if (!other.starts_with(server + '/')) return other;
    return url_.substr(0, url_.find_first_of("/?#", host)) + other.substr(server.size());
  }

  Get request() const override {
    const std::scoped_lock lock(fork_safe_mutex());
    return shortcut_.empty() ? Get{.url = url_, .token = token_} : Get{.url = shortcut_};
  }

  // Where a redirect has led is asked directly until that fails, as it does once its signature
  // expires. Some are good for one request only.
  bool learn(const Get& sent, GetReply& reply) const override {
    const std::scoped_lock lock(fork_safe_mutex());
    if (sent.url == url_) {
      if (!reply.failure && reply.redirected && failed_shortcuts_ < 3) shortcut_ = reply.last_url;
      return false;
    }
    if (!reply.failure) {
      failed_shortcuts_ = 0;
    } else if (sent.url == shortcut_) {
      shortcut_.clear();
      ++failed_shortcuts_;
    }
    return reply.failure.has_value();
  }

  std::string cure(long status) const override {
    if (status == 400 || status == 401 || status == 403) {
      return name_.find("/resolve/") != std::string::npos
                 ? "check the address; for a gated or private data set, accept its terms and set "
                   "HF_TOKEN"
                 : "check the address and its credentials, which may have expired";
    }
    if (status == 404 || status == 410) return "check the address";
    if (status / 100 == 2)
      return "name the files themselves, on a server that sends ranges, or download them";
    return "check the network and the server, and run the same command again";
  }

 private:
  std::string name_, token_, url_;
  /// Both are guarded by `fork_safe_mutex`.
  mutable std::string shortcut_;
  mutable int failed_shortcuts_ = 0;
};

}  // namespace

std::shared_ptr<const Location> web_location(const std::string& address) {
  auto location = std::make_shared<WebLocation>(address);
  if (location->name().ends_with('/')) {
    refuse(location->name(),
           "a web server's folder cannot be listed; name its files, as in train-{000..146}.tar");
  }
  return location;
}

}  // namespace millrace::detail
