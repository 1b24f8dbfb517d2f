#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/net/fork_safe_mutex.hpp>
#include <millrace/datasets/store/s3_bucket.hpp>

namespace millrace::detail {
namespace {

/// As a signature demands it.
std::string percent_encoded(std::string_view text, bool keeps_slashes) {
  std::string encoded;
  for (const char letter : text) {
    const bool is_plain =
        (letter > 0 && std::isalnum(letter) != 0) ||
        std::string_view(keeps_slashes ? "-._~/" : "-._~").find(letter) != std::string_view::npos;
    encoded += is_plain ? std::string(1, letter)
                        : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return encoded;
}

/// 0 for a name that is not known.
char xml_entity(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, char>, 5> named{
      {{"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}}};
  for (const auto& [known, letter] : named) {
    if (name == known) return letter;
  }
  if (!name.starts_with('#')) return 0;
  const bool is_hex = name.starts_with("#x");
  signed char code = 0;
  std::from_chars(name.data() + (is_hex ? 2 : 1), name.data() + name.size(), code,
                  is_hex ? 16 : 10);
  return static_cast<char>(code);
}

/// The rest of an error's body may quote the key and the session token.
std::string s3_error_code(const GetReply& reply) {
  const std::string code = xml_text(reply.error_body, "Code");
  return is_region_name(code) ? code : "";
}

}  // namespace

std::string xml_text(std::string_view xml, std::string_view tag) {
  const std::size_t open = xml.find(fmt::format("<{}>", tag));
  if (open == std::string_view::npos) return "";
  xml.remove_prefix(open + tag.size() + 2);
  xml = xml.substr(0, xml.find('<'));
  std::string text;
  for (std::size_t at = 0; at < xml.size(); ++at) {
    const std::size_t end = xml[at] == '&' ? xml.find(';', at) : std::string_view::npos;
    const char entity =
        end == std::string_view::npos ? '\0' : xml_entity(xml.substr(at + 1, end - at - 1));
    text += entity != 0 ? entity : xml[at];
    if (entity != 0) at = end;
  }
  return text;
}

class S3Bucket::Resource final : public Location {
 public:
  Resource(std::shared_ptr<S3Bucket> bucket, const std::string& key, std::string path)
      : bucket_(std::move(bucket)),
        name_(fmt::format("s3://{}/{}", bucket_->name_, key)),
        path_(std::move(path)) {}

  const std::string& name() const override { return name_; }
  Get request() const override { return bucket_->request(path_); }

  bool learn(const Get& sent, GetReply& reply) const override {
    if (!reply.failure || reply.status < 300) return false;
    const std::string code = s3_error_code(reply);
    if (!code.empty()) reply.failure->cause += ", " + code;
    if (code == "RequestTimeout") reply.failure->transient = true;
    return bucket_->correct(sent, reply);
  }

  std::string cure(long status) const override {
    if (status == 404) return "check the bucket and the key";
    if (status / 100 == 3) return "check AWS_REGION and AWS_ENDPOINT_URL";
    if (status != 400 && status != 401 && status != 403) {
      return "check the network and AWS_ENDPOINT_URL, and run the same command again";
    }
    return request().keys.id.empty()
               ? "no credentials were found, so set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                 "or "
                 "AWS_PROFILE; for a role or single sign-on, `aws configure export-credentials "
                 "--format env` gives them"
               : "check the address and AWS_REGION, and that the credentials (AWS_ACCESS_KEY_ID or "
                 "AWS_PROFILE) may read it and have not expired";
  }

 private:
  std::shared_ptr<S3Bucket> bucket_;
  std::string name_, path_;
};

S3Bucket::S3Bucket(std::string name) : name_(std::move(name)), settings_(read_aws_settings()) {
  if (name_.empty() || percent_encoded(name_, false) != name_) {
    refuse("s3://" + name_,
           "is not a bucket's name; write s3://BUCKET/KEY, and give a server in AWS_ENDPOINT_URL");
  }
}

std::shared_ptr<const Location> S3Bucket::object(const std::string& key) {
  return std::make_shared<Resource>(shared_from_this(), key, percent_encoded(key, true));
}

std::shared_ptr<const Location> S3Bucket::listing(const std::string& prefix,
                                                  const std::string& token) {
  // Older versions of libcurl sign the parameters in the order given, which must be sorted.
  return std::make_shared<Resource>(
      shared_from_this(), prefix,
      fmt::format("?{}encoding-type=url&list-type=2&prefix={}",
                  token.empty() ? "" : "continuation-token=" + percent_encoded(token, false) + '&',
                  percent_encoded(prefix, false)));
}

Get S3Bucket::request(const std::string& path) const {
  const std::scoped_lock lock(fork_safe_mutex());
  const std::string& region = settings_.region;
  const std::string aws =
      fmt::format("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
  // AWS's certificate covers no name with a further dot.
  const bool is_host_name =
      name_.find_first_of("._") == std::string::npos && lower_case(name_) == name_;
  const std::string bucket = !settings_.endpoint.empty() ? join_url(settings_.endpoint, name_)
                             : is_host_name              ? fmt::format("https://{}.{}", name_, aws)
                                                         : fmt::format("https://{}/{}", aws, name_);
  return {.url = bucket + '/' + path, .s3_region = region, .keys = settings_.keys};
}

bool S3Bucket::correct(const Get& sent, const GetReply& reply) {
  if (reply.status > 403) return false;
  std::string region = reply.header("x-amz-bucket-region");
  if (region.empty() || region == sent.s3_region) region = xml_text(reply.error_body, "Region");
  if (is_region_name(region) && region != sent.s3_region) {
    const std::scoped_lock lock(fork_safe_mutex());
    settings_.region = region;
    return true;
  }
  try {
    const AwsKeys keys = read_aws_settings().keys;
    const std::scoped_lock lock(fork_safe_mutex());
    if (!keys.id.empty()) settings_.keys = keys;
    return settings_.keys != sent.keys;
  } catch (const InputError&) {
    return false;  // the file may be half written
  }
}

}  // namespace millrace::detail
