#include <algorithm>
#include <charconv>
#include <format>
#include <fstream>
#include <set>
#include <string_view>
#include <system_error>

#include <nlohmann/json.hpp>

#include <millrace/datasets/hub.hpp>
#include <millrace/datasets/io/environment.hpp>
#include <millrace/datasets/net/checksum.hpp>
#include <millrace/datasets/net/hub_cache.hpp>
#include <millrace/datasets/net/transfer.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;
using detail::environment;

constexpr std::int64_t max_file_bytes = 64'000'000'000;

/// Names that are safe both in an address and under a folder, joined by slashes.
bool is_plain_path(std::string_view path) {
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
  const std::string parts = std::format("/{}/", path);
  return path.size() <= 200 && path.find_first_not_of(letters) == std::string::npos &&
         parts.find("//") == std::string::npos && parts.find("/.") == std::string::npos;
}

std::string user_token() {
  std::string token = environment("HF_TOKEN");
  std::erase_if(token, [](unsigned char letter) { return letter <= ' '; });
  return token;
}

std::chrono::seconds stall_timeout() {
  const std::string text = environment("HF_HUB_DOWNLOAD_TIMEOUT");
  int seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, 3600) : 30);
}

/// As "sha256:HEX", or empty. The ETag of a server that the hub redirects to is a hash of another
/// kind, and so is that of a small file, which is shorter.
std::string checksum_in(const detail::Answer& answer) {
  auto found = answer.headers.find("x-linked-etag");
  if (found == answer.headers.end() && !answer.redirected) found = answer.headers.find("etag");
  if (found == answer.headers.end()) return {};
  std::string tag = found->second.substr(found->second.starts_with("W/") ? 2 : 0);
  std::erase(tag, '"');
  const bool is_sha256 =
      tag.size() == 64 && tag.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos;
  return is_sha256 ? "sha256:" + tag : "";
}

std::string error_code_in(const detail::Answer& answer) {
  const auto found = answer.headers.find("x-error-code");
  return found == answer.headers.end() ? "" : found->second;
}

/// Thrown for a 404, which only some callers take for an error.
class AbsentFromHub : public InputError {
 public:
  using InputError::InputError;
};

fs::path place_in_hub_cache(const std::string& model, const std::string& file) {
  if (std::ranges::count(model, '/') != 1 || !is_plain_path(model)) {
    throw InputError(std::format(
        "'{}' does not name a model on the hub; write OWNER/NAME, such as timm/resnet18.a1_in1k",
        model));
  }
  if (!is_plain_path(file)) {
    throw InputError(std::format(
        "'{}' does not name a file of {}; write its path in the model, such as model.safetensors",
        file, model));
  }
  return cache_folder() / "hub" / model / file;
}

/// One file of a model, and its way into the cache.
class HubFile {
 public:
  HubFile(const std::string& model, const std::string& file)
      : model_(model),
        file_(file),
        target_(place_in_hub_cache(model, file)),
        request_{.name = file,
                 .max_bytes = max_file_bytes,
                 .connect_timeout = std::chrono::seconds(10),
                 .stall_timeout = stall_timeout()} {
    const std::string endpoint = environment("HF_ENDPOINT");
    const std::string mirror = environment("MILLRACE_MIRROR");
    mirrored_ = endpoint.empty() && !mirror.empty();
    if (mirrored_) {
      request_.url = detail::join_url(mirror, "hub/" + model + "/" + file);
    } else {
      request_.url = detail::join_url(endpoint.empty() ? "https://huggingface.co" : endpoint,
                                      model + "/resolve/main/" + file);
      request_.token = user_token();
    }
  }

  /// In our cache or Hugging Face's; empty if it is in neither.
  fs::path cached() const {
    return detail::is_intact(target_) ? target_ : detail::find_in_hugging_face_cache(model_, file_);
  }

  /// Returns its place in our cache.
  fs::path download() const {
    if (detail::is_intact(target_)) return target_;
    check_downloads_are_allowed();
    const detail::CacheLock lock(target_.parent_path(),
                                 request_.connect_timeout + request_.stall_timeout);
    if (detail::is_intact(target_)) return target_;
    if (!detail::was_absent(target_)) {
      notice(std::format("Downloading {} of {} to {}", file_, model_, target_.string()));
    }
    detail::PartialFile partial(target_);
    const detail::Answer answer = detail::transfer(request_, partial);
    if (answer.failure) explain_failure(answer);
    const std::string checksum = mirrored_ ? "" : checksum_in(answer);
    if (!checksum.empty() && !detail::has_checksum(partial.path(), checksum)) {
      fail("wrong checksum");
    }
    if (checksum.empty() && answer.content_type.starts_with("text/html")) {
      fail("a web page came instead");
    }
    detail::publish_with_checksum(partial, target_, checksum);
    return target_;
  }

  /// Our own record of a 404 serves only without a network: the file may have been uploaded since,
  /// or the answer may have come from a wrong address.
  std::optional<fs::path> download_if_there() const {
    if (detail::is_absent_in_hugging_face_cache(model_, file_)) return std::nullopt;
    try {
      return download();
    } catch (const AbsentFromHub&) {
      detail::record_absence(target_);
    } catch (const detail::NoNetworkError&) {
      if (!detail::was_absent(target_)) throw;
    }
    return std::nullopt;
  }

  /// For a file that must be there.
  fs::path download_or_fail() const {
    try {
      return download();
    } catch (const AbsentFromHub& error) {
      if (mirrored_) throw DownloadError(error.what());
      throw;
    }
  }

 private:
  void check_downloads_are_allowed() const {
    for (const char* variable : {"MILLRACE_OFFLINE", "HF_HUB_OFFLINE"}) {
      if (!detail::is_switched_on(variable)) continue;
      std::error_code ignored;
      throw detail::NoNetworkError(std::format(
          "{} {} and {} forbids a download; unset it, or put the file there", target_.string(),
          fs::exists(target_, ignored) ? "fails its checksum" : "is missing", variable));
    }
  }

  template <class Failure = DownloadError>
  [[noreturn]] void fail(const std::string& cause) const {
    throw Failure(std::format("cannot download {} of {} ({}: {}); check {}, or put the file at {}",
                              file_, model_, detail::without_credentials(request_.url), cause,
                              mirrored_ ? "MILLRACE_MIRROR" : "the network and HF_ENDPOINT",
                              target_.string()));
  }

  /// A 404 for the whole model, or from the server that the hub redirects to, is not about the
  /// file.
  bool says_absent(const detail::Answer& answer) const {
    if (request_.url.starts_with("file:///")) {
      const fs::path path = request_.url.substr(7);
      std::error_code error;
      return fs::is_directory(path.parent_path(), error) && !fs::exists(path, error) && !error;
    }
    const std::string code = error_code_in(answer);
    return answer.status == 404 && (code.empty() ? !answer.redirected : code == "EntryNotFound");
  }

  /// The hub does not tell a stranger whether a model is private or does not exist.
  [[noreturn]] void explain_failure(const detail::Answer& answer) const {
    const detail::TransferFailure& failure = answer.failure.value();
    const bool is_absent = says_absent(answer);
    if (failure.unreachable) fail<detail::NoNetworkError>(failure.cause);
    if (mirrored_ || (answer.status != 401 && answer.status != 403 && answer.status != 404)) {
      if (is_absent) fail<AbsentFromHub>(failure.cause);
      fail(failure.cause);
    }
    const std::string code = error_code_in(answer);
    std::string cause;
    if (code == "EntryNotFound") {
      cause = "the model has no such file; choose a model that has it";
    } else if (answer.status == 404) {
      cause = "the hub has no such model, or the model has no such file; check the name";
    } else if (code == "GatedRepo" || answer.status == 403) {
      cause =
          "access is denied; if the model is gated, accept its terms on its page and set "
          "HF_TOKEN to a token that may read it";
    } else if (request_.token.empty()) {
      cause = "the model does not exist or is private; check the name, or set HF_TOKEN";
    } else {
      cause = "the hub refuses HF_TOKEN, or the model does not exist; check both";
    }
    const std::string message =
        std::format("cannot download {} of {} (HTTP {}): {}", file_, model_, answer.status, cause);
    if (is_absent) throw AbsentFromHub(message);
    throw InputError(message);
  }

  std::string model_, file_;
  fs::path target_;
  detail::Request request_;
  bool mirrored_ = false;
};

std::set<std::string> shards_named_in(const fs::path& index) {
  nlohmann::json json = nlohmann::json::parse(std::ifstream(index), nullptr, false);
  if (!json.is_object() || !json["weight_map"].is_object()) {
    throw InputError(index.string() +
                     " is not JSON with a \"weight_map\"; delete it and try again");
  }
  std::set<std::string> names;
  for (const auto& shard : json["weight_map"]) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!is_plain_path(name) || name.find('/') != std::string::npos) {
      throw InputError(index.string() + ": its \"weight_map\" must name files in the same folder");
    }
    names.insert(name);
  }
  return names;
}

}  // namespace

fs::path fetch_hub_file(const std::string& model, const std::string& file) {
  const HubFile wanted(model, file);
  const fs::path cached = wanted.cached();
  return cached.empty() ? wanted.download_or_fail() : cached;
}

std::optional<fs::path> fetch_hub_file_if_there(const std::string& model, const std::string& file) {
  const HubFile wanted(model, file);
  if (fs::path cached = wanted.cached(); !cached.empty()) return cached;
  return wanted.download_if_there();
}

fs::path fetch_hub_weights(const std::string& model) {
  const HubFile whole(model, "model.safetensors");
  const HubFile index(model, "model.safetensors.index.json");
  if (fs::path cached = whole.cached(); !cached.empty()) return cached;
  if (fs::path cached = index.cached(); cached.empty()) {
    if (const auto file = whole.download_if_there()) return *file;
    // With neither, the error is that for the usual file.
    if (!index.download_if_there()) return whole.download_or_fail();
  } else if (std::ranges::all_of(shards_named_in(cached), [&](const std::string& shard) {
               return detail::is_intact(cached.parent_path() / shard);
             })) {
    return cached;
  }
  // The shards must lie beside their index, so a part of them in Hugging Face's cache is no use.
  fs::path file = index.download_or_fail();
  for (const std::string& shard : shards_named_in(file)) HubFile(model, shard).download_or_fail();
  return file;
}

}  // namespace millrace
