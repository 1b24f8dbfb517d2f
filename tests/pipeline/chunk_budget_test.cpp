// Chunks are cut to keep to the memory budget.

#include <atomic>
#include <numeric>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/pipeline/graph.hpp>

namespace millrace::testing {
namespace {

constexpr int chunk_size = 10, sample_count = 600;

struct FirstSample {
  std::int64_t number = 0;

  void skip(std::int64_t samples) { number += samples; }
};

/// Stands for so many bytes, for as long as it lives.
struct Blob {
  int number;
  std::size_t bytes;
  std::shared_ptr<void> life;
};

std::size_t held_bytes(const Blob& blob) {
  return blob.bytes;
}

using Indices = Chunk<int, FirstSample>;
using Blobs = Chunk<Blob, FirstSample>;

auto index_chunks() {
  return [next = 0]() mutable -> std::optional<Indices> {
    if (next == sample_count) return std::nullopt;
    std::vector<int> numbers(chunk_size);
    std::iota(numbers.begin(), numbers.end(), next);
    return Indices{
        {std::exchange(next, next + chunk_size)}, {numbers.begin(), numbers.end()}, numbers};
  };
}

struct Gauge {
  std::atomic<std::int64_t> live = 0;
  std::atomic<bool> has_exceeded = false;
  std::int64_t budget = 0;
};

/// Most samples are small, and the last of each hundred are not.
struct Load {
  Gauge* gauge;
  int faulty = sample_count;

  std::optional<Blobs> work_within(Indices& chunk, detail::MemoryQuota& quota) const {
    return detail::map_within<Blob>(chunk, quota, [&](std::size_t place) {
      const int number = chunk.samples[place];
      const std::int64_t bytes = number % 100 < 80 ? 10'000 : 400'000;
      quota.claim(bytes);
      if (number >= faulty) throw std::runtime_error("planted");
      if (gauge->live.fetch_add(bytes) + bytes > gauge->budget) gauge->has_exceeded = true;
      return Blob{number, static_cast<std::size_t>(bytes), {nullptr, [gauge = gauge, bytes](void*) {
                                                              gauge->live -= bytes;
                                                            }}};
    });
  }
  Blobs operator()(Indices chunk) const {
    detail::MemoryQuota unlimited;
    return work_within(chunk, unlimited).value();
  }
};

TEST_CASE("cut chunks keep the budget and their order, and fail at the right sample") {
  const int threads = GENERATE(1, 2, 16);
  const int faulty = GENERATE(int{sample_count}, 285);
  Gauge gauge{.budget = GENERATE(1'000'000, 8'000'000)};
  int next = 0;
  bool is_in_order = true;
  Graph graph;
  graph.source("count", index_chunks())
      .then("load", Load{&gauge, faulty}, parallel_io)
      .then(
          "same", [](Blob blob) { return blob; }, parallel)
      .sink("check", [&](const Blobs& chunk) {
        is_in_order &= chunk.header.number == next && chunk.ids.at(0) == next;
        for (const Blob& blob : chunk.samples) is_in_order &= blob.number == next++;
      });
  const RunOptions options{.threads = threads, .memory_budget = gauge.budget};
  if (faulty < sample_count) {
    CHECK_THROWS_WITH(graph.run(options), "load, sample 285: planted");
    CHECK(next >= 280);
    CHECK(next <= 285);
  } else {
    CHECK(graph.run(options).stages[1].items == sample_count / chunk_size);
    CHECK(next == sample_count);
  }
  CHECK(is_in_order);
  CHECK_FALSE(gauge.has_exceeded);
  CHECK(gauge.live == 0);
}

TEST_CASE("chunks that a join pairs are never cut") {
  Gauge gauge;
  int pairs = 0;
  Graph graph;
  const auto blobs = graph.source("count", index_chunks()).then("load", Load{&gauge}, parallel);
  blobs.join(graph.source("again", index_chunks()))
      .sink("pair", [&](const Blobs& one, const Indices& other) { pairs += one.ids == other.ids; });
  graph.run({.threads = 2, .memory_budget = 1000});
  CHECK(pairs == sample_count / chunk_size);
}

TEST_CASE("a stage goes on without memory if the chunks ahead of it wait for it") {
  Gauge gauge;
  int pairs = 0;
  Graph graph;
  const auto ends = graph.source("count", index_chunks())
                        .then("load", Load{&gauge}, parallel)
                        .then("ends", [](const Blobs& chunk) {
                          const int last = chunk.samples.back().number;
                          return (last + 1) % chunk_size == 0 ? std::optional(last) : std::nullopt;
                        });
  ends.join(graph.source("again", index_chunks()))
      .sink("pair", [&](int last, const Indices& other) { pairs += last == other.ids.back(); });
  graph.run({.threads = 2, .memory_budget = 1000});
  CHECK(pairs == sample_count / chunk_size);
}

}  // namespace
}  // namespace millrace::testing
