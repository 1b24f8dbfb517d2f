#pragma once

#include <exception>
#include <filesystem>
#include <optional>
#include <string>

#include <millrace/datasets/net/retry.hpp>

namespace millrace::detail {

/// HF_TOKEN if `url` is on the hub, or on the server that HF_ENDPOINT names; else empty.
std::string hub_token_for(const std::string& url);

struct HubReply {
  /// The commit that the reply is about, and the file's SHA-256. Each is empty if it is not named.
  std::string revision, checksum;
  /// If the model has no such file: the error, for a caller that needs it.
  std::exception_ptr absence;
};

/// The hub or the mirror that the environment names, for one model.
class HubServer {
 public:
  explicit HubServer(std::string model);

  /// The model's address, without credentials.
  std::string address() const { return without_credentials(url_); }
  bool is_mirror() const { return is_mirror_; }

  /// Completes `into` with the file as of `revision`. If that is empty, or the server does not have
  /// it, the reply is of the main branch. Any failure but the file's absence throws.
  HubReply download(const std::string& file, const std::string& revision, ResumableFile& into);

  /// Whether the file has the bytes of `copy` in `revision`.
  bool has_same(const std::string& file, const std::string& revision,
                const std::filesystem::path& copy);

 private:
  /// Empty if the server may not have `revision`. An empty `revision` is the main branch.
  std::optional<HubReply> ask(const std::string& file, const std::string& revision,
                              ResumableFile& into, bool checksum_is_enough);
  HubReply ask_main(const std::string& file, ResumableFile& into, bool may_ask_commit);
  Request request_for(const std::string& file, const std::string& revision) const;
  std::string url_of(const std::string& file, const std::string& revision) const;
  std::string checksum_in(const Response& response) const;
  bool says_absent(const std::string& file, const Response& response) const;
  std::exception_ptr error_for(const std::string& file, const RetryOutcome& outcome,
                               const std::filesystem::path& target) const;

  std::string model_, url_;
  bool is_mirror_ = false, was_reached_ = false, names_no_commits_ = false;
  /// The last commit under whose own address the server has sent a file.
  std::string served_revision_;
};

}  // namespace millrace::detail
