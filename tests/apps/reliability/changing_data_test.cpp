// Runs whose data changes between two starts, or fails in one.

#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sys/resource.h>

#include <millrace/apps/train.hpp>
#include <millrace/models/model_state.hpp>
#include <millrace/stages/run_state.hpp>

#include "apps/reliability/limits.hpp"
#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

// Nine steps an epoch.
const std::string in_pairs = tiny_imagenet + " -b 2 -e 2 --train-eval none";
const std::string skipping = " --on-bad-sample skip";

class ChangingData : protected TinyRuns {
 protected:
  void spoil(const std::string& file) const { write_text(millrace_ / file, "no image"); }
  void draw(const std::string& file, int colour, int number) const {
    write(file, encode_jpeg(photo(colour, number), 90));
  }

  /// Trains up to a bad image, and returns the steps that it made, all of which are saved.
  std::int64_t fail_on(const std::string& file, const std::string& arguments) const {
    const Exit exit = millrace_("train " + arguments + " --out run");
    CHECK(exit.status == 2);
    CHECK_THAT(exit.err, ContainsSubstring(file));
    const auto steps = std::ssize(millrace_.losses("run"));
    REQUIRE(!saved_steps().empty());
    REQUIRE(saved_steps().back() == steps);
    return steps;
  }

  RunState::Best best_of(const std::string& checkpoint) const {
    return RunState::from_notes(read_checkpoint_notes(millrace_ / checkpoint)).best.value();
  }
};

const std::string late_image = "photos/train/sky blue/3.jpg";

TEST_CASE_METHOD(ChangingData, "deleting the bad image that stopped a run lets it go on") {
  spoil(late_image);
  millrace_.train(in_pairs + skipping, "whole");
  REQUIRE(fail_on(late_image, in_pairs) > 0);
  remove(millrace_ / late_image);
  millrace_.train("imagenet" + up_to(12), "run");
  const Json summary = millrace_.train("imagenet", "run");
  CHECK(summary["skipped_samples"] == 1);
  CHECK_THAT(summary["skipped"][0], ContainsSubstring(late_image + ": has been deleted"));
  CHECK(millrace_.losses("run") == millrace_.losses("whole"));
}

TEST_CASE_METHOD(ChangingData,
                 "a run saves its last step before a bad image, and takes it mended") {
  const std::string run = in_pairs + GENERATE("", " --devices cpu:2", " --accumulate 2");
  millrace_.train(run, "whole");
  const std::string sound = millrace_.text_of(late_image);
  spoil(late_image);
  REQUIRE(fail_on(late_image, run) > 0);
  write_text(millrace_ / late_image, sound);
  CHECK(millrace_.train(run, "run")["earlier_errors"].size() == 1);
  check_same("run", "whole");
}

TEST_CASE_METHOD(ChangingData, "so does a run with an extension that adds no stage") {
  spoil(late_image);
  TrainOptions options = recipe("imagenet");
  options.data = millrace_ / "photos";
  options.out = millrace_ / "run";
  options.devices = "cpu";
  options.width = 4;
  options.batch_size = 2;
  options.images.image_size = 32;
  options.no_eval = true;
  options.extensions = {{.dataset = [](DatasetPtr samples, Split) { return samples; }}};
  CHECK_THROWS_WITH(train(options), ContainsSubstring(late_image));
  CHECK(saved_steps() == std::vector{std::ssize(millrace_.losses("run"))});
}

TEST_CASE_METHOD(ChangingData, "an evaluation that fails keeps its epoch's steps") {
  rename(millrace_ / "photos/val/sky blue/6.jpg", millrace_ / "photos/val/sky blue/5.jpg");
  millrace_.train(in_pairs + " --monitor none", "whole");
  const std::string image = "photos/val/sky blue/5.jpg";
  const std::string sound = millrace_.text_of(image);
  millrace_.train(in_pairs + " --monitor none" + up_to(3), "run");
  spoil(image);
  CHECK(fail_on(image, "imagenet") == 9);
  write_text(millrace_ / image, sound);
  // A fault in the validation set excuses no training file of the same name.
  const std::string namesake = "photos/train/sky blue/5.jpg";
  rename(millrace_ / namesake, millrace_ / "away");
  millrace_.check_refused("train imagenet --out run", "1 file is gone");
  rename(millrace_ / "away", millrace_ / namesake);
  millrace_.train("imagenet", "run");
  CHECK(millrace_.text_of("run/log.csv") == millrace_.text_of("whole/log.csv"));
  CHECK(millrace_.losses("run") == millrace_.losses("whole"));
}

TEST_CASE_METHOD(ChangingData, "a vanished file is a bad sample, and moves no other") {
  const std::string run = in_pairs + " --val-split 6";
  const Words lost{"photos/train/=red/0.jpg", "photos/train/=red/1.jpg", "photos/train/=red/2.jpg"};
  for (const char* out : {"run", "whole"}) millrace_.train(run + up_to(6), out);
  // Unreadable files keep their places by being listed.
  for (const std::string& file : lost) {
    remove(millrace_ / file);
    fs::create_symlink("nowhere", millrace_ / file);
  }
  const Json whole = millrace_.train("imagenet" + skipping, "whole");
  for (const std::string& file : lost) remove(millrace_ / file);

  millrace_.check_refused("train imagenet --out run", "3 files are gone (=red/0.jpg, ");
  millrace_.check_refused("train imagenet --out run --max-bad-samples 2" + skipping,
                          "raise --max-bad-samples");
  const Json summary = millrace_.train("imagenet" + skipping, "run");
  CHECK(summary["skipped_samples"] == 3);
  CHECK(millrace_.losses("run") == millrace_.losses("whole"));
  CHECK(summary["val"] == whole["val"]);
  CHECK(millrace_("eval imagenet --from run --split val --json").json() == summary["val"]);
}

TEST_CASE_METHOD(ChangingData, "other changes are refused with what differs, and a way to go on") {
  millrace_.train(in_pairs + up_to(2), "run");
  fs::copy(millrace_ / "photos", millrace_ / "kept", fs::copy_options::recursive);
  const auto expect = [&](const std::string& difference) {
    millrace_.check_refused("train imagenet --out run" + skipping, difference);
    remove_all(millrace_ / "photos");
    fs::copy(millrace_ / "kept", millrace_ / "photos", fs::copy_options::recursive);
  };
  const fs::path red = millrace_ / "photos/train/=red";
  draw("photos/train/=red/new.jpg", 0, 9);
  expect("has changed: 1 file is new (=red/new.jpg). Put it back");
  rename(red / "1.jpg", millrace_ / "photos/train/grün/moved.jpg");
  expect("1 file is new (grün/moved.jpg), and 1 file is gone (=red/1.jpg)");
  draw("photos/train/=red/1.jpg", 1, 1);
  expect("1 file is not the same inside (=red/1.jpg)");
  remove_all(millrace_ / "photos/val");
  rename(red, red.parent_path() / "=rot");
  expect("1 class is new (=rot), and 1 class is gone (=red)");

  draw("photos/train/=red/new.jpg", 0, 9);
  millrace_.check_refused("train imagenet --out run", "--init run/checkpoints/step-2.h5");
  const std::string anew = "imagenet --config run/config.toml --init run/checkpoints/step-2.h5";
  CHECK(millrace_.train(anew, "new")["dataset"]["splits"]["train"] == 19);
  CHECK(millrace_.train("imagenet -d kept", "run")["steps"] == 18);

  millrace_.train(digits_app.arguments + up_to(1), "digit run");
  millrace_.write_digits("digits", 221);
  const Exit exit = millrace_("train mnist --out", {"digit run"});
  CHECK_THAT(exit.err, ContainsSubstring("has changed: it has 221 samples, and had 220 samples."));
}

TEST_CASE_METHOD(ChangingData, "too many open files make no bad sample") {
  skip_if_sanitized();
  const pid_t process =
      start(in_pairs + skipping + endless + " --monitor none --save-every 1000000");
  millrace_.wait_until(process, [&] { return has_logged_a_step(); });
  const rlimit none{};
  REQUIRE(prlimit(process, RLIMIT_NOFILE, &none, nullptr) == 0);
  const Exit exit = millrace_.wait_for(process);
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("ulimit -n") && !ContainsSubstring("Skipping"));
}

TEST_CASE_METHOD(ChangingData, "a table of labels that has changed is refused") {
  const auto refusal = [&] {
    const Exit exit = millrace_("train imagenet --out run");
    CHECK(exit.status == 2);
    return exit.err;
  };
  std::string rows = "file,label\n";
  for (int i = 0; i < 8; ++i) {
    draw(fmt::format("flat/{}.jpg", i), i % 2, i);
    if (i < 7) rows += fmt::format("{}.jpg,{}\n", i, i % 2 == 0 ? "red" : "green");
  }
  write_text(millrace_ / "flat/labels.csv", rows + "7.jpg,green\n");
  millrace_.train(in_pairs + " -d flat --monitor none" + up_to(1), "run");
  write_text(millrace_ / "flat/labels.csv", rows + "7.jpg,red\n");
  CHECK_THAT(refusal(), ContainsSubstring("1 file is in another class (7.jpg)"));
  write_text(millrace_ / "flat/labels.csv", rows);
  CHECK_THAT(refusal(), ContainsSubstring("no longer in the training set (7.jpg)"));
  remove(millrace_ / "flat/7.jpg");
  CHECK(millrace_.train("imagenet" + skipping, "run")["skipped_samples"] == 1);
}

TEST_CASE_METHOD(ChangingData, "an epoch that is scored on a part of the set is not the best") {
  const std::string left = GENERATE("=red", "grün", "sky blue");
  const pid_t process =
      start(in_pairs + skipping + endless + " --lr 0 --monitor val_loss --save-every epoch");
  millrace_.wait_until(process, [&] { return exists(millrace_ / "run/best.h5"); });
  for (const std::string name : names) {
    if (name != left) remove_all(millrace_ / "photos/val" / name);
  }
  millrace_.wait_until_it_says(process, "cannot be the best: it was scored on 2 samples");
  kill(process, SIGTERM);
  REQUIRE(millrace_.wait_for(process).status == 75);
  CHECK(best_of("run/best.h5").samples == 6);
}

TEST_CASE_METHOD(ChangingData, "a new run on changed data is told of a split that has been seen") {
  const std::string run = in_pairs + " --val-split 6" + up_to(1);
  millrace_.train(run, "run");
  draw("photos/train/=red/00.jpg", 0, 9);
  CHECK_THAT(millrace_.train(run + " --init run", "new")["warning"],
             ContainsSubstring("give --val-data with samples that they have not seen"));
}

TEST_CASE_METHOD(ChangingData, "a changed validation set has the best scored again") {
  const std::string run = in_pairs + " -e 9 --monitor val_loss --patience 0";
  millrace_.train(run + up_to(18), "run");
  const RunState::Best before = best_of("run/best.h5");
  // A start that does not validate must not hide the change.
  millrace_.train("imagenet --no-eval" + up_to(19), "run");
  millrace_.train("imagenet" + up_to(20), "run");
  CHECK_THAT(millrace_.text_of("stderr"), !ContainsSubstring("has changed"));

  std::string more;
  SECTION("one picture") {
    draw("photos/val/=red/7.jpg", 2, 7);
  }
  SECTION("the crops") {
    more = " --eval-size 24";
  }
  const Json summary = millrace_.train("imagenet" + up_to(21) + more, "run");
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("was scored again"));
  for (const char* file : {"run/best.h5", "run/checkpoints/step-21.h5"}) {
    CHECK(best_of(file).step == before.step);
    CHECK(best_of(file).value != before.value);
    CHECK(best_of(file).value == summary["val"]["loss"]);
  }
  CHECK(millrace_("eval imagenet --from run --json").json() == summary["val"]);
}

}  // namespace
}  // namespace millrace::testing
