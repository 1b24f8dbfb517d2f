#include <algorithm>
#include <charconv>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/environment.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/hub_cache.hpp>
#include <millrace/datasets/net/hub_server.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr const char* default_hub = "https://huggingface.co";
constexpr std::int64_t max_hub_file_bytes = 64'000'000'000;

std::string user_token() {
  std::string token = environment("HF_TOKEN");
  std::erase_if(token, [](unsigned char letter) { return letter <= ' '; });
  return token;
}

std::chrono::seconds hub_stall_timeout() {
  const std::string text = environment("HF_HUB_DOWNLOAD_TIMEOUT");
  int seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, 3600) : 30);
}

/// For a 401, 403 or 404. The hub does not tell a stranger whether a model is private or does not
/// exist.
const char* meaning_of_refusal(const Response& response) {
  const std::string code = response.header("x-error-code");
  if (code == "EntryNotFound") return "the model has no such file; choose a model that has it";
  if (response.status == 404) {
    return "the hub has no such model, or the model has no such file; check the name";
  }
  if (code == "GatedRepo" || response.status == 403) {
    return "access is denied; if the model is gated, accept its terms on its page and set "
           "HF_TOKEN to a token that may read it";
  }
  return user_token().empty()
             ? "the model does not exist or is private; check the name, or set HF_TOKEN"
             : "the hub refuses HF_TOKEN, or the model does not exist; check both";
}

/// Whether a 404 may be about the revision in the address, and not about the file.
bool may_lack_revision(const Response& response) {
  const std::string code = response.header("x-error-code");
  return response.status == 404 &&
         (code == "RevisionNotFound" || (code.empty() && response.header("x-repo-commit").empty()));
}

}  // namespace

std::string hub_token_for(const std::string& url) {
  return url.starts_with(join_url(environment("HF_ENDPOINT", default_hub), "")) ? user_token() : "";
}

HubServer::HubServer(std::string model) : model_(std::move(model)) {
  const std::string endpoint = environment("HF_ENDPOINT");
  const std::string mirror = environment("MILLRACE_MIRROR");
  is_mirror_ = endpoint.empty() && !mirror.empty();
  url_ = is_mirror_ ? join_url(mirror, "hub/" + model_)
                    : join_url(endpoint.empty() ? default_hub : endpoint, model_);
}

HubReply HubServer::download(const std::string& file, const std::string& revision,
                             ResumableFile& into) {
  if (revision.empty()) return ask_main(file, into, true);
  const std::optional<HubReply> reply = ask(file, revision, into, false);
  return reply ? *reply : ask_main(file, into, false);
}

bool HubServer::has_same(const std::string& file, const std::string& revision,
                         const fs::path& copy) {
  ResumableFile part(copy, false);
  std::optional<HubReply> reply = ask(file, revision, part, true);
  if (!reply) reply = ask(file, "", part, true);
  const bool is_same =
      !reply->absence && (reply->checksum.empty() ? have_same_bytes(part.path(), copy)
                                                  : has_checksum(copy, reply->checksum));
  part.discard();
  return is_same;
}

std::optional<HubReply> HubServer::ask(const std::string& file, const std::string& revision,
                                       ResumableFile& into, bool checksum_is_enough) {
  Request request = request_for(file, revision);
  request.checksum_is_enough = checksum_is_enough;
  const RetryOutcome outcome = transfer_with_retries({request}, into);
  const Response& response = outcome.response;
  was_reached_ = !outcome.lacks_network;
  const bool is_pinned = !is_mirror_ && !revision.empty();
  const bool is_absent = response.failure && says_absent(file, response);
  if (is_pinned && !response.failure) served_revision_ = revision;
  if (is_pinned && response.failure && !(is_absent && revision == served_revision_) &&
      (may_lack_revision(response) || url_.starts_with("file:"))) {
    return std::nullopt;
  }
  HubReply reply{.revision = response.header("x-repo-commit"), .checksum = checksum_in(response)};
  if (is_mirror_ || !is_plain_name(reply.revision)) reply.revision = is_pinned ? revision : "";
  if (response.failure) reply.absence = error_for(file, outcome, into.target());
  if (response.failure && !is_absent) std::rethrow_exception(reply.absence);
  return reply;
}

/// Hugging Face's clients read the commit from a HEAD request, so some proxies name it only there.
HubReply HubServer::ask_main(const std::string& file, ResumableFile& into, bool may_ask_commit) {
  HubReply reply = *ask(file, "", into, false);
  if (!reply.revision.empty() || is_mirror_ || names_no_commits_ || url_.starts_with("file:"))
    return reply;
  const Response head = ask_for_headers(request_for(file, ""));
  const std::string commit = head.header("x-repo-commit");
  if (!is_plain_name(commit)) {
    names_no_commits_ = head.status == 200;
    return reply;
  }
  if (const std::string checksum = checksum_in(head);
      !checksum.empty() && has_checksum(into.path(), checksum)) {
    reply.checksum = checksum;
  } else if (may_ask_commit) {
    // The branch may have moved between the two requests.
    into.discard();
    return download(file, commit, into);
  }
  reply.revision = commit;
  return reply;
}

Request HubServer::request_for(const std::string& file, const std::string& revision) const {
  return {.url = url_of(file, revision),
          .name = file,
          .max_bytes = max_hub_file_bytes,
          .connect_timeout = std::chrono::seconds(10),
          .stall_timeout = hub_stall_timeout(),
          .token = is_mirror_ ? "" : user_token(),
          .checksum = [this](const Response& response) { return checksum_in(response); },
          .was_reached = was_reached_};
}

std::string HubServer::url_of(const std::string& file, const std::string& revision) const {
  if (is_mirror_) return join_url(url_, file);
  return fmt::format("{}/resolve/{}/{}", url_, revision.empty() ? "main" : revision, file);
}

/// As "sha256:HEX", or empty. The ETag of a server that the hub redirects to is a hash of another
/// kind, and so is that of a small file, which is shorter.
std::string HubServer::checksum_in(const Response& response) const {
  std::string tag = response.header("x-linked-etag");
  if (tag.empty() && !response.redirected) tag = response.header("etag");
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  const bool is_sha256 =
      tag.size() == 64 && tag.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos;
  return is_sha256 && !is_mirror_ ? "sha256:" + tag : "";
}

/// A 404 for the whole model, or from the server that the hub redirects to, is not about the file.
bool HubServer::says_absent(const std::string& file, const Response& response) const {
  if (url_.starts_with("file:///")) {
    const fs::path path = url_of(file, "").substr(7);
    std::error_code error;
    return fs::is_directory(path.parent_path(), error) && !fs::exists(path, error) && !error;
  }
  const std::string code = response.header("x-error-code");
  return response.status == 404 && (code.empty() ? !response.redirected : code == "EntryNotFound");
}

std::exception_ptr HubServer::error_for(const std::string& file, const RetryOutcome& outcome,
                                        const fs::path& target) const {
  const long status = outcome.response.status;
  if (!is_mirror_ && (status == 401 || status == 403 || status == 404)) {
    return std::make_exception_ptr(
        InputError(fmt::format("cannot download {} of {} (HTTP {}): {}", file, model_, status,
                               meaning_of_refusal(outcome.response))));
  }
  const std::string message =
      fmt::format("cannot download {} of {} ({}); check {}, or put the file at {}", file, model_,
                  outcome.causes, is_mirror_ ? "MILLRACE_MIRROR" : "the network and HF_ENDPOINT",
                  target.string());
  return outcome.lacks_network ? std::make_exception_ptr(NoNetworkError(message))
                               : std::make_exception_ptr(DownloadError(message));
}

}  // namespace millrace::detail
