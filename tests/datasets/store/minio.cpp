#include "datasets/store/minio.hpp"

#include <array>
#include <cctype>
#include <chrono>
#include <csignal>
#include <memory>
#include <stdexcept>
#include <thread>
#include <utility>

#include <curl/curl.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

std::string escaped_key(const std::string& key) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string escaped;
  for (const unsigned char letter : key) {
    if (std::isalnum(letter) != 0 || std::string_view("-._~/").find(letter) != std::string::npos) {
      escaped += static_cast<char>(letter);
    } else {
      escaped += {'%', digits[letter / 16], digits[letter % 16]};
    }
  }
  return escaped;
}

}  // namespace

S3Environment::S3Environment(const std::string& endpoint) {
  for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN",
                           "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL_S3",
                           "MILLRACE_OFFLINE", "MILLRACE_RETRIES"}) {
    set(name, std::nullopt);
  }
  set("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
  set("AWS_CONFIG_FILE", "/dev/null");
  set("AWS_ENDPOINT_URL", endpoint);
  set("no_proxy", "*");
}

S3Environment::~S3Environment() {
  while (!variables_.empty()) variables_.pop_back();
}

void S3Environment::set(const char* name, const std::optional<std::string>& value) {
  variables_.emplace_back(name, value);
}

Minio::Minio(std::string region) : region_(std::move(region)) {
  if (access(MINIO_PROGRAM, X_OK) != 0) {
    throw std::runtime_error(MINIO_PROGRAM " is missing; `./run test` installs it");
  }
  // Another process may take the port first, and then MinIO ends.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  int starts = 1;
  for (start(); send("", "") != 200; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (waitpid(process_, nullptr, WNOHANG) != 0) process_ = 0;
    if (std::chrono::steady_clock::now() > deadline || (process_ == 0 && ++starts > 5)) {
      stop();
      throw std::runtime_error("MinIO does not start: " + read_text(folder_ / "log"));
    }
    if (process_ == 0) start();
  }
  environment_.emplace(url_);
  environment_->set("AWS_ACCESS_KEY_ID", key_id);
  environment_->set("AWS_SECRET_ACCESS_KEY", secret);
}

Minio::~Minio() {
  stop();
}

void Minio::stop() {
  if (process_ > 0 && kill(process_, SIGKILL) == 0) waitpid(process_, nullptr, 0);
}

void Minio::start() {
  url_ = LoopbackServer().url();
  const std::string address = url_.substr(url_.rfind('/') + 1);
  const std::string data = folder_ / "data";
  const std::string log = folder_ / "log";
  const std::array<std::string, 4> settings{
      "HOME=" + folder_.path().string(), std::string("MINIO_ROOT_USER=") + key_id,
      std::string("MINIO_ROOT_PASSWORD=") + secret, "MINIO_SITE_REGION=" + region_};
  // Its updater would call out. MINIO_CI_CD lets it start with little memory, on any disk.
  const std::array<const char*, 8> variables{
      settings[0].c_str(), settings[1].c_str(), settings[2].c_str(), settings[3].c_str(),
      "MINIO_UPDATE=off",  "MINIO_BROWSER=off", "MINIO_CI_CD=on",    nullptr};
  process_ = fork();
  if (process_ < 0) throw std::runtime_error("cannot start a process for MinIO");
  if (process_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDOUT_FILENO);
  dup2(STDOUT_FILENO, STDERR_FILENO);
  execle(MINIO_PROGRAM, "minio", "server", "--quiet", "--address", address.c_str(), data.c_str(),
         nullptr, variables.data());
  _exit(127);
}

long Minio::send(const std::string& path, std::string_view content) const {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/octet-stream"), curl_slist_free_all);
  CURL* curl = handle.get();
  curl_easy_setopt(curl, CURLOPT_URL, (url_ + "/bucket" + path).c_str());
  curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "PUT");
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, content.empty() ? "" : content.data());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, curl_off_t{std::ssize(content)});
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, ("aws:amz:" + region_ + ":s3").c_str());
  curl_easy_setopt(curl, CURLOPT_USERNAME, key_id);
  curl_easy_setopt(curl, CURLOPT_PASSWORD, secret);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, 120L);
  curl_easy_perform(curl);
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

void Minio::put(const std::string& key, std::string_view content) const {
  if (const long status = send('/' + escaped_key(key), content); status != 200) {
    throw std::runtime_error("MinIO refuses " + key + ": HTTP " + std::to_string(status));
  }
}

void Minio::put_folder(const fs::path& folder, const std::string& prefix) const {
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    put(prefix + entry.path().lexically_relative(folder).string(), read_text(entry));
  }
}

void Minio::make_public() const {
  const long status = send("?policy=", R"({"Version": "2012-10-17", "Statement": [{
    "Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:GetObject", "s3:ListBucket"],
    "Resource": ["arn:aws:s3:::bucket", "arn:aws:s3:::bucket/*"]}]})");
  if (status != 204)
    throw std::runtime_error("MinIO refuses the policy: " + std::to_string(status));
}

}  // namespace millrace::testing
