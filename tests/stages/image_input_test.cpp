#include <algorithm>
#include <atomic>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/notice.hpp>
#include <millrace/pipeline/graph.hpp>
#include <millrace/stages/batch.hpp>
#include <millrace/stages/decode_augment.hpp>
#include <millrace/stages/read.hpp>

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int count = 37;
constexpr int side = 24;

/// JPEG files of noise, each of another size. File i has the label i.
struct Files final : Dataset {
  Files() {
    Random random(7);
    for (int i = 0; i < count; ++i) {
      Image image{40 + i, 70 - i, 3};
      image.pixels.resize(std::size_t{3} * image.height * image.width);
      for (std::uint8_t& value : image.pixels) value = static_cast<std::uint8_t>(random.next());
      bytes.push_back(encode_jpeg(image, 80));
    }
  }

  std::int64_t size() const override { return count; }

  Record get(std::int64_t index) const override {
    ++reads;
    const std::string name = "file" + std::to_string(index);
    if (index == unreadable) throw InputError(name + ": cannot be read");
    return {.bytes = bytes.at(index), .label = static_cast<std::int32_t>(index), .name = name};
  }

  std::vector<std::vector<std::byte>> bytes;
  std::int64_t unreadable = -1;
  mutable std::atomic<int> reads = 0;
};

struct Seen {
  std::int32_t label = 0;
  std::vector<std::uint8_t> pixels;

  bool operator==(const Seen&) const = default;
};

struct Input {
  std::shared_ptr<Files> files = std::make_shared<Files>();
  DecodeAugment decode{{RandomResizedCrop{side}, Flip{}, TrivialAugmentWide{}}};
  std::uint64_t seed = 0;
  int replicas = 1;
  int threads = 1;
  int chunk = 4;

  /// Two epochs.
  std::vector<Seen> run() const {
    const Sampler sampler(count,
                          {.batch_size = 10, .epochs = 2, .seed = seed, .replicas = replicas});
    const Devices devices = open_devices("cpu:" + std::to_string(replicas));
    std::vector<Seen> seen;
    Graph graph;
    graph.source("sample", SampleSource(sampler, chunk))
        .then("read", Reader{{files}, decode.bad_samples, decode.cache})
        .then("decode", decode)
        .then("batch", Batcher<Image>(devices, image_batches(side, side, 3, sampler.share_sizes())))
        .sink("look", [&](const Batch& batch) {
          for (std::int64_t row = 0; row < batch.share.rows; ++row) {
            const auto pixels = batch.inputs.rows(row, 1).span<std::uint8_t>();
            seen.push_back({batch.targets.as<std::int32_t>()[row], {pixels.begin(), pixels.end()}});
          }
        });
    graph.run({.threads = threads});
    return seen;
  }
};

TEST_CASE("image batches are the same bytes on any threads, and differ between epochs and seeds") {
  Input input;
  input.decode.training.emplace_back([](Image image, Random& random) {
    image.pixels[0] = static_cast<std::uint8_t>(random.next());
    return image;
  });
  const std::vector<Seen> plain = input.run();
  REQUIRE(plain.size() == 2 * count);
  input.threads = 8;
  CHECK(input.run() == plain);
  input.replicas = 3;
  input.chunk = 1;
  CHECK(input.run() == plain);

  input.seed = 1;
  const std::vector<Seen> other = input.run();
  for (const Seen& sample : plain) {
    CHECK(std::ranges::count(plain, sample) == 1);
    CHECK(std::ranges::count(other, sample) == 0);
  }
}

TEST_CASE("a cache changes no batch, spares the second read, and keeps to its limit") {
  const std::vector<Seen> plain = Input{}.run();
  Input input{.replicas = 2, .threads = 4};
  input.decode.cache = ImageCache(50'000);
  CHECK(input.run() == plain);
  CHECK(input.decode.cache.bytes() > 40'000);
  CHECK(input.decode.cache.bytes() <= 50'000);

  input.decode.cache = ImageCache(1'000'000);
  CHECK(input.run() == plain);
  input.files->reads = 0;
  CHECK(input.run() == plain);
  CHECK(input.files->reads == 0);
}

TEST_CASE("a bad image fails with its name, or is skipped with no change to the others") {
  const std::vector<Seen> plain = Input{}.run();
  Input input;
  input.files->bytes[5].resize(input.files->bytes[5].size() - 200);
  CHECK_THROWS_WITH(input.run(), Catch::Matchers::StartsWith("decode, sample 5: file5"));

  input.files->bytes[6].clear();
  input.files->unreadable = 7;
  const NoticeHandler before = set_notice_handler([](const std::string& /*message*/) {});
  input.decode.bad_samples = BadSamples(2);
  CHECK_THROWS_WITH(input.run(), ContainsSubstring("more than 2 bad samples"));

  input.decode.bad_samples = BadSamples(3);
  const std::vector<Seen> skipping = input.run();
  input.threads = 8;
  input.decode.cache = ImageCache(100'000);
  CHECK(input.run() == skipping);
  set_notice_handler(before);

  const std::vector<std::string> causes = input.decode.bad_samples.causes();
  REQUIRE(causes.size() == 3);
  CHECK(causes[2] == "file7: cannot be read");
  for (std::size_t i = 0; i < plain.size(); ++i) {
    const bool is_bad = plain[i].label >= 5 && plain[i].label <= 7;
    CHECK((is_bad ? skipping[i].label == -1 : skipping[i] == plain[i]));
    CHECK(input.decode.bad_samples.has_skipped(0, plain[i].label) == is_bad);
  }
}

TEST_CASE("a thinned evaluation takes evenly spaced samples") {
  Sampler sampler(0,
                  {.batch_size = 3, .epochs = 0, .evaluations = {{.size = 20, .thinned_to = 4}}});
  CHECK(sampler.share_sizes().evaluate == std::vector<std::int64_t>{3, 1});
  std::vector<std::int64_t> indices;
  RunControl control;
  while (const auto dealt = sampler.next(control)) {
    indices.insert(indices.end(), dealt->indices.begin(), dealt->indices.end());
  }
  CHECK(indices == std::vector<std::int64_t>{0, 5, 10, 15});
}

}  // namespace
}  // namespace millrace::testing
