#include <algorithm>
#include <numeric>
#include <random>

#include <catch2/catch_test_macros.hpp>

#include <millrace/base/error.hpp>
#include <millrace/datasets/classes.hpp>
#include <millrace/datasets/image_array.hpp>
#include <millrace/datasets/sampler.hpp>
#include <millrace/stages/detail/agreed_control.hpp>

namespace millrace::testing {
namespace {

using Indices = std::vector<std::int64_t>;

/// A run as its sampler lays it out.
struct Laid {
  std::vector<Indices> steps;
  Indices evaluated;
  std::vector<std::uint64_t> random_keys;
  std::vector<Position> positions;  // after each step
  std::string story;                // t: a step, v: an evaluation, e: an epoch's end, s: a save
  Ending ending = Ending::none;

  Laid(std::int64_t size, const SamplerOptions& options) {
    Sampler sampler(size, options);
    detail::AgreedControl control(options);
    const ShareSizes sizes = sampler.share_sizes();
    for (std::int64_t number = 0; const auto dealt = sampler.next(control); ++number) {
      const Share& share = dealt->share;
      const auto& listed = share.ticket.phase == Phase::train ? sizes.train : sizes.evaluate;
      if (share.number != number || share.replica != number % options.replicas ||
          (share.rows > 0 && std::ranges::count(listed, share.rows) != 1)) {
        FAIL("share " << number << " is out of turn, or of a size that was not announced");
      }
      if (share.replica == 0) note(share.ticket);
      if (share.rows == 0) continue;
      Indices& into = share.ticket.phase == Phase::train ? steps.back() : evaluated;
      if (options.keeps_pairs && share.ticket.phase == Phase::train && into.size() % 2 != 0) {
        FAIL("share " << number << " parts a pair");
      }
      std::ranges::copy(dealt->random_keys, std::back_inserter(random_keys));
      into.insert(into.end(), dealt->indices.begin(), dealt->indices.end());
    }
  }

  void note(const Ticket& ticket) {
    if (ticket.phase == Phase::train && ticket.opens) {
      steps.emplace_back();
      positions.push_back(ticket.position);
      story += 't';
    }
    if (ticket.phase == Phase::evaluate && ticket.closes) story += 'v';
    if (ticket.ends_epoch) story += 'e';
    if (ticket.saves) story += 's';
    ending = ticket.ending;
  }
};

Indices counting_to(std::int64_t size) {
  Indices all(size);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

TEST_CASE("every sample comes once an epoch, in batches that ignore replicas and accumulation") {
  std::mt19937 random(1);
  const auto pick = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  for (int trial = 0; trial < 300; ++trial) {
    const int size = pick(40);
    SamplerOptions options{.batch_size = pick(12), .epochs = 2, .seed = random()};
    options.evaluations = {{.size = pick(20)}};
    const Laid plain(size, options);
    options.replicas = pick(5);
    options.accumulate = pick(4);
    CAPTURE(trial, size, options.batch_size, options.replicas, options.accumulate);
    const Laid dealt(size, options);
    CHECK(dealt.steps == plain.steps);

    Indices epoch;
    for (std::size_t i = 0; i < plain.steps.size() / 2; ++i) {
      std::ranges::copy(plain.steps[i], std::back_inserter(epoch));
    }
    CHECK(std::ranges::is_permutation(epoch, counting_to(size)));
    Indices twice = counting_to(options.evaluations[0].size);
    std::ranges::copy(Indices(twice), std::back_inserter(twice));
    CHECK(dealt.evaluated == twice);

    const int done = pick(static_cast<int>(plain.steps.size()));
    options.start = plain.positions[done - 1];
    CHECK(Laid(size, options).steps == std::vector(plain.steps.begin() + done, plain.steps.end()));
  }
}

TEST_CASE("pairs and repeats ignore replicas, accumulation and resuming") {
  std::mt19937 random(2);
  const auto pick = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  for (int trial = 0; trial < 300; ++trial) {
    const int size = pick(60);
    SamplerOptions options{.batch_size = pick(30), .epochs = 2, .repeats = pick(4)};
    options.evaluations = {{.size = pick(20)}};
    const Laid plain(size, options);
    options.keeps_pairs = pick(3) > 1;
    options.replicas = pick(5);
    options.accumulate = pick(4);
    CAPTURE(trial, size, options.batch_size, options.replicas, options.accumulate);
    const Laid dealt(size, options);
    CHECK(dealt.steps == plain.steps);
    CHECK(dealt.random_keys == plain.random_keys);
    CHECK(dealt.evaluated == plain.evaluated);
    const int done = pick(static_cast<int>(plain.steps.size()));
    options.start = plain.positions[done - 1];
    CHECK(Laid(size, options).steps == std::vector(plain.steps.begin() + done, plain.steps.end()));
  }
}

TEST_CASE("a repeated sample's copies lie far apart in their batch, each with a key of its own") {
  const Indices order = Laid(10, {.batch_size = 10}).steps[0];
  const Laid laid(10, {.batch_size = 6, .repeats = 3});
  CHECK(laid.steps[0] == Indices{order[0], order[1], order[0], order[1], order[0], order[1]});
  CHECK(laid.steps[1] == Indices{order[2], order[3], order[2], order[2]});
  const auto& keys = laid.random_keys;
  CHECK((keys[0] != keys[2] && keys[0] != keys[4] && keys[2] != keys[4]));
}

TEST_CASE("the order differs between epochs and between seeds") {
  const Laid first(100, {.batch_size = 100, .epochs = 2});
  CHECK(first.steps[0] != first.steps[1]);
  CHECK(first.steps[0] != Laid(100, {.batch_size = 100, .seed = 1}).steps[0]);
  CHECK(first.steps[0] != counting_to(100));
}

TEST_CASE("markers fall in order with the data") {
  SamplerOptions options{.batch_size = 2, .epochs = 2, .evaluations = {{.size = 3}}};
  const auto check = [&](const std::string& story, Ending ending) {
    const Laid laid(5, options);
    CHECK(laid.story == story);
    CHECK(laid.ending == ending);
  };
  check("tttvestttves", Ending::finished);
  SECTION("epoch 0") {
    options.evaluates_first = true;
    check("vetttvestttves", Ending::finished);
  }
  SECTION("saves by step") {
    options.saves_each_epoch = false;
    options.save_every_steps = 2;
    check("ttstvetsttves", Ending::finished);
  }
  SECTION("a limit at an epoch's end still evaluates") {
    options.max_steps = 3;
    check("tttves", Ending::stopped_early);
  }
  SECTION("a limit that is already passed") {
    options.start = {4, 1, 2};
    options.max_steps = 2;
    check("s", Ending::stopped_early);
  }
  SECTION("an interrupt") {
    options.is_interrupted = [asked = 0]() mutable { return ++asked > 2; };
    check("tts", Ending::interrupted);
  }
  SECTION("an interrupt in an evaluation leaves that to the resumed run") {
    options.interrupts_evaluation = true;
    options.is_interrupted = [asked = 0]() mutable { return ++asked > 5; };
    check("ttts", Ending::interrupted);
    options.is_interrupted = nullptr;
    options.start = {3, 0, 5};
    check("vestttves", Ending::finished);
  }
  SECTION("evaluation alone") {
    options.epochs = 0;
    check("v", Ending::finished);
  }
}

TEST_CASE("a sampler refuses what it cannot lay out") {
  CHECK_THROWS_AS(Sampler(0, {}), InputError);
  CHECK_THROWS_AS(Sampler(5, {.batch_size = 0}), InputError);
  CHECK_THROWS_AS(Sampler(5, {.start = {1, 0, 6}}), InputError);
}

TEST_CASE("balanced sampling takes each class equally often, and new samples each epoch") {
  const SamplerOptions options{.batch_size = 12,
                               .epochs = 2,
                               .balanced_classes = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, {}, {10, 11}}};
  const Laid laid(12, options);
  std::vector<Indices> epochs = laid.steps;
  for (Indices& epoch : epochs) {
    std::ranges::sort(epoch);
    CHECK(Indices(epoch.begin() + 6, epoch.end()) == Indices{10, 10, 10, 11, 11, 11});
    CHECK(std::adjacent_find(epoch.begin(), epoch.begin() + 7) == epoch.begin() + 7);
  }
  CHECK(epochs.at(0) != epochs.at(1));
  SamplerOptions resumed = options;
  resumed.start = laid.positions[0];
  resumed.replicas = 3;
  CHECK(Laid(12, resumed).steps.at(0) == laid.steps[1]);
}

TEST_CASE("a stratified split gives each class its share, and leaves it a sample") {
  std::vector<std::int32_t> labels(140, 0);
  labels.insert(labels.end(), 5, 1);
  labels.insert(labels.end(), 55, 2);
  labels.push_back(3);
  const auto images = std::make_shared<ImageArray>(1, 1, 1, std::vector<std::uint8_t>(201), labels);
  const auto held_out = [&](std::int64_t count) {
    Indices counts;
    for (const Indices& of_class :
         class_members(*hold_out_by_class(images, count, 1).held_out, 4)) {
      counts.push_back(std::ssize(of_class));
    }
    return counts;
  };
  CHECK(held_out(3) == Indices{1, 1, 1, 0});
  CHECK(held_out(40) == Indices{28, 1, 11, 0});
  CHECK(held_out(200) == Indices{139, 4, 54, 0});
}

TEST_CASE("the order of samples does not depend on what was asked before") {
  const Laid run(10, {.batch_size = 4, .epochs = 2, .seed = 7});
  SampleOrder order(10, 7);
  CHECK(order.at(2, 4, 4) == run.steps.at(4));
  CHECK(order.at(1, 8, 2) == run.steps.at(2));
  CHECK(order.at(2, 0, 4) == run.steps.at(3));
}

}  // namespace
}  // namespace millrace::testing
