#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <millrace/datasets/store/aws_settings.hpp>
#include <millrace/datasets/store/location.hpp>

namespace millrace::detail {

/// Where a bucket is, and how requests to it are signed. Many threads use it at once.
class S3Bucket : public std::enable_shared_from_this<S3Bucket> {
 public:
  /// Throws `InputError`.
  explicit S3Bucket(std::string name);

  std::shared_ptr<const Location> object(const std::string& key);
  /// One page of the keys that start with `prefix`. `token` is empty for the first.
  std::shared_ptr<const Location> listing(const std::string& prefix, const std::string& token);

 private:
  class Resource;

  Get request(const std::string& path) const;
  /// Follows the bucket to its region, and takes up keys that were renewed in their file.
  bool correct(const Get& sent, const GetReply& reply);

  std::string name_;
  /// Guarded by `fork_safe_mutex`.
  AwsSettings settings_;
};

/// The text of the first element `tag`, without entities; empty if there is none. S3's replies need
/// no more of XML.
std::string xml_text(std::string_view xml, std::string_view tag);

}  // namespace millrace::detail
