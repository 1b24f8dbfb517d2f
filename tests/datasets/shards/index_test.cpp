#include <algorithm>
#include <atomic>
#include <chrono>
#include <iostream>
#include <thread>

#include <fmt/format.h>

#include <millrace/datasets/shards/tar_index.hpp>

#include "apps/program.hpp"
#include "datasets/shards/archives.hpp"
#include "datasets/store/minio.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

/// A tar in memory that counts what is read of it.
struct CountedTar final : detail::Object {
  CountedTar(std::string path, std::string bytes)
      : path(std::move(path)), bytes(std::move(bytes)) {}

  const std::string& name() const override { return path; }
  std::int64_t size() const override { return std::ssize(bytes); }
  std::string version() const override { return tag; }
  bool is_remote() const override { return is_far; }
  void read(std::int64_t offset, std::span<std::byte> into) const override {
    stream(offset, std::ssize(into), [&](auto piece) { std::ranges::copy(piece, into.begin()); });
  }
  void stream(std::int64_t offset, std::int64_t count,
              const detail::ByteSink& sink) const override {
    if (is_broken) throw Error(path + ": the connection is lost");
    ++requests;
    bytes_read += count;
    sink(std::as_bytes(std::span(bytes)).subspan(offset, count));
  }

  std::string path, bytes, tag = "one";
  bool is_far = true, is_broken = false;
  mutable std::atomic<std::int64_t> requests = 0, bytes_read = 0;
};

Members large_samples(int count, std::size_t bytes) {
  Members members = numbered_samples(0, count);
  for (auto& [name, content] : members) {
    if (name.ends_with(".jpg")) content.resize(bytes, 'x');
  }
  return members;
}

std::vector<std::int64_t> blocks_of(const DatasetPtr& samples) {
  std::vector<std::int64_t> blocks(samples->size());
  for (std::int64_t i = 0; i < samples->size(); ++i) blocks[i] = samples->block_of(i).block;
  return blocks;
}

struct TwoTars : ShardFolder {
  std::shared_ptr<CountedTar> first = std::make_shared<CountedTar>(
                                  "s3://b/0.tar", archive_of(large_samples(20, 300'000))),
                              second = std::make_shared<CountedTar>(
                                  "s3://b/1.tar", archive_of(numbered_samples(0, 2)));

  /// The requests that each has had, after they were indexed once more.
  std::vector<std::int64_t> requests_after_indexing() const {
    const auto indexes = detail::index_tars({first, second}, "");
    CHECK(indexes.at(0).samples.offsets.size() == 20);
    CHECK(indexes.at(1).samples.labels == std::vector{0, 1});
    return {first->requests, second->requests};
  }
};

using Requests = std::vector<std::int64_t>;

TEST_CASE_METHOD(TwoTars, "a shard is scanned in one request, and again only if it has changed") {
  second->is_broken = true;
  check_refused<Error>([&] { requests_after_indexing(); }, {"1.tar", "connection is lost"});
  second->is_broken = false;
  CHECK(requests_after_indexing() == Requests{1, 1});
  CHECK(requests_after_indexing() == Requests{1, 1});
  second->tag = "two";
  CHECK(requests_after_indexing() == Requests{1, 2});
}

TEST_CASE_METHOD(TwoTars, "the scan of a local tar passes over its images") {
  first->is_far = false;
  requests_after_indexing();
  CHECK(first->bytes_read < first->size() / 10);
}

TEST_CASE_METHOD(TwoTars, "ranks that start together scan once") {
  std::vector<std::jthread> ranks(4);
  for (auto& rank : ranks) rank = std::jthread([&] { detail::index_tars({first, second}, ""); });
  ranks.clear();
  CHECK(requests_after_indexing() == Requests{1, 1});
}

TEST_CASE_METHOD(TwoTars, "a damaged index or an unwritable cache only costs a scan") {
  requests_after_indexing();
  bool cuts = false;
  for (const auto& entry : fs::recursive_directory_iterator(cache.path())) {
    if (!entry.is_regular_file()) continue;
    std::string bytes = read_text(entry);
    bytes[bytes.size() / 2] ^= 1;
    write_text(entry, std::exchange(cuts, true) ? bytes.substr(0, 20) : bytes);
  }
  CHECK(requests_after_indexing() == Requests{2, 2});
  CHECK(requests_after_indexing() == Requests{2, 2});
  const ScopedVariable unwritable("MILLRACE_CACHE", put("file", "") / "cache");
  CHECK(requests_after_indexing() == Requests{3, 3});
  CHECK(notices.mention("MILLRACE_CACHE"));
}

TEST_CASE_METHOD(ShardFolder, "the fingerprint follows the samples, and not their place") {
  Members members = numbered_samples(0, 3);
  const auto fingerprint = [&](const char* name) {
    return open_image_data(put_tar(name, members)).fingerprint;
  };
  const std::string first = fingerprint("a.tar");
  CHECK(fingerprint("moved/b.tar") == first);
  members[0].second = "1";
  const std::string relabelled = fingerprint("c.tar");
  CHECK(relabelled != first);
  members[1].second = "IMAGE 0";
  CHECK(fingerprint("d.tar") != relabelled);
}

TEST_CASE_METHOD(ShardFolder, "a remote copy has the same samples, blocks and fingerprint") {
  put_tar("shards/train-0.tar", large_samples(5, 100'000));
  put("shards/train-1.tar.zst", archive_of(numbered_samples(5, 2), "pax", "zstd"));
  put("shards/val-0.tgz", archive_of(numbered_samples(7, 2), "pax", "gzip"));
  put("shards/classes.txt", "emu\nowl\nbat\n");
  const Members pets{{"dog/1.jpg", std::string(200'000, 'a')},
                     {"cat/2.jpg", std::string(200'000, 'b')},
                     {"dog/3.jpg", "c"}};
  put("pets.zip", archive_of(pets, "zip", "", "zip:compression=store"));
  put_tar("pets.tar", pets);
  const Minio minio;
  minio.put_folder(folder.path());
  for (const std::string name : {"shards", "shards/train-{0..0}.tar", "pets.zip", "pets.tar"}) {
    CAPTURE(name);
    const ImageData local = open_image_data(folder / name);
    const ImageData remote = open_image_data("s3://bucket/" + name);
    CHECK(remote.fingerprint == local.fingerprint);
    CHECK(remote.classes == local.classes);
    CHECK(blocks_of(remote.train) == blocks_of(local.train));
    const BlockStore& store = *remote.train->block_of(0).store;
    CHECK(store.is_remote());
    store.prefetch(1);
    CHECK((samples_of(remote, remote.train) == samples_of(local, local.train)));
    CHECK(samples_of(remote, remote.val) == samples_of(local, local.val));
    CHECK(remote.train->get(0).name.starts_with("s3://bucket/"));
  }
  CHECK(blocks_of(open_image_data(folder / "shards").train) == Requests{0, 0, 1, 1, 2, 3, 3});
  CHECK(blocks_of(open_image_data(folder / "pets.zip").train) == Requests{1, 0, 1});
}

TEST_CASE_METHOD(ShardFolder, "a class list is found behind the shards' password") {
  put_tar("train/0.tar", numbered_samples(0, 3));
  put("classes.txt", "emu\nowl\nbat\nelk\n");
  LoopbackServer server;
  const S3Environment environment(server.url());
  const ImageData data = open_image_data(serve_with_password(server) + "/train/0.tar");
  CHECK(data.classes == classes_named({"emu", "owl", "bat", "elk"}));
  CHECK(notices.mention(server.url() + "/classes.txt"));
  CHECK_FALSE(notices.mention("hush"));
  for (const auto& file : fs::recursive_directory_iterator(cache.path())) {
    if (file.is_regular_file()) CHECK(read_text(file).find("hush") == std::string::npos);
  }
}

TEST_CASE_METHOD(ShardFolder, "shards that a query chooses keep their indexes when signed anew") {
  LoopbackServer server;
  const S3Environment environment(server.url());
  const auto scans = [&](const std::string& signature) {
    for (int i = 0; i < 3; ++i) {
      server.serve(fmt::format("/get?f={}.tar&sig={}", i, signature),
                   {.body = archive_of(numbered_samples(0, i + 1)),
                    .headers = "ETag: \"1\"\r\n",
                    .has_ranges = true});
    }
    const auto tars = detail::list_objects(server.url() + "/get?f={0..2}.tar&sig=" + signature, {});
    const std::size_t before = server.requests().size();
    const auto indexes = detail::index_tars(tars, "");
    for (std::size_t i = 0; i < 3; ++i) CHECK(indexes.at(i).samples.offsets.size() == i + 1);
    return server.requests().size() - before;
  };
  CHECK(scans("old") == 3);
  CHECK(scans("new") == 0);
}

TEST_CASE("ten million samples in 1,000 shards reopen in under 500 MB", "[.full]") {
  const Program millrace;
  Members members;
  for (int i = 0; i < 10'000; ++i) {
    const auto level = static_cast<std::uint8_t>(i);
    const std::string key = fmt::format("n{:08}_{:06}", i % 1000, i);
    members.emplace_back(key + ".cls", std::to_string(i * 7 % 1000));
    members.emplace_back(key + ".ppm", pnm({1, 2, 3, {0, level, 0, 255, 255, 255}}));
  }
  write_text(millrace / "shard", archive_of(members, "ustar"));
  fs::create_directory(millrace / "data");
  for (int i = 0; i < 1000; ++i) {
    fs::create_hard_link(millrace / "shard", millrace / fmt::format("data/train-{:04}.tar", i));
  }
  for (const bool is_indexed : {false, true}) {
    const auto start = std::chrono::steady_clock::now();
    const Exit exit = millrace("inspect imagenet --data data --json");
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::cout << fmt::format("{}: {:.1f} s, {} MB\n", is_indexed ? "Reopened" : "Scanned",
                             time.count(), exit.peak_bytes / 1'000'000);
    CHECK(exit.json()["splits"]["train"] == 10'000'000);
    if (is_indexed) CHECK(exit.err.find("Indexing") == std::string::npos);
    CHECK(exit.peak_bytes < 500'000'000);
  }
}

}  // namespace
}  // namespace millrace::testing
