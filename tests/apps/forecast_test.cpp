// Forecasts against what runs allocate and what cards achieve, and the advice that follows.

#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <regex>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>

#include <millrace/apps/train.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/detail/forecast.hpp>
#include <millrace/training/profile.hpp>

#include "apps/photos.hpp"
#include "apps/reliability/limits.hpp"
#include "apps/rhymes.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;

/// Data for every app. text.txt has 160,000 tokens.
class Forecasts : protected Photos {
 protected:
  Forecasts() {
    setenv("MILLRACE_CACHE", (millrace_ / "cache").c_str(), 1);  // for runs within this process
    millrace_.write_digits("digits", 600);
    std::string text;
    for (int i = 0; i < 5000; ++i) text += rhyme;
    write_text(millrace_ / "text.txt", text);
    write_text(millrace_ / "short.txt", text.substr(0, 4000));
    std::string points;
    for (int i = 0; i < 900; ++i) points += fmt::format("{} {} {}\n", std::cos(i), i, i % 3);
    write_text(millrace_ / "points.txt", points);
  }

  /// As many tokens as OpenAI's, in bpe/, with no merges.
  void write_tokenizer() const {
    std::string vocabulary;
    for (int id = 0, stand_in = 256; id < 50256; ++id) {
      const bool is_printable = (id > 32 && id < 127) || (id > 160 && id != 173);
      vocabulary += id > 255 ? fmt::format(R"("t{}":{},)", id, id)
                             : fmt::format(R"("\u{:04x}":{},)", is_printable ? id : stand_in++, id);
    }
    write_text(millrace_ / "bpe/vocab.json", "{" + vocabulary + R"("<|endoftext|>":50256})");
    write_text(millrace_ / "bpe/merges.txt", "#version: 0.2\n");
  }

  /// photos/train then has at least so many.
  void add_photos(int count) const {
    const std::vector<std::byte> bytes = encode_jpeg(photo(0, 0), 90);
    for (int i = 0; i < count; ++i) write(fmt::format("photos/train/grün/more-{}.jpg", i), bytes);
  }

  /// The forecast of `run`, from a process that also counts what it allocates. That is `train`,
  /// unless the run is too large to save and leaves out evaluation.
  Json counted(const std::string& run) {
    const Json memory = millrace_("profile " + run + " --max-steps 1 --json").json()["memory"];
    if (run.find("--no-eval") == std::string::npos) {
      const Json own = millrace_.train(run + " --max-steps 1", "run")["memory"];
      CHECK(own["device_bytes"] == memory["device_bytes"]);
      CHECK(own["host_bytes"] == memory["host_bytes"]);
      std::filesystem::remove_all(millrace_ / "run");
    }
    return memory;
  }

  static void check_near(const Json& forecast, double real, const std::string& what) {
    const double error = (forecast.get<double>() / real) - 1;
    if (const char* log = std::getenv("MILLRACE_TEST_FORECAST_LOG")) {
      std::ofstream(log, std::ios::app) << fmt::format("{:+.4f} {:.0f} {}\n", error, real, what);
    }
    CAPTURE(what, forecast, real);
    CHECK(std::abs(error) <= 0.05);
  }

  void check_on_cpu(const std::string& run) {
    skip_if_sanitized();
    millrace_.environment = {"LD_PRELOAD=" COUNTED_MEMORY, "COUNTED_MEMORY=peak.txt"};
    const Json memory = counted(run);
    check_near(memory["host_bytes"], std::stod(millrace_.text_of("peak.txt")), run);
  }

  void use_mocks(int mebibytes, bool computes) {
#ifdef MOCKED_BACK_END
    millrace_.environment = {std::string("MILLRACE_CUDA_BACK_END=") + MOCKED_BACK_END,
                             "MILLRACE_DOUBLES_SEED=0", "MILLRACE_DOUBLES_COUNTERS=counters.json",
                             fmt::format("MILLRACE_DOUBLES_MEMORY_MIB={}", mebibytes),
                             fmt::format("MILLRACE_DOUBLES_COMPUTES={:d}", computes)};
#else
    SKIP("this build has no CUDA, and so no mock of " << mebibytes << " MiB: " << computes);
#endif
  }

  void check_on_mocks(const std::string& run) {
    use_mocks(80 << 10, false);
    const Json memory = counted(run);
    const Json counters = Json::parse(millrace_.text_of("counters.json"));
    check_near(memory["device_bytes"], counters["peak_device_bytes"], run);
    check_near(memory["host_bytes"], counters["peak_pinned_bytes"], run + " (pinned)");
  }

  /// Both cures of a failure: the one that keeps the batch, and the smaller batch.
  static std::array<std::string, 2> cures_in(const Exit& exit) {
    static const std::regex both(
        "; (--accumulate [-a-z0-9 ]+) keeps the batch and fits, and (--batch-[-a-z0-9 ]+) fits "
        "too");
    CAPTURE(exit.err);
    CHECK(exit.status == 1);
    std::smatch cures;
    REQUIRE(std::regex_search(exit.err, cures, both));
    return {" " + cures[1].str(), " " + cures[2].str()};
  }

  static void check_ran(const Exit& exit) {
    CAPTURE(exit.err);
    CHECK(exit.status == 0);
  }

  /// A profile's run, wired and never started.
  struct Wired {
    Wired(App given, const TrainOptions& options)
        : app(std::move(given)), run(app, options, detail::Purpose::profile) {
      run.plan_training(run.sampling());
      Graph graph;
      run.wire(graph).sink("ignore", [](const Step& /*step*/) {});
    }

    App app;
    Run::State run;
  };
};

TEST_CASE_METHOD(Forecasts, "CPU replicas allocate what was forecast") {
  check_on_cpu(GENERATE(
      "regression -e 1 --devices cpu", "regression -e 1 --data-on-device --devices cpu:2",
      "mnist -d digits --val-split 100 --devices cpu",
      "mnist -d digits --val-split 100 --recipe adam -b 400 --precision bf16 --data-on-device "
      "--devices cpu:3",
      "cifar -d photos --width 16 -b 16 --balance loss --plugin " MIXUP " --devices cpu:2",
      "imagenet -d photos --model resnet50 --width 8 --image-size 64 --eval-size 96 -b 16 "
      "--precision fp16 --accumulate 2 --devices cpu",
      "cifar -d photos --width 16 -b 16 --cutmix 1 --ema 0.999 --devices cpu:2",
      "mnist -d digits --val-split 100 --ema 0.999 --data-on-device --devices cpu",
      "cifar -d photos --model vit-tiny --layers 3 -b 16 --recompute --devices cpu:2",
      "gpt2 -d short.txt --devices cpu",
      "llama -d short.txt --key-heads 2 --tie-embeddings no --devices cpu",
      "gpt2 -d short.txt --recompute --precision bf16 --optimizer rmsprop --devices cpu:2"));
}

TEST_CASE_METHOD(Forecasts, "airbench allocates what was forecast, also with fused pools") {
  add_photos(128);
  check_on_cpu(
      "cifar -d photos --recipe airbench --width 16 -b 128 --precision bf16 --devices cpu");
}

TEST_CASE_METHOD(Forecasts, "mocked GPUs allocate what was forecast") {
  add_photos(128);
  check_on_mocks(GENERATE(
      "regression -e 1 --devices cuda:0",
      "mnist -d digits --val-split 100 --recipe adam --hidden 32 --data-on-device --devices "
      "cuda:0,1",
      "cifar -d photos --width 16 --no-cuda-graphs --devices cuda:0",
      "imagenet -d photos --width 16 -b 128 --accumulate 2 --reduce-precision bf16 --sync-bn "
      "--devices cuda:0,1",
      "cifar -d photos --width 16 --mixup 1 --ema 0.999 --devices cuda:0",
      "imagenet -d photos --model vit-tiny --layers 2 -b 32 --devices cuda:0",
      "llama -d text.txt --model nano --layers 2 --key-heads 2 -b 64 --no-eval --devices cuda:0",
      "gpt2 -d text.txt --model nano --layers 2 -b 64 --val-split 9000 --devices cuda:0",
      "gpt2 -d text.txt --model nano --layers 2 -b 64 --no-eval --precision fp32 --recompute "
      "--devices cuda:0"));
}

TEST_CASE_METHOD(Forecasts, "a user's own app is forecast too") {
  millrace_.path = OWN_APP;
  check_on_cpu("-d points.txt --units 20000 -b 256 --devices cpu:2");
}

TEST_CASE_METHOD(Forecasts, "every ResNet allocates what was forecast", "[.full]") {
  const std::string app = GENERATE("cifar", "imagenet");
  const std::string model = GENERATE("resnet18", "resnet34", "resnet50");
  const std::string run = app + " -d photos --model " + model;
  add_photos(300);
  check_on_mocks(run + " --devices cuda:0");
  check_on_mocks(run + " --no-eval --precision tf32 --optimizer adamw --accumulate 2 " +
                 "--devices cuda:0,1");
  check_on_cpu(run + " --no-eval -b 8 --devices cpu");
  check_on_cpu(run + " --no-eval -b 8 --precision bf16 --accumulate 2 --devices cpu:2");
}

TEST_CASE_METHOD(Forecasts, "every GPT-2 allocates on mocked GPUs what was forecast", "[.full]") {
  write_tokenizer();
  const std::string run =
      GENERATE("nano --devices cuda:0", "mini --precision fp16 -b 32 --devices cuda:0,1",
               "small --no-eval -b 32 --devices cuda:0",
               "small --no-eval --precision tf32 --optimizer sgd --devices cuda:0",
               "small --no-eval --deterministic --recompute --devices cuda:0",
               "medium --no-eval --accumulate 2 --devices cuda:0",
               "large --no-eval --recompute --devices cuda:0",
               "xl --no-eval --optimizer sgd --devices cuda:0");
  check_on_mocks("gpt2 -d text.txt --tokenizer bpe/ --model " + run);
}

TEST_CASE_METHOD(Forecasts, "every GPT-2 allocates on the CPU what was forecast", "[.full]") {
  write_tokenizer();
  // The large ones are frozen but for their norms, to fit a machine of 24 GB.
  const std::string frozen = " --no-eval -b 1 --context 64 --freeze *.mlp.* --freeze *.attn.*";
  const std::string run = GENERATE_COPY(
      as<std::string>{}, "nano --devices cpu:2", "mini -b 2 --precision bf16 --devices cpu",
      "small --no-eval -b 1 --context 256 --recompute --devices cpu",
      "medium --devices cpu" + frozen, "large --devices cpu" + frozen, "xl --devices cpu" + frozen);
  check_on_cpu("gpt2 -d short.txt --tokenizer bpe/ --model " + run);
}

TEST_CASE_METHOD(Forecasts, "a simulated card trains at about the published rate") {
  // ResNet-50 on an A100: NVIDIA's DeepLearningExamples for PyTorch. On an H100: codesota.com.
  // GPT-2 124M: llm.c on 8 cards, with 300 ms for 524,288 tokens, and 45 minutes for 10 billion.
  const auto [model, card, precision, published] =
      GENERATE(table<std::string, std::string, std::string, double>(
          {{"resnet50", "a100", "fp16", 2470},
           {"resnet50", "a100", "tf32", 938},
           {"resnet50", "h100", "bf16", 5400},
           {"small", "a100", "bf16", 524'288 / 0.3 / 8 / 1024},
           {"small", "h100", "bf16", 10e9 / (45 * 60) / 8 / 1024}}));
  const bool is_text = model == "small";
  is_text ? write_tokenizer() : add_photos(256);
  const App app = is_text ? gpt2_app() : imagenet_app();
  TrainOptions options = recipe(app);
  options.data = (millrace_ / (is_text ? "text.txt" : "photos")).string();
  if (is_text) options.language.tokenizer = (millrace_ / "bpe").string();
  if (!is_text) options.images.image_size = 224;
  options.model = model;
  options.dropout = 0;
  options.batch_size = is_text ? 64 : 256;
  options.precision = precision;
  options.devices = "sim:1";
  options.sim_card = card;
  const Wired wired(app, options);
  const detail::Forecast step = detail::forecast(wired.run, wired.run.options).value();
  CAPTURE(model, card, precision);
  CHECK_THAT(*options.batch_size / (step.pass_seconds + step.update_seconds),
             WithinRel(published, 0.1));
}

TEST_CASE_METHOD(Forecasts, "other options are forecast as a run with them would be") {
  add_photos(512);
  TrainOptions options = recipe(imagenet_app());
  options.data = (millrace_ / "photos").string();
  options.devices = "sim:2";
  options.batch_size = 64;
  const Wired first(imagenet_app(), options);
  const detail::Forecast before = detail::forecast(first.run, first.run.options).value();
  options.batch_size = 512;
  options.accumulate = 2;
  options.precision = "tf32";
  const Wired second(imagenet_app(), options);
  const detail::Forecast own = detail::forecast(second.run, second.run.options).value();
  const detail::Forecast other = detail::forecast(first.run, second.run.options).value();
  CHECK(other.device_bytes == own.device_bytes);
  CHECK(other.pass_seconds == own.pass_seconds);
  CHECK(other.pass_seconds > 8 * before.pass_seconds);
  CHECK(other.fits);
}

TEST_CASE_METHOD(Forecasts, "a model that reads its device's results runs with no forecast") {
  App app = regression_app();
  TrainOptions options = recipe(app);
  options.devices = "cpu";
  options.max_steps = 2;
  options.out = (millrace_ / "profile").string();
  options.extensions = {{.training = [](Training& training, const BatchShape&, std::int64_t) {
    training.model.forward = [plain = training.model.forward](Tape& tape, const Value& input) {
      tape.stream().synchronize();
      return plain(tape, input);
    };
  }}};
  const Summary summary = profile(app, options);
  CHECK(summary.steps == 2);
  CHECK_FALSE(summary.memory.need);
  CHECK_THAT(stage_table(summary), ContainsSubstring("Memory is not forecast"));
}

TEST_CASE_METHOD(Forecasts, "profile says what fits a card, and its advice runs") {
  const std::string each = GENERATE("--batch-size 140", "--batch-per-device 70");
  const std::string profile =
      "profile gpt2 -d text.txt --model xl --devices sim:2 --max-steps 1 --sim-step-ms 1 " + each;
  const Exit unnamed = millrace_(profile);
  check_ran(unnamed);
  CHECK_THAT(unnamed.out, ContainsSubstring("would not fit on an A100"));

  const Exit refused = millrace_(profile + " --sim-card h100");
  CHECK_THAT(refused.err, ContainsSubstring("the batch does not fit on an H100"));
  const auto cures = cures_in(refused);
  for (const std::string& cure : cures) {
    CHECK(millrace_(profile + " --sim-card h100 --json" + cure).json()["memory"]["fits"] == true);
  }
  CHECK_THAT(millrace_(profile + " --sim-card h100" + cures[1]).out,
             ContainsSubstring("fits on an H100") &&
                 ContainsSubstring("the largest batch that would fit is" + cures[1] + "."));

  const Exit hopeless = millrace_(profile + " --sim-card a100 --layers 200");
  CHECK(hopeless.status == 1);
  CHECK_THAT(hopeless.err, ContainsSubstring("no batch would fit"));
}

TEST_CASE_METHOD(Forecasts, "--sim-card takes a known card, and simulated devices") {
  millrace_.check_refused("profile regression --devices cpu --sim-card a100", "--devices sim:N");
  millrace_.check_refused("profile regression --devices sim:1 --sim-card t4", "a100");
}

TEST_CASE_METHOD(Forecasts, "scaling keeps a batch that is given in all, where it fits") {
  const Json rows = millrace_(
                        "profile gpt2 -d text.txt --model xl --layers 4 --context 128 "
                        "--width 12800 --freeze *.h.* -b 240 --devices sim:3 --sim-card a100 "
                        "--max-steps 0 --scaling --json")
                        .json()["scaling"];
  REQUIRE_FALSE(rows.empty());
  CHECK(rows.front()["devices"] == 2);
  CHECK(rows.back()["devices"] == 3);
  for (const Json& row : rows) CHECK(row["batch_size"] == 240);
}

TEST_CASE_METHOD(Forecasts, "a batch too large for a mocked GPU gets cures that run") {
  use_mocks(80, false);
  const std::string train =
      "train gpt2 -d text.txt --model nano --layers 1 -b 256 --val-split 1000 --devices cuda:0,1 "
      "--max-steps 1";
  SECTION("before the run") {
    const auto cures = cures_in(millrace_(train));
    CHECK_FALSE(exists(millrace_ / "runs"));
    for (const std::string& cure : cures) check_ran(millrace_(train + cure));
  }
  SECTION("with an evaluation batch that is given") {
    const std::string fixed = train + " --eval-batch-size 4000 --train-eval all";
    for (const std::string& cure : cures_in(millrace_(fixed))) {
      CHECK_THAT(cure, ContainsSubstring("--eval-batch-size"));
      check_ran(millrace_(fixed + cure));
    }
  }
  SECTION("in the warm-up, against the forecast") {
    use_mocks(2000, false);
    millrace_.environment.emplace_back("MILLRACE_DOUBLES_FAULTS=error:cudaMalloc:0:14");
    const auto cures = cures_in(millrace_(train));
    millrace_.environment.pop_back();
    for (const std::string& cure : cures) check_ran(millrace_(train + cure));
  }
}

TEST_CASE_METHOD(Forecasts, "eval names a batch that fits a mocked GPU") {
  millrace_.train("mnist -d digits --val-split 20 --hidden 4,60000 --max-steps 0 --no-eval", "run");
  use_mocks(60, true);
  const std::string eval = "eval mnist --from run -d digits --devices cuda:0 -b 100";
  const Exit failed = millrace_(eval);
  CAPTURE(failed.err);
  std::smatch cure;
  REQUIRE(std::regex_search(failed.err, cure, std::regex(";( --batch-size [0-9]+) fits")));
  CHECK_THAT(failed.err, !ContainsSubstring("--accumulate"));
  check_ran(millrace_(eval + cure[1].str()));
}

TEST_CASE_METHOD(Forecasts, "a batch too large for the host gets cures that run") {
  skip_if_sanitized();
  const std::string ulimit = GENERATE("ulimit -v 700000", "ulimit -d 300000");
  const std::string train =
      "train gpt2 -d text.txt --layers 1 --heads 2 --width 64 --context 64 -b 2000 --val-split "
      "1000 --devices cpu --threads 2 --max-steps 1";
  const Exit refused = run_after(millrace_, ulimit, train);
  CHECK_THAT(refused.err, ContainsSubstring("the batch does not fit in memory"));
  CHECK(refused.peak_bytes < 100 << 20);
  for (const std::string& cure : cures_in(refused)) {
    check_ran(run_after(millrace_, ulimit, train + cure));
  }
}

}  // namespace
}  // namespace millrace::testing
