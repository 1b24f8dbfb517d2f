#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <sys/types.h>

#include "datasets/loopback_server.hpp"
#include "support/files.hpp"

namespace millrace::testing {

/// While it lives, no AWS setting or proxy of the user's counts, and downloads are allowed. S3's
/// endpoint is `endpoint`, which is on 127.0.0.1. Child processes inherit that.
class S3Environment {
 public:
  explicit S3Environment(const std::string& endpoint);
  ~S3Environment();

  void set(const char* name, const std::optional<std::string>& value);

 private:
  std::deque<ScopedVariable> variables_;
};

/// A real MinIO on a free port of 127.0.0.1, with the empty bucket `bucket`. While it lives, the
/// environment leads `s3://` to it, with its keys. It takes about a second to start.
class Minio {
 public:
  static constexpr const char* key_id = "test-key-id-4711";
  static constexpr const char* secret = "test/secret+key-0815";

  /// Throws if it does not start. The environment never names the region.
  explicit Minio(std::string region = "us-east-1");
  Minio(const Minio&) = delete;
  Minio& operator=(const Minio&) = delete;
  ~Minio();

  /// `http://127.0.0.1:PORT`
  const std::string& url() const { return url_; }
  void put(const std::string& key, std::string_view content) const;
  /// Each file in and below `folder`, under `prefix` and its relative path.
  void put_folder(const std::filesystem::path& folder, const std::string& prefix = "") const;
  /// Lets anyone list and read the bucket, also as `url()/bucket/KEY`.
  void make_public() const;

 private:
  void start();
  void stop();
  /// The status, or 0.
  long send(const std::string& path, std::string_view content) const;

  ScratchFolder folder_;
  std::string region_, url_;
  pid_t process_ = 0;
  std::optional<S3Environment> environment_;
};

}  // namespace millrace::testing
