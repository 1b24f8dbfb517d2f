#include <set>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/image_array.hpp>
#include <millrace/stages/decode.hpp>
#include <millrace/stages/read.hpp>

#include "stages/rig.hpp"

namespace millrace::testing {
namespace {

constexpr int size = 101;

// Image i has the label i and four pixels of i.
DatasetPtr numbered_images() {
  std::vector<std::uint8_t> pixels;
  std::vector<std::int32_t> labels;
  for (int i = 0; i < size; ++i) {
    pixels.insert(pixels.end(), 4, static_cast<std::uint8_t>(i));
    labels.push_back(i);
  }
  return std::make_shared<ImageArray>(2, 2, 1, pixels, labels);
}

using Seen = std::tuple<std::int64_t, std::int32_t, std::uint64_t>;  // step, label, key

std::vector<Seen> batches_of(int replicas, int threads, int chunk_size,
                             const std::function<Image(Image)>& transform) {
  const Sampler sampler(size, {.batch_size = 10, .epochs = 2, .replicas = replicas});
  BatchShape shape = image_batches(2, 2, 1, sampler.share_sizes());
  shape.depth = 2;
  std::vector<Seen> seen;
  const auto look = [&](const Batch& batch) {
    for (std::int64_t row = 0; row < batch.share.rows; ++row) {
      const std::int32_t label = batch.targets.as<std::int32_t>()[row];
      if (batch.inputs.as<std::uint8_t>()[(4 * row) + 3] != label) throw std::logic_error("torn");
      seen.emplace_back(batch.share.ticket.position.steps, label,
                        batch.keys.as<std::uint64_t>()[row]);
    }
  };
  Graph graph;
  graph.source("sample", SampleSource(sampler, chunk_size))
      .then("read", Reader{{numbered_images()}})
      .then("decode", DecodePixels{2, 2})
      .then("transform", transform, parallel)
      .then("batch", Batcher<Image>(open_devices("cpu:" + std::to_string(replicas)), shape))
      .sink("look", look);
  graph.run({.threads = threads});
  return seen;
}

TEST_CASE("threads, chunks and replicas change no batch and no sample's key") {
  const std::vector<Seen> plain = batches_of(1, 1, 100, std::identity{});
  std::set<std::uint64_t> keys;
  for (const Seen& sample : plain) keys.insert(std::get<2>(sample));
  CHECK(keys.size() == 2 * size);
  CHECK(batches_of(1, 8, 1, std::identity{}) == plain);
  CHECK(batches_of(3, 2, 2, std::identity{}) == plain);
  CHECK(batches_of(4, 8, 16, std::identity{}) == plain);
}

TEST_CASE("the batch stage uses as many of its buffers as it is told, and counts the filled ones") {
  const Sampler sampler(size, {.batch_size = 1, .epochs = 2});
  SampleSource source(sampler);
  Batcher<Image> batcher(open_devices("cpu"), image_batches(2, 2, 1, sampler.share_sizes()));
  Buffers& buffers = batcher.buffers();
  CHECK(buffers.bytes == 4 + 4 + 8);
  buffers.depth = 2;
  buffers.most = 3;
  batcher.start();

  std::vector<Batch> held;
  const auto next_chunk = [&] {
    return map_samples(*source(),
                       [](std::int64_t /*index*/) { return Image{2, 2, 1, {1, 2, 3, 4}}; });
  };
  Samples<Image> chunk = next_chunk();
  const auto fill = [&] {
    for (; batcher.admit(chunk); chunk = next_chunk()) held.push_back(*batcher(chunk));
    return buffers.filled.load();
  };
  CHECK(fill() == 2);
  buffers.depth = 3;
  CHECK(fill() == 3);
  held.clear();
  CHECK(buffers.filled == 0);
  CHECK(fill() == 3);
}

TEST_CASE("the ring is as deep as the training batches allow, unless evaluation's fill memory") {
  const auto depth = [](ShareSizes rows) {
    return image_batches(28, 28, 1, std::move(rows)).resolved_depth(DeviceKind::cpu);
  };
  CHECK(depth({.train = {32}}) == 20);
  CHECK(depth({.train = {32}, .evaluate = {1000}}) == 20);
  CHECK(depth({.train = {32}, .evaluate = {2000}}) == 10);
  CHECK(depth({.evaluate = {1000}}) == 4);
}

TEST_CASE("a sample that does not fit the batch is named") {
  const auto stretch = [](Image image) {
    if (image.label == 42) image = {1, 4, 1, image.pixels, 42};
    return image;
  };
  CHECK_THROWS_WITH(
      batches_of(2, 2, 3, stretch),
      "batch, sample 42: the sample has u8[1, 4, 1] where the batch takes u8[2, 2, 1]");
}

TEST_CASE("a model that throws on one replica ends the run without a hang") {
  Experiment experiment = clusters(40, 5, 3);
  auto calls = std::make_shared<std::atomic<int>>(0);
  Model& model = experiment.training.model;
  model.forward = [calls, forward = model.forward](Tape& tape, const Value& input) {
    if (++*calls == 30) throw std::runtime_error("planted");
    return forward(tape, input);
  };
  CHECK_THROWS_WITH(
      run(experiment, open_devices("cpu:2")),
      Catch::Matchers::Matches(R"(forward_backward\[[01]\], step \d+ on cpu:[01]: planted)"));
}

TEST_CASE("the sampler runs ahead by a time, and by two tickets at least") {
  using namespace std::chrono_literals;
  const RunAhead run_ahead(3, 2s);
  std::int64_t done = 0;
  RunAhead::Clock::time_point now;
  const auto tickets_ahead_after = [&](int tickets, std::chrono::milliseconds each) {
    for (int i = 0; i < tickets; ++i, ++done) run_ahead.note_done(now += each);
    std::int64_t shares = 0;
    while (run_ahead.admits(shares)) ++shares;
    CHECK(shares % 3 == 0);
    return (shares / 3) - done;
  };
  CHECK(tickets_ahead_after(0, 0s) == 2);
  CHECK(tickets_ahead_after(5, 10s) == 3);
  CHECK(tickets_ahead_after(500, 100ms) == 22);
  CHECK(tickets_ahead_after(20, 10s) == 3);
  CHECK(RunAhead().admits(1'000'000));
}

}  // namespace
}  // namespace millrace::testing
