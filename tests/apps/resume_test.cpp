#include <algorithm>
#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/models/model_state.hpp>
#include <millrace/pipeline/saved_states.hpp>

#include "apps/tiny_runs.hpp"
#include "datasets/helpers.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

// Ten steps an epoch.
const std::string adam =
    "mnist -d digits --recipe adam --val-split 20 -b 20 -e 3 --schedule cosine --lr 0.002";

class Resumes {
 protected:
  Resumes() { millrace_.write_digits("digits", 220); }

  void check_same_logs(const std::string& one, const std::string& other) const {
    CHECK(millrace_.text_of(one + "/steps.jsonl") == millrace_.text_of(other + "/steps.jsonl"));
    CHECK(millrace_.text_of(one + "/log.csv") == millrace_.text_of(other + "/log.csv"));
  }

  Program millrace_;
};

TEST_CASE_METHOD(Resumes, "a run stopped several times ends as an unbroken one") {
  const Json unbroken = millrace_.train(adam, "unbroken");
  for (const int steps : {9, 10, 11}) {
    const Json summary = millrace_.train(adam + " --max-steps " + std::to_string(steps), "broken");
    CHECK(summary["status"] == "stopped_early");
    CHECK(summary["steps"] == steps);
  }
  // The folder remembers every option but --max-steps.
  const Json resumed = millrace_.train("mnist", "broken");
  check_same_logs("broken", "unbroken");
  CHECK(resumed["test"] == unbroken["test"]);
  CHECK(millrace_.train("mnist", "broken") == resumed);

  CHECK(millrace_.train("mnist -e 4 --keep 1", "broken")["steps"] == 40);
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("4 epochs instead of 3"));
  const auto last_rate = [&](const std::string& out) {
    const std::string steps = millrace_.text_of(out + "/steps.jsonl");
    return steps.substr(steps.rfind("\"lr\""));
  };
  millrace_.train(adam + " -e 4", "longer");
  CHECK(last_rate("broken") == last_rate("longer"));
  CHECK(std::ranges::distance(
            std::filesystem::directory_iterator(millrace_ / "broken/checkpoints")) == 1);
}

TEST_CASE_METHOD(Resumes, "config.toml gives the same run again") {
  const std::string odd = "odd \"name\" #1, [\\n]\t=é";
  create_directory_symlink(millrace_ / "digits", millrace_ / odd);
  millrace_(
      "train mnist --recipe adam --batch-per-device 8 --scale-lr --devices cpu:2 --freeze "
      "fc1.bias,fc2 "
      "--hidden 32 -s 18446744073709551615 --out first --json -d",
      {odd})
      .json();
  CHECK_THAT(millrace_.text_of("first/config.toml"),
             ContainsSubstring("\nbatch-size = 16\n") && ContainsSubstring("\nlr = 1e-04\n"));
  millrace_("train mnist --config first/config.toml --out second --json").json();
  check_same_logs("first", "second");

  // A stored rate is scaled from the stored batch size, and another optimizer gets its own
  // defaults.
  millrace_.train("mnist --config first/config.toml -b 64 --scale-lr --optimizer adamw", "third");
  CHECK_THAT(millrace_.text_of("third/config.toml"),
             ContainsSubstring("\nlr = 4e-04\nweight-decay = 0.01\n"));
}

TEST_CASE_METHOD(Resumes, "--resume goes on in a new folder, and --init starts afresh") {
  millrace_.train(adam + " --keep 0", "first");
  const std::vector<double> losses = millrace_.losses("first");
  millrace_.train("mnist --resume first/checkpoints/step-10.h5", "second");
  CHECK(millrace_.text_of("first/steps.jsonl").ends_with(millrace_.text_of("second/steps.jsonl")));
  CHECK(millrace_.text_of("second/steps.jsonl").starts_with("{\"step\":11,"));
  CHECK(millrace_.train("mnist --resume first/checkpoints/step-10.h5 -e 4", "second")["steps"] ==
        40);
  millrace_.check_refused("train mnist --resume first/best.h5 --out second", "holds another run");

  millrace_.train("mnist -d digits --init first --max-steps 1", "third");
  CHECK(millrace_.losses("third").at(0) < losses.at(0) / 2);
}

TEST_CASE_METHOD(Resumes, "going back within a folder sets the later files aside") {
  millrace_.train(adam + " --keep 0", "run");
  const std::string steps = millrace_.text_of("run/steps.jsonl");
  millrace_.train("mnist --resume run/checkpoints/step-10.h5 --max-steps 12", "run");
  CHECK(millrace_.losses("run").size() == 12);
  CHECK(millrace_.text_of("run/set-aside-1/steps.jsonl") == steps);
  CHECK(exists(millrace_ / "run/set-aside-1/step-30.h5"));

  // The same command again goes on, and not back.
  millrace_.train("mnist --resume run/checkpoints/step-10.h5", "run");
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("after step 12"));
  CHECK(millrace_.text_of("run/steps.jsonl") == steps);
}

TEST_CASE_METHOD(Resumes, "changed options are announced, and outdated files are set aside") {
  millrace_.train(adam + " -e 1", "run");
  CHECK(millrace_.train("mnist -e 2 --monitor none", "run")["evaluated"] ==
        "checkpoints/step-20.h5");
  CHECK_THAT(millrace_.text_of("stderr"),
             ContainsSubstring("now with epochs = 2, monitor = \"none\"."));
  CHECK(exists(millrace_ / "run/set-aside-1/best.h5"));
  millrace_.check_refused("train mnist --out run -e 1", "has reached epoch 2");

  const std::string log = millrace_.text_of("run/log.csv");
  remove_all(millrace_ / "run/checkpoints");
  millrace_.train("mnist -d digits --max-steps 1", "run");
  CHECK(millrace_.text_of("run/set-aside-2/log.csv") == log);
}

TEST_CASE_METHOD(Resumes, "an fp16 run that has diverged does not pass for finished") {
  const Exit exit = millrace_("train mnist -d digits --devices cpu --lr 100 --precision fp16");
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("diverged"));
}

TEST_CASE_METHOD(Resumes, "early stopping keeps the best epoch, and stays stopped") {
  const std::string flat =
      "mnist -d digits -e 50 --lr 0 --val-split 20 --monitor val_loss --patience 2";
  const Json summary = millrace_.train(flat, "run");
  CHECK(summary["status"] == "stopped_early");
  CHECK(summary["epochs"] == 3);
  CHECK(millrace_.losses("run").size() == 6);
  CHECK(millrace_.train(flat, "run") == summary);
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("patience has run out"));
  millrace_.train("mnist --resume run/best.h5 --max-steps 3", "from best");
  CHECK(millrace_.text_of("from best/steps.jsonl").starts_with("{\"step\":3,"));
}

TEST_CASE_METHOD(Resumes, "what would make it another run is refused") {
  millrace_.train(adam + " --max-steps 5", "run");
  const std::string config = millrace_.text_of("run/config.toml");
  millrace_.write_digits("others", 221);
  millrace_.check_refused("train mnist --out run -d others", "training data");
  millrace_.check_refused("train mnist --out run --hidden 8", "hidden was [64,64], and is now [8]");
  millrace_.check_refused("train mnist --out run --seed 1", "seed was 0");
  millrace_.check_refused("train mnist --out run --optimizer sgd", "trained with adam");
  millrace_.check_refused("train regression --out run", "of the mnist app");
  millrace_.check_refused("eval regression --from run", "of the mnist app");
  CHECK(millrace_.text_of("run/config.toml") == config);

  write_text(millrace_ / "mine/log.csv", "my own");
  millrace_.check_refused("train mnist -d digits --out mine", "would write over it");
  CHECK(millrace_.text_of("mine/log.csv") == "my own");
}

TEST_CASE_METHOD(TinyRuns, "the best score, the patience and the loss scale survive a stop") {
  const std::string run = adam + " -e 50 --lr 0.3 --precision fp16 --monitor val_loss --patience 2";
  const Json whole = millrace_.train(run, "whole");
  REQUIRE(whole["status"] == "stopped_early");
  REQUIRE_THAT(millrace_.text_of("whole/steps.jsonl"), ContainsSubstring("skipped"));
  // In each of the two worse epochs.
  for (const int before_end : {15, 5}) {
    millrace_.train(run + up_to(whole["steps"].get<int>() - before_end), "parts");
  }
  CHECK(millrace_.train(run, "parts")["steps"] == whole["steps"]);
  check_same("parts", "whole");
}

TEST_CASE_METHOD(TinyRuns, "--no-eval holds for one start, and leaves the best as it is") {
  const std::string run = adam + " -e 4 --lr 0 --monitor val_loss --patience 9";
  millrace_.train(run + " --max-steps 10", "run");
  const std::string best = millrace_.text_of("run/best.h5");
  CHECK(millrace_.train("mnist --no-eval --max-steps 20", "run")["val"].is_null());
  CHECK(millrace_.train("mnist", "run")["evaluated"] == "best.h5");
  CHECK((millrace_.text_of("run/best.h5") == best));

  millrace_.train(adam + " --no-eval --max-steps 10", "later");
  millrace_.train("mnist", "later");
  std::istringstream rows(millrace_.text_of("later/log.csv"));
  std::string header;
  std::getline(rows, header);
  CHECK_THAT(header, ContainsSubstring("val_f1"));
  for (std::string row; std::getline(rows, row);) {
    CHECK(std::ranges::count(row, ',') == std::ranges::count(header, ','));
  }
}

TEST_CASE_METHOD(TinyRuns, "another machine gets the run's batches, and none of its tuning") {
  const std::string run = "mnist -d digits --batch-per-device 10 --scale-lr -e 1 --devices cpu";
  millrace_.train(run + ":2", "whole");
  millrace_.train(run + ":2 --max-steps 2 --prefetch 7 --timeout 77m --trace", "run");
  millrace_.train(run + ":2 --max-steps 4", "run");
  CHECK_THAT(millrace_.text_of("run/config.toml"),
             ContainsSubstring("\nprefetch = 7") && ContainsSubstring("\ntrace = false"));
  millrace_.train(run + " --max-steps 6", "run");
  CHECK_THAT(millrace_.text_of("run/config.toml"),
             !ContainsSubstring("\nprefetch") && !ContainsSubstring("77m"));
  millrace_.train(run + ":3", "run");
  CHECK_CLOSE(millrace_.losses("run"), millrace_.losses("whole"), {.relative = 1e-4});
  millrace_.train("mnist --batch-per-device 11 -e 2", "run");
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("batch-size = 11"));

  std::string config = millrace_.text_of("run/config.toml");
  write_text(millrace_ / "run/config.toml",
             config.replace(config.find("\"cpu\""), 5, "\"cuda:99\""));
  millrace_.check_refused("train mnist --out run", "the run was on cuda:99");
  CHECK(millrace_.train("mnist -e 3", "run")["epochs"] == 3);
}

TEST_CASE_METHOD(TinyRuns,
                 "an image run lists all that it skipped, and may change its evaluation") {
  const std::string broken = "photos/val/sky blue/\xff.jpg";
  write_text(millrace_ / broken, "no image");
  const std::string run = tiny_imagenet + " -e 2 --on-bad-sample skip --max-bad-samples 1";
  const Json first = millrace_.train(run + " --max-steps 1", "run");
  REQUIRE(first["skipped_samples"] == 1);
  CHECK(millrace_.train("imagenet --max-steps 2", "run")["skipped"] == first["skipped"]);
  // One that is gone no longer counts towards the limit.
  rename(millrace_ / broken, millrace_ / "photos/val/sky blue/other.jpg");
  CHECK(millrace_.train("imagenet --eval-size 40", "run")["skipped_samples"] == 2);
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("eval-size = 40"));

  millrace_.check_refused("train imagenet --out run --width 8", "width was 4, and is now 8");
  remove(millrace_ / "photos/train/sky blue/0.jpg");
  millrace_.check_refused("train imagenet --out run --on-bad-sample fail", "1 file is gone");
}

// The fixture must never be made again: it stands for the checkpoints that users have.
TEST_CASE_METHOD(TinyRuns, "a checkpoint of version 1 opens and resumes") {
  std::string pixels;
  std::string labels;
  for (int i = 0; i < 24 * 16; ++i) pixels += static_cast<char>((i * i) % 251);
  for (int i = 0; i < 24; ++i) labels += static_cast<char>(i % 10);
  for (const std::string part : {"dots/train", "dots/t10k"}) {
    write_text(millrace_ / (part + "-images-idx3-ubyte"), idx({24, 4, 4}, pixels));
    write_text(millrace_ / (part + "-labels-idx1-ubyte"), idx({24}, labels));
  }
  const std::filesystem::path fixture = VERSION_1_CHECKPOINT;
  CHECK(read_checkpoint(fixture).stages == SavedStates::States{{"a/stage", "its bytes"}});
  copy_file(fixture, millrace_ / "old.h5");
  CHECK(millrace_.train("mnist -d dots --resume old.h5", "run")["steps"] == 10);
  CHECK_CLOSE(millrace_.losses("run", 7), std::vector<double>{2.3588653, 2.1710775, 2.7206373},
              {.relative = 1e-5});
}

}  // namespace
}  // namespace millrace::testing
