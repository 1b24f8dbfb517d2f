#include <filesystem>
#include <set>

#include <catch2/generators/catch_generators.hpp>

#include <millrace/datasets/store/s3_bucket.hpp>

#include "datasets/helpers.hpp"
#include "datasets/retry_pauses.hpp"
#include "datasets/store/made_blocks.hpp"
#include "datasets/store/minio.hpp"
#include "datasets/store/objects.hpp"

namespace millrace::testing {
namespace {

std::set<std::string> open_sockets() {
  std::set<std::string> sockets;
  for (const auto& descriptor : detail::files_with_prefix("/proc/self/fd", "")) {
    std::error_code closed;
    const std::string target = read_symlink(descriptor, closed);
    if (target.starts_with("socket:")) sockets.insert(target);
  }
  return sockets;
}

TEST_CASE("keys, lists and prefixes are read from MinIO, in a region that nobody names") {
  const Minio minio("eu-west-2");
  const ObjectNames names{"100%25 & <more>.tar", "a b+c.tar", "day=1/x#1.tar", "empty.tar",
                          "été/ü.tar"};
  const auto content_of = [](const std::string& name) { return name == "empty.tar" ? "" : name; };
  for (const auto& name : names) minio.put("my set+/" + name, content_of(name));
  for (const char* other : {"my set+/notes.txt", "my set+/.cache/a.tar", "my set+2/a.tar"})
    minio.put(other, "other");
  const std::string prefix = "s3://bucket/my set+/";
  CHECK(listed_names(prefix, prefix) == names);
  CHECK(listed_names("s3://bucket/my set+", prefix) == names);
  CHECK(list_tars("s3://bucket").size() == names.size() + 1);
  CHECK(listed_names(prefix + "{notes.txt,été}", prefix) == ObjectNames{"notes.txt", "été/ü.tar"});
  for (const auto& listed : list_tars(prefix)) {
    const auto named = list_tars(listed->name()).at(0);
    CHECK(streamed(*listed) == content_of(listed->name().substr(prefix.size())));
    CHECK(streamed(*named) == streamed(*listed));
    CHECK(named->version() == listed->version());
  }
  check_refused([] { list_tars("s3://bucket/my"); }, {"s3://bucket/my:", "no such object"});
  check_refused([] { list_tars("s3://nowhere/a.tar"); }, {"s3://nowhere/", "NoSuchBucket"});

  const std::string content = made_content(1, 700'000);
  minio.put("a.tar", content);
  const auto object = list_tars("s3://bucket/a.tar").at(0);
  const auto sockets = open_sockets();
  CHECK((streamed(*object) == content));
  for (int at = 0; at < 10; ++at) CHECK(part_of(*object, at, 9) == content.substr(at, 9));
  CHECK_FALSE(sockets.empty());
  CHECK(std::ranges::includes(sockets, open_sockets()));

  minio.put("a.tar", made_content(2, 700'000));
  check_refused<Error>([&] { streamed(*object); },
                       {"s3://bucket/a.tar: changed while it was in use"});
}

TEST_CASE("a listing of over 1,000 keys is whole", "[.full]") {
  const Minio minio;
  ObjectNames names;
  for (int i = 1000; i < 3100; ++i)
    minio.put("t/" + names.emplace_back("a +" + std::to_string(i) + ".tar"), "x");
  CHECK(listed_names("s3://bucket/t/", "s3://bucket/t/") == names);
  CHECK(listed_names("s3://bucket/t/a +{1000..3099}.tar", "s3://bucket/t/") == names);
}

TEST_CASE("MinIO takes the keys of a profile, or none; wrong ones are refused and not shown") {
  const Minio minio;
  minio.put("t/a.tar", "content");
  const ScratchFolder folder;
  S3Environment environment(minio.url());
  const std::string data = "s3://bucket/t/a.tar";
  check_refused([&] { list_tars(data); }, {data + ": HTTP 403", "no credentials were found"});

  environment.set("AWS_SHARED_CREDENTIALS_FILE", folder / "credentials");
  environment.set("AWS_PROFILE", "work");
  check_refused([&] { list_tars(data); }, {"AWS_PROFILE is 'work'"});
  const auto write_keys = [&](const std::string& secret) {
    write_text(
        folder / "credentials",
        std::string(
            "[default]\r\naws_access_key_id=a\r\n[work]\r\n# old = 1\r\naws_access_key_id = ") +
            Minio::key_id + "\r\naws_secret_access_key = " + secret + "\r\n");
  };
  write_keys("hush");
  for (const std::string& address : {data, std::string("s3://bucket/t/")}) {
    const std::string message = failure_of([&] { list_tars(address); });
    CAPTURE(message);
    CHECK(message.starts_with(address + ": HTTP 403, SignatureDoesNotMatch"));
    CHECK(message.find("hush") == std::string::npos);
    CHECK(message.find(Minio::key_id) == std::string::npos);
  }
  write_keys(Minio::secret);
  CHECK(streamed(*list_tars(data).at(0)) == "content");

  environment.set("AWS_PROFILE", std::nullopt);
  environment.set("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
  minio.make_public();
  CHECK(streamed(*list_tars("s3://bucket/t").at(0)) == "content");
  CHECK(streamed(*list_tars(minio.url() + "/bucket/t/a.tar").at(0)) == "content");
}

struct MockS3 {
  LoopbackServer server;
  S3Environment environment{server.url()};
  ScratchFolder folder;
  Notices notices;
  RetryPauses pauses;
  Reply file{.body = "content", .headers = "ETag: \"one\"\r\n", .has_ranges = true};

  bool was_sent(const std::string& text) const {
    return server.last_request().find(text) != std::string::npos;
  }
};

TEST_CASE_METHOD(MockS3,
                 "a listing goes on from page to page, and one that is not whole is refused") {
  const auto page = [](const std::string& key, const std::string& token) {
    return Reply{.body = "<ListBucketResult><Contents><Key>t/" + key +
                         "</Key><Size>7</Size></Contents><IsTruncated>" +
                         (token.empty() ? "false" : "true") +
                         "</IsTruncated><NextContinuationToken>" + token +
                         "</NextContinuationToken></ListBucketResult>"};
  };
  const std::string rest = "encoding-type=url&list-type=2&prefix=t%2F";
  const std::string second = "/b/?continuation-token=n%2B%2F%3D&" + rest;
  server.serve("/b/?" + rest, page("a&amp;b+.tar", "n+/="));
  server.serve(second, page("c.tar", ""));
  Reply cut = page("c.tar", "");
  cut.cut_after = 70;
  server.serve_first(second, {{.status = 503}, cut});
  CHECK(listed_names("s3://b/t/", "s3://b/t/") == ObjectNames{"a&b+.tar", "c.tar"});
  cut.hides_length = true;
  for (const Reply& wrong : {cut, page("c.tar", "n+/=")}) {
    server.serve(second, wrong);
    check_refused([] { list_tars("s3://b/t/"); }, {"s3://b/t/", "not an S3 listing"});
  }
}

TEST_CASE_METHOD(MockS3, "a session token follows no redirect, and renewed keys are taken up") {
  environment.set("AWS_SHARED_CREDENTIALS_FILE", folder / "credentials");
  const std::string keys =
      "[default]\naws_access_key_id=id\naws_secret_access_key=hush\naws_session_token=";
  write_text(folder / "credentials", keys + "old==");
  server.serve("/b/a.tar", file);
  server.serve_first("/b/a.tar",
                     {{.status = 301, .headers = "x-amz-bucket-region: ap-south-1\r\n"}});
  const auto object = list_tars("s3://b/a.tar").at(0);
  CHECK(was_sent("/ap-south-1/s3/aws4_request"));
  CHECK(was_sent("x-amz-security-token: old==\r\n"));
  CHECK_FALSE(was_sent("hush"));

  const Reply expired{.body = "<Error><Code>ExpiredToken</Code><Token-0>old==</Token-0></Error>",
                      .status = 400};
  server.serve_first("/b/a.tar", {expired, expired});
  const std::string message = failure_of([&] { streamed(*object); });
  CHECK(message.find("ExpiredToken") != std::string::npos);
  CHECK(message.find("old==") == std::string::npos);
  write_text(folder / "credentials", keys + "new==");
  CHECK(streamed(*object) == "content");
  CHECK(was_sent("x-amz-security-token: new==\r\n"));

  const LoopbackServer other;
  server.serve("/b/a.tar", {.status = 307, .location = other.url() + "/b/a.tar"});
  check_refused<DownloadError>([&] { streamed(*object); }, {"s3://b/a.tar", "HTTP 307"});
  CHECK(other.requests().empty());
  check_refused([] { list_tars("s3://id:hu/sh@b/a.tar"); },
                {"s3://b/a.tar:", "takes no credentials"});
}

// It sends nothing.
TEST_CASE_METHOD(MockS3,
                 "the address of a request follows from the variables, then the config file") {
  const auto request = [](const char* bucket) {
    return std::make_shared<detail::S3Bucket>(bucket)->object("a b/c+.tar")->request();
  };
  environment.set("AWS_ENDPOINT_URL", std::nullopt);
  CHECK(request("data").url == "https://data.s3.us-east-1.amazonaws.com/a%20b/c%2B.tar");
  write_text(folder / "config",
             "[default]\nregion = eu-north-1\n[profile own]\nservices = mine\n"
             "aws_access_key_id = file\naws_secret_access_key = x\n"
             "[services mine]\ns3 =\n  endpoint_url = http://127.0.0.1:1\nsts =\n  endpoint_url = "
             "http://127.0.0.1:2\n");
  environment.set("AWS_CONFIG_FILE", folder / "config");
  CHECK(request("my.data").url.starts_with("https://s3.eu-north-1.amazonaws.com/my.data/a"));
  environment.set("AWS_DEFAULT_REGION", "cn-north-1");
  CHECK(request("data").url.starts_with("https://data.s3.cn-north-1.amazonaws.com.cn/a"));
  environment.set("AWS_PROFILE", "own");
  CHECK(request("data").url.starts_with("http://127.0.0.1:1/data/a"));
  CHECK(request("data").keys.id == "file");
  environment.set("AWS_ENDPOINT_URL", "127.0.0.1:3");
  check_refused([&] { request("data"); }, {"AWS_ENDPOINT_URL", "no scheme"});
  environment.set("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:4/");
  environment.set("AWS_ACCESS_KEY_ID", "variable\n");
  check_refused([&] { request("data"); }, {"only one of", "AWS_SECRET_ACCESS_KEY"});
  environment.set("AWS_SECRET_ACCESS_KEY", "y");
  CHECK(request("data").url.starts_with("http://127.0.0.1:4/data/a"));
  CHECK(request("data").keys.id == "variable");
}

}  // namespace
}  // namespace millrace::testing
