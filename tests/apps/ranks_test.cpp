// Several ranks under the real mpirun, on this host.

#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/devices/device.hpp>
#include <millrace/devices/mpi/binding.hpp>

#include "apps/launcher.hpp"
#include "apps/photos.hpp"
#include "apps/rhymes.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

// Seven steps an epoch. The last has one sample, so that some ranks have none.
const std::string adam_on_ranks =
    "mnist -d digits --recipe adam --val-split 23 -b 16 -e 2 --lr 0.002";
const std::string endless_on_ranks = adam_on_ranks + " -e 100000 --patience 0";

class Digits {
 protected:
  Digits() { millrace_.write_digits("digits", 120); }

  void wait_for_a_checkpoint(const std::string& out) const {
    wait_until([&] { return exists(millrace_ / out / "best.h5"); });
  }

  Program millrace_;
};

void check_same_scores(const Json& actual, const Json& expected, double tolerance) {
  CHECK(actual["steps"] == expected["steps"]);
  for (const char* part : {"val", "test"}) {
    CAPTURE(part);
    REQUIRE(actual[part].size() == expected[part].size());
    for (const auto& [name, value] : expected[part].items()) {
      if (!value.is_number()) continue;
      CAPTURE(name);
      CHECK_CLOSE(std::vector<double>{actual[part][name]}, std::vector<double>{value},
                  {.relative = name == "samples" ? 0 : tolerance});
    }
  }
}

void check_like_one_process(const Program& millrace, int ranks, const std::string& run,
                            double tolerance) {
  const Launcher mpirun(millrace);
  const Json expected = millrace.train(run, "one");
  const Json summary = mpirun.train(ranks, run, "many");
  CHECK_CLOSE(millrace.losses("many"), millrace.losses("one"), {.relative = tolerance});
  check_same_scores(summary, expected, tolerance);
  CHECK(std::ssize(summary["devices"]) == ranks);
}

void check_one_error(const Exit& exit, int status,
                     const Catch::Matchers::MatcherBase<std::string>& text) {
  CAPTURE(exit.err);
  CHECK(exit.status == status);
  REQUIRE(errors_in(exit).size() == 1);
  CHECK_THAT(errors_in(exit)[0], text);
}

TEST_CASE("a rank gets its share of the cores", "[ranks]") {
  const auto share = [](const Words& masks, int usable) {
    return backend::core_share(masks[0], masks, usable);
  };
  CHECK(share({"11111111", "11111111", "11111111"}, 8) == 2);
  CHECK(share({"1111", "00001111", "1111", "00001111"}, 4) == 2);
  CHECK(share({"1111", "00001111"}, 4) == 4);
  CHECK(share({"11111111", "11111111"}, 6) == 3);  // a quota
  CHECK(share({"11", "11", "11"}, 2) == 1);
}

TEST_CASE_METHOD(Digits, "a lone task loads no MPI, and several need it", "[ranks]") {
  const std::string run = "train " + adam_on_ranks + " --max-steps 1 --devices cpu";
  for (const Words& lone : {Words{},
                            {"SLURM_NTASKS=4"},
                            {"SLURM_STEP_NUM_TASKS=1"},
                            {"SLURM_STEP_NUM_TASKS=4", "MILLRACE_MPI=0"}}) {
    millrace_.environment = lone;
    millrace_.environment.emplace_back("LD_DEBUG=files");
    const Exit exit = millrace_(run + " --out lone");
    CHECK(exit.status == 0);
    CHECK_THAT(exit.err, ContainsSubstring("libmillrace.so") && !ContainsSubstring("libmpi") &&
                             !ContainsSubstring("libmillrace_mpi"));
  }
  millrace_.environment = {"SLURM_STEP_NUM_TASKS=4"};
  millrace_.check_refused(run, "one of 4 tasks, which cannot work together");
}

TEST_CASE("ranks exchange bytes, sum in order and grant wishes at one point", "[ranks]") {
  const Program millrace;
  const Exit exit = Launcher(millrace)({"-n 3 probe check"});
  CAPTURE(exit.err);
  CHECK(exit.status == 0);
  CHECK(exit.out == "done\n");
}

TEST_CASE("ranks wait for a slow one, but not for one that is stuck or gone", "[ranks][.full]") {
  const Program millrace;
  Launcher mpirun(millrace);
  CHECK(mpirun({"-n 2 probe slow"}).out == "done\n");
  check_one_error(mpirun({"-n 3 probe stuck"}), 1,
                  ContainsSubstring("; rank 2 on") && ContainsSubstring("has not reached"));
  check_one_error(mpirun({"-n 3 probe fails"}), 3, ContainsSubstring("rank 2 on"));
  check_one_error(mpirun({"-n 2 probe leaves"}), 1, ContainsSubstring("rank 1 has ended"));
  mpirun.options = {"--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"};
  CHECK(mpirun({"-n 5 probe check"}).out == "done\n");
}

TEST_CASE_METHOD(Digits, "3 ranks train MNIST as one process does", "[ranks]") {
  check_like_one_process(millrace_, 3, adam_on_ranks, 1e-5);
  // The sums have the replicas' order, so not a bit differs.
  millrace_.train(adam_on_ranks + " --devices cpu:3", "replicas");
  CHECK(millrace_.losses("many") == millrace_.losses("replicas"));
  CHECK(millrace_.text_of("many/log.csv") == millrace_.text_of("replicas/log.csv"));
}

TEST_CASE_METHOD(Photos, "2 ranks train a ResNet with --sync-bn as one process does", "[ranks]") {
  check_like_one_process(millrace_, 2, tiny_imagenet + " --sync-bn --max-steps 3 --lr 0.005", 1e-3);
}

TEST_CASE_METHOD(Photos, "2 ranks mix, and resume an average, as replicas do", "[ranks]") {
  const std::string run = tiny_imagenet + " --mixup 1 --cutmix 1 --ema 0.999 --threads 1";
  millrace_.train(run + " --devices cpu:2 --max-steps 6", "replicas");
  for (const char* steps : {"2", "6"})
    Launcher(millrace_).train(2, run + " --max-steps " + steps, "many");
  CHECK(millrace_.text_of("many/log.csv") == millrace_.text_of("replicas/log.csv"));
}

TEST_CASE_METHOD(Rhymes, "2 ranks train a GPT-2 as one process does", "[ranks]") {
  check_like_one_process(millrace_, 2, tiny_gpt2 + " -e 1", 1e-5);
}

#ifdef MOCKED_BACK_END

TEST_CASE_METHOD(Digits, "2 ranks train on mocked GPUs as one process does", "[ranks]") {
  millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END};
  const std::string run = adam_on_ranks + " --devices cuda --precision fp32";
  const Json expected = millrace_.train(run, "one");
  const Json summary = Launcher(millrace_)({"-n 2 millrace train --json --out many " + run}).json();
  CHECK(summary["devices"][3]["name"] == "rank 1 cuda:3");
  CHECK_CLOSE(millrace_.losses("many"), millrace_.losses("one"), {.relative = 1e-5});
  check_same_scores(summary, expected, 1e-5);
}

TEST_CASE_METHOD(Digits, "a mocked GPU's fault ends all ranks with its cause", "[ranks][.full]") {
  millrace_.environment = {"MILLRACE_CUDA_BACK_END=" MOCKED_BACK_END,
                           "MILLRACE_DOUBLES_FAULTS=crash:cudaGraphLaunch:3:20"};
  check_one_error(
      Launcher(millrace_)({"-n 2 millrace train --devices cuda --out run " + endless_on_ranks}), 1,
      ContainsSubstring("rank 1 on") && ContainsSubstring("cuda:3"));
}

#endif

TEST_CASE_METHOD(Digits, "2 ranks train MNIST as one process does", "[ranks][.full]") {
  check_like_one_process(millrace_, 2, adam_on_ranks + " --accumulate 3 --clip-norm 1", 1e-5);
}

TEST_CASE_METHOD(Photos, "3 ranks train a ResNet as one process does", "[ranks][.full]") {
  check_like_one_process(millrace_, 3, tiny_imagenet + " --sync-bn --max-steps 3 --lr 0.005", 1e-3);
}

TEST_CASE_METHOD(Rhymes, "3 ranks train a GPT-2 as one process does", "[ranks][.full]") {
  check_like_one_process(millrace_, 3, tiny_gpt2 + " -e 2", 1e-5);
}

TEST_CASE_METHOD(Digits, "a run moves between 1 and 3 ranks, of which one sees its folder",
                 "[ranks]") {
  const Launcher mpirun(millrace_);
  const Json expected = millrace_.train(adam_on_ranks, "one");
  millrace_.train(adam_on_ranks + " --max-steps 3", "run");
  // The other ranks work in an empty folder, have two replicas each, and name no option.
  create_directory(millrace_ / "elsewhere");
  const std::string resume = " millrace train mnist --out run --max-steps 9 --json";
  const Json summary =
      mpirun({"-n 1" + resume, "-n 2 --wdir elsewhere" + resume + " --devices cpu:2"}).json();
  CHECK(summary["devices"].size() == 5);
  CHECK(summary["val"]["samples"] == 23);
  CHECK(is_empty(millrace_ / "elsewhere"));
  check_same_scores(millrace_.train("mnist", "run"), expected, 1e-5);
  CHECK_CLOSE(millrace_.losses("run"), millrace_.losses("one"), {.relative = 1e-5});
}

TEST_CASE_METHOD(Rhymes, "--init needs only rank 0 to see the weights", "[ranks][.full]") {
  const Launcher mpirun(millrace_);
  millrace_.train(tiny_gpt2 + " -e 1", "first");
  const std::string tune = " gpt2 --init first -e 1 -d " + (millrace_ / "rhyme.txt").string();
  const Json expected = millrace_.train(tune, "one");
  create_directory(millrace_ / "elsewhere");
  const std::string command = " millrace train --devices cpu --out many --json" + tune;
  check_same_scores(mpirun({"-n 1" + command, "-n 1 --wdir elsewhere" + command}).json(), expected,
                    1e-5);
}

TEST_CASE_METHOD(Digits, "ranks stop early, and skip overflows, together", "[ranks][.full]") {
  const Launcher mpirun(millrace_);
  const std::string run =
      GENERATE(adam_on_ranks + " -e 500 --lr 0.05 --monitor val_loss --patience 2",
               adam_on_ranks + " --precision fp16 --lr 0.05");
  const Json expected = millrace_.train(run + " --devices cpu:3", "one");
  const Json summary = mpirun.train(3, run, "many");
  CHECK(summary["status"] == expected["status"]);
  CHECK(summary["steps"] < 3500);
  CHECK(millrace_.text_of("many/steps.jsonl") == millrace_.text_of("one/steps.jsonl"));
}

TEST_CASE_METHOD(Digits, "a signal to one rank saves and ends all", "[ranks]") {
  const Launcher mpirun(millrace_);
  const pid_t job = mpirun.start(
      {"-n 2 millrace train --devices cpu --out run --save-every 0.05s " + endless_on_ranks});
  wait_until([&] {
    return exists(millrace_ / "run/checkpoints") && !is_empty(millrace_ / "run/checkpoints");
  });
  kill(ranks_of(millrace_).at(1), SIGTERM);
  const Exit exit = millrace_.wait_for(job);
  CAPTURE(exit.err);
  CHECK(exit.status == 75);
  const Json summary = Json::parse(millrace_.text_of("run/summary.json"));
  CHECK(summary["status"] == "interrupted");
  CHECK(exists(millrace_ / ("run/checkpoints/step-" + summary["steps"].dump() + ".h5")));
}

TEST_CASE_METHOD(Digits, "a signal that mpirun forwards loses no step", "[ranks][.full]") {
  const Launcher mpirun(millrace_);
  const pid_t job =
      mpirun.start({"-n 3 millrace train --devices cpu --out run " + endless_on_ranks});
  wait_for_a_checkpoint("run");
  kill(job, SIGUSR1);
  CHECK(millrace_.wait_for(job).status == 75);
  const std::string limit = " --max-steps " + std::to_string(millrace_.losses("run").size() + 5);
  mpirun.train(3, "mnist" + limit, "run");
  millrace_.train(endless_on_ranks + " --devices cpu:3" + limit, "unbroken");
  CHECK(millrace_.text_of("run/steps.jsonl") == millrace_.text_of("unbroken/steps.jsonl"));
}

TEST_CASE_METHOD(Digits, "a rank that is frozen is named, and all end", "[ranks][.full]") {
  const Launcher mpirun(millrace_);
  const pid_t job = mpirun.start(
      {"-n 3 millrace train --devices cpu --out run --timeout 4s " + endless_on_ranks});
  wait_for_a_checkpoint("run");
  kill(ranks_of(millrace_).at(2), SIGSTOP);
  check_one_error(millrace_.wait_for(job), 1,
                  ContainsSubstring("rank 2 on") && ContainsSubstring("has not answered"));
  CHECK(Json::parse(millrace_.text_of("run/summary.json"))["status"] == "failed");
  wait_until([&] { return ranks_of(millrace_).empty(); });
}

// The delay is hundreds of times a step, so no load on the machine can hide it.
TEST_CASE_METHOD(Digits, "the profile covers all ranks, and names a slow one", "[ranks]") {
  const std::string rank =
      "-n 1 millrace profile --devices cpu --max-steps 8 --json --out run " + adam_on_ranks;
  const Json summary = Launcher(millrace_)({rank, rank + " --delay sample=300"}).json();
  CHECK(summary["devices"][1]["name"] == "rank 1 cpu:0");
  CHECK(summary["bottleneck"] == "sample");
  CHECK_THAT(summary["verdict"]["cause"], ContainsSubstring("for rank 1 on"));
  CHECK_THAT(millrace_.text_of("run/report.html"), ContainsSubstring("rank 1 cpu:0"));
}

TEST_CASE_METHOD(Digits, "ranks name what differs between them", "[ranks]") {
  const Launcher mpirun(millrace_);
  const std::string rank = "-n 1 millrace train --devices cpu --out run " + adam_on_ranks;
  check_one_error(
      mpirun({rank, rank + " --lr 0.5"}), 2,
      ContainsSubstring("rank 1 on") && ContainsSubstring("--lr is 0.5 here, but 0.002 on rank 0"));
  millrace_.write_digits("more", 121);
  check_one_error(mpirun({rank, rank + " -d more"}), 2,
                  ContainsSubstring("training samples is 121 here, but 120 on rank 0"));
  CHECK_FALSE(exists(millrace_ / "run"));
}

TEST_CASE_METHOD(Photos, "a bad file ends all ranks, or is counted by all", "[ranks][.full]") {
  const Launcher mpirun(millrace_);
  for (const char* name : {"train/grün/a", "train/grün/b", "train/=red/c", "val/grün/d"}) {
    write_text(millrace_ / "photos" / (name + std::string(".jpg")), "<html>");
  }
  const std::string command = "-n 3 millrace train --devices cpu " + tiny_imagenet + " -e 1";
  check_one_error(mpirun({command + " --out failed"}), 2,
                  ContainsSubstring(".jpg") && ContainsSubstring("--on-bad-sample skip"));
  CHECK(Json::parse(millrace_.text_of("failed/summary.json"))["status"] == "failed");

  const std::string skipping = tiny_imagenet + " -e 1 --on-bad-sample skip";
  const Json summary = mpirun.train(3, skipping, "many");
  CHECK(summary["skipped"] == millrace_.train(skipping, "one")["skipped"]);
  CHECK(summary["val"]["samples"] == 6);
  check_one_error(mpirun({command + " --out over --on-bad-sample skip --max-bad-samples 3"}), 2,
                  ContainsSubstring("more than 3 bad samples"));
}

TEST_CASE_METHOD(Digits, "other commands run once under a launcher", "[ranks][.full]") {
  const Launcher mpirun(millrace_);
  mpirun.train(1, adam_on_ranks, "run");
  for (const std::string command :
       {"--version", "eval mnist --from run --devices cpu --json", "graph mnist --devices cpu"}) {
    CHECK(mpirun({"-n 2 millrace " + command}).out == millrace_(command).out);
  }
  check_one_error(mpirun({"-n 3 millrace train mnist --lr many"}), 2, ContainsSubstring("--lr"));
  check_one_error(mpirun({"-n 2 millrace profile mnist --devices sim:2"}), 2,
                  ContainsSubstring("without MPI"));
  const Json report = mpirun({"-n 2 millrace doctor --devices cpu --json"}).json();
  CHECK(report["healthy"] == true);
  CHECK(report["devices"].size() == 2);
}

}  // namespace
}  // namespace millrace::testing
