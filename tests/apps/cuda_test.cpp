// The real program on the CUDA back end's host mocks.

#include <map>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/training/detail/like_gpus.hpp>

#include "apps/photos.hpp"
#include "apps/rhymes.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

// Four steps an epoch, the last with two samples.
const std::string adam_on_gpus = "mnist -d digits --recipe adam --val-split 9 --lr 1e-3";

class Mocked {
 protected:
  Mocked() {
    millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END};
    millrace_.write_digits("digits", 107);
  }

  Program millrace_;
};

const Words device_sets{"cuda:3", "cuda:0,2", "cuda"};

TEST_CASE_METHOD(Mocked, "MNIST's model trains on 1, 2 and 4 mocked GPUs as on the CPU") {
  const Json expected = millrace_.train(adam_on_gpus, "cpu");
  for (const std::string& devices : device_sets) {
    CAPTURE(devices);
    const Json summary =
        millrace_.train(adam_on_gpus + " --precision fp32 --devices " + devices, devices);
    CHECK_CLOSE(millrace_.losses(devices), millrace_.losses("cpu"), {.relative = 1e-5});
    CHECK_CLOSE(std::vector<double>{summary["val"]["loss"], summary["test"]["loss"]},
                std::vector<double>{expected["val"]["loss"], expected["test"]["loss"]},
                {.relative = 1e-5});
  }
}

TEST_CASE_METHOD(Mocked, "a model that does not fit a mocked GPU is refused with no run folder") {
  millrace_.environment.emplace_back("MILLRACE_DOUBLES_MEMORY_MIB=256");
  // With Adam a parameter takes 16 bytes.
  const Exit exit =
      millrace_("train " + adam_on_gpus + " --hidden 5000,5000 --precision fp32 --devices cuda:0");
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, Catch::Matchers::ContainsSubstring(
                           "does not fit on cuda:0: its 28980010 parameters need 442M"));
  CHECK_FALSE(exists(millrace_ / "runs"));
}

TEST_CASE_METHOD(Photos, "the imagenet app trains on 2 mocked GPUs as on the CPU") {
  millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END};
  const std::string run = tiny_imagenet + " --max-steps 2 --erase 0.5 --no-eval --sync-bn";
  millrace_.train(run, "cpu");
  millrace_.train(run + " --precision fp32 --devices cuda:0,1 --deterministic", "cuda");
  CHECK_CLOSE(millrace_.losses("cuda"), millrace_.losses("cpu"), {.relative = 1e-4});
  CHECK_THAT(
      millrace_("train cifar -d photos --width 4 --max-steps 0 --no-eval --devices cuda:0,1").err,
      Catch::Matchers::ContainsSubstring("in bf16, batch 256 in all"));
}

TEST_CASE_METHOD(Rhymes, "on a GPU, a short text gets a smaller GPT-2 than a long one") {
  millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END,
                           "MILLRACE_DOUBLES_COMPUTES=0"};
  millrace_.train(
      "gpt2 -d rhyme.txt --context 16 --layers 1 --max-steps 0 --no-eval --devices cuda:0",
      "short");
  CHECK_THAT(millrace_.text_of("short/config.toml"),
             Catch::Matchers::ContainsSubstring("model = \"mini\""));

  // nanoGPT's token file, all of zeros.
  create_directory(millrace_ / "tokens");
  write_text(millrace_ / "tokens/train.bin", "");
  resize_file(millrace_ / "tokens/train.bin", 100'000'000);
  millrace_.train(
      "gpt2 -d tokens --context 1024 --layers 1 -b 1 --max-steps 0 --no-eval --devices cuda:0",
      "long");
  CHECK_THAT(millrace_.text_of("long/config.toml"),
             Catch::Matchers::ContainsSubstring("model = \"small\""));
}

TEST_CASE_METHOD(Rhymes, "a GPT-2 trains on 2 mocked GPUs in bf16 as on the CPU, and writes") {
  millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END};
  const std::string run = tiny_gpt2 + " --max-steps 4 --dropout 0";
  millrace_.train(run + " --precision bf16", "cpu");
  millrace_.train(run + " --devices cuda:0,1", "cuda");
  CHECK_THAT(millrace_.text_of("cuda/config.toml"), Catch::Matchers::ContainsSubstring("\"bf16\""));
  CHECK_CLOSE(millrace_.losses("cuda"), millrace_.losses("cpu"), {.relative = 0x1p-9});
  const std::string command = "generate --from cuda --prompt the --max-tokens 20 --json --devices ";
  CHECK(millrace_(command + "cuda:1").json() == millrace_(command + "cpu").json());
}

TEST_CASE_METHOD(Rhymes, "two T4s train in fp16, and refuse bf16") {
  millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END,
                           "MILLRACE_DOUBLES_CAPABILITY=75"};
  const std::string run = tiny_gpt2 + " --max-steps 4";
  millrace_.train(run + " --precision fp16", "cpu");
  millrace_.train(run + " --devices cuda:0,1", "cuda");
  CHECK_THAT(millrace_.text_of("cuda/config.toml"), Catch::Matchers::ContainsSubstring("\"fp16\""));
  CHECK_CLOSE(millrace_.losses("cuda"), millrace_.losses("cpu"), {.relative = 0x1p-11});
  for (const std::string& command : {"train " + run, std::string("generate --from cuda")}) {
    millrace_.check_refused(command + " --devices cuda:0 --precision bf16",
                            "has no bf16; use --precision fp16");
  }
  CHECK(millrace_("doctor --devices cuda:0").status == 0);
}

TEST_CASE_METHOD(Mocked,
                 "a GPU that cannot be used is the first line's matter, and the verdict's") {
  const auto [setting, cause, cure] = GENERATE(table<std::string, std::string, std::string>(
      {{"DRIVER=0", "no NVIDIA driver", "install driver"},
       {"CAPABILITY=61", "is too old", "choose others"},
       {"FAULTS=error:cudaFuncGetAttributes:0:1", "has no code for cuda:0", "build it again"}}));
  millrace_.environment.push_back("MILLRACE_DOUBLES_" + setting);
  const Exit exit = millrace_("train " + adam_on_gpus + " --devices auto --json --out run");
  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(exit.err.substr(0, exit.err.find('\n')), ContainsSubstring("Using the CPU") &&
                                                          ContainsSubstring(cause) &&
                                                          ContainsSubstring(cure));
  const Json verdict = exit.json()["verdict"];
  CHECK_THAT(verdict["cause"], ContainsSubstring(cause));
  CHECK_THAT(verdict["cure"], ContainsSubstring(cure));
}

// In 16 bits, two runs drift apart once a tipped rounding flips a ReLU; two CPU runs whose rates
// differ by a millionth do too. So each stretch starts from the CPU's checkpoint: its first loss
// checks the forward pass, and its second the gradients and the update.
TEST_CASE_METHOD(Mocked, "in bf16 and fp16 they follow the CPU's steps too") {
  const auto [precision, tolerance] =
      GENERATE(table<std::string, double>({{"bf16", 0x1p-9}, {"fp16", 0x1p-12}}));
  millrace_.train(adam_on_gpus + " --no-eval --save-every 1 --keep 0 --precision " + precision,
                  "cpu");
  const std::vector<double> expected = millrace_.losses("cpu");
  for (const std::string& devices : device_sets) {
    for (const int step : {1, 3, 5}) {
      CAPTURE(precision, devices, step);
      const std::string out = devices + "-" + std::to_string(step);
      millrace_.train("mnist --resume cpu/checkpoints/step-" + std::to_string(step) +
                          ".h5 --max-steps " + std::to_string(step + 2) + " --devices " + devices,
                      out);
      CHECK_CLOSE(millrace_.losses(out, step), std::vector{expected[step], expected[step + 1]},
                  {.relative = tolerance});
    }
  }
}

TEST_CASE_METHOD(Mocked,
                 "auto takes every GPU, in the recipe's precision, and a CPU resumes the run") {
  CHECK(millrace_.train(adam_on_gpus + " --devices auto --max-steps 3", "run")["devices"].size() ==
        4);
  CHECK_THAT(millrace_.text_of("run/config.toml"), Catch::Matchers::ContainsSubstring("\"fp16\""));
  CHECK(millrace_.train("mnist", "run")["status"] == "finished");
  millrace_.check_refused("train mnist -d digits --devices cuda:4", "cuda:4");
  CHECK(millrace_("doctor --devices cuda:1,2").status == 0);
}

TEST_CASE_METHOD(Mocked, "doctor reports GPUs that cannot sum, with the likely causes") {
  millrace_.environment.emplace_back("MILLRACE_DOUBLES_FAULTS=crash:ncclAllReduce:1:1");
  const Exit exit = millrace_("doctor --devices cuda:0,1");
  CHECK(exit.status == 1);
  for (const char* part : {"FAILED all-reduce", "4 of 6 pairs", "NCCL_P2P_DISABLE=1"}) {
    CHECK_THAT(exit.out, Catch::Matchers::ContainsSubstring(part));
  }
}

TEST_CASE_METHOD(Photos, "mocked GPUs gather the batches that the host would make") {
  millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END};
  const std::string run = GENERATE("regression -b 300 -e 1",
                                   "cifar -d photos --width 4 -b 8 --augment none --max-steps 1",
                                   "cifar -d photos --width 4 -b 8 --augment none --max-steps 1 "
                                   "--flip-mode alternate --padding-mode reflect");
  const std::string on_gpus = " --no-eval --deterministic --devices cuda:0,1";
  millrace_.train(run + on_gpus, "host");
  millrace_.train(run + on_gpus + " --data-on-device", "device");
  CHECK(millrace_.losses("device") == millrace_.losses("host"));
}

TEST_CASE("Muon refuses unlike GPUs, which other optimizers take") {
  const auto card = [](SimulatedCard kind) {
    return open_devices("sim:1", {.simulation = {.card = kind}})[0];
  };
  const Devices like{card(SimulatedCard::h100), card(SimulatedCard::h100)};
  const Devices unlike{like[0], card(SimulatedCard::a100)};
  Training training{.optimizer = Muon{}};
  training.model.parameters.add("weight", {4, 4}, {});
  CHECK_NOTHROW(detail::expect_like_gpus(training, like, {}));
  CHECK_THROWS_WITH(detail::expect_like_gpus(training, unlike, {}),
                    Catch::Matchers::ContainsSubstring("GPUs of one kind"));
  training.optimizer = AdamW{};
  CHECK_NOTHROW(detail::expect_like_gpus(training, unlike, {}));
}

TEST_CASE_METHOD(Mocked, "CUDA graphs spare a step its launches, and change no bit") {
  millrace_.environment.emplace_back("MILLRACE_DOUBLES_COUNTERS=counters.json");
  // Of four steps on each of two GPUs, by the difference between two runs.
  const auto calls_in_a_step = [&](const std::string& flag, const std::string& out) {
    std::map<std::string, double> calls;
    for (const int epochs : {1, 2}) {
      const std::string number = std::to_string(epochs);
      millrace_.train(
          adam_on_gpus + flag + " --precision fp32 --no-eval --devices cuda:0,1 -e " + number,
          out + number);
      const Json counters = Json::parse(millrace_.text_of("counters.json"));
      for (const auto& [name, count] : counters.items()) {
        calls[name] = (count.get<double>() / 8) - calls[name];
      }
    }
    return calls;
  };
  const auto eager = calls_in_a_step(" --no-cuda-graphs", "eager");
  const auto replayed = calls_in_a_step("", "replayed");
  CAPTURE(eager, replayed);

  CHECK_CLOSE(millrace_.losses("replayed2"), millrace_.losses("eager2"));
  CHECK(eager.at("graph_launches") == 0);
  CHECK(eager.at("launches") + eager.at("products") > 15);
  CHECK(replayed.at("graph_launches") == 3);  // forward, backward and the update
  // The rate at each step, and the loss's divisor before and after a short batch.
  CHECK(replayed.at("launches") == 1.5);
  CHECK(replayed.at("collectives") == eager.at("collectives"));
  for (const char* name : {"products", "graphs", "allocations", "heuristic_queries"}) {
    CHECK(replayed.at(name) == 0);
  }
}

TEST_CASE_METHOD(Mocked, "a run makes no context on a GPU that it was not given") {
  millrace_.environment.emplace_back("MILLRACE_DOUBLES_COUNTERS=counters.json");
  millrace_.train(adam_on_gpus + " --devices cuda:1,3", "run");
  CHECK(Json::parse(millrace_.text_of("counters.json"))["selected_devices"] == 0b1010);
}

TEST_CASE_METHOD(Mocked, "a GPU whose capture fails trains beside one that replays") {
  const std::string command = adam_on_gpus + " --devices cuda:0,1";
  millrace_.train(command, "whole");
  millrace_.environment.emplace_back("MILLRACE_DOUBLES_FAULTS=error:cudaStreamEndCapture:1:2");
  const Exit exit = millrace_("train " + command + " --out mixed");
  CHECK(exit.status == 0);
  CHECK_THAT(exit.err, Catch::Matchers::ContainsSubstring("cuda:1 could not record its steps"));
  CHECK_CLOSE(millrace_.losses("mixed"), millrace_.losses("whole"));
}

TEST_CASE_METHOD(Mocked, "a GPU that fails in a step ends the run with its name") {
  const std::string fault = GENERATE("crash:ncclAllReduce:1:20", "error:ncclAllReduce:1:20",
                                     "crash:cudaGraphLaunch:1:20");
  millrace_.environment.push_back("MILLRACE_DOUBLES_FAULTS=" + fault);
  const Exit exit = millrace_("train " + adam_on_gpus + " -e 9 --devices cuda:0,1 --out run");
  CAPTURE(fault, exit.err);
  CHECK(exit.status == 1);
  CHECK(Json::parse(millrace_.text_of("run/summary.json"))["status"] == "failed");
  CHECK_THAT(exit.err.substr(exit.err.rfind("millrace: ")),
             Catch::Matchers::ContainsSubstring("cuda:1"));
}

}  // namespace
}  // namespace millrace::testing
