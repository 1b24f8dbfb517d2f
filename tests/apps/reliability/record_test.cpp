// What config.toml and summary.json say of a run that is started again.

#include <csignal>
#include <map>
#include <set>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

// Four steps an epoch.
const std::string two_epochs = digits_app.arguments + " -e 2";

class Records : protected TinyRuns {
 protected:
  /// Each file's time and bytes.
  auto run_folder() const {
    std::map<fs::path, std::pair<fs::file_time_type, std::string>> files;
    for (const fs::path& file : fs::recursive_directory_iterator(millrace_ / "run")) {
      if (!is_regular_file(file) || file.filename() == ".lock") continue;
      files[file] = {last_write_time(file), read_text(file)};
    }
    return files;
  }

  Json summary() const { return Json::parse(millrace_.text_of("run/summary.json")); }
};

TEST_CASE_METHOD(Records, "a rerun that trains no step changes nothing") {
  millrace_.train(two_epochs + " --seed 1", "other");
  const Json first = millrace_.train(two_epochs, "run");
  const auto before = run_folder();
  for (const std::string more : {"", " --no-eval", " --threads 1 --keep 1 --trace"}) {
    CHECK(millrace_.train(two_epochs + more, "run") == first);
    CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("has finished"));
  }
  millrace_.check_refused("train mnist --out run --lr 0.3", "--lr 0.3 (the run had 0.002)");
  millrace_.check_refused("train mnist --out run --monitor val_loss", "no step would be trained");
  millrace_.check_refused("train mnist --out run --init other", "did not start from --init");
  millrace_.check_refused("train mnist --out run --init other -e 3", "did not start from --init");
  millrace_.check_refused("train mnist --resume run --lr 0.3", "no step would be trained");
  CHECK((run_folder() == before));
}

TEST_CASE_METHOD(Records, "nor does one of a run that has stopped early, or had no evaluation") {
  const std::string flat = two_epochs + " -e 9 --lr 0 --monitor val_loss --patience 1";
  const Json stopped = millrace_.train(flat, "run");
  auto before = run_folder();
  CHECK(millrace_.train(flat + " --no-eval", "run") == stopped);
  millrace_.check_refused("train mnist --out run -e 20", "larger --patience");
  CHECK((run_folder() == before));

  remove_all(millrace_ / "run");
  millrace_.train(two_epochs + " --no-eval" + up_to(3), "run");
  before = run_folder();
  CHECK(millrace_("train mnist --out run --json" + up_to(3)).json()["val"]["samples"] == 20);
  millrace_.check_refused("train mnist --out run --lr 0.3" + up_to(2), "larger --max-steps");
  CHECK((run_folder() == before));
}

TEST_CASE_METHOD(Records, "the same --init resumes the run that it began") {
  millrace_.train(two_epochs, "other");
  millrace_.train(two_epochs + " --init other" + up_to(1), "run");
  CHECK(millrace_.train(two_epochs + " --init ./other/", "run")["steps"] == 8);
}

TEST_CASE_METHOD(Records, "a project that has moved resumes with the same command") {
  const std::string from = GENERATE("--init", "--resume");
  millrace_.train(two_epochs + up_to(1), "old/first");
  millrace_.train(two_epochs + " " + from + " old/first/checkpoints/step-1.h5" + up_to(3),
                  "old/run");
  fs::copy(millrace_ / "old", millrace_ / "new",
           fs::copy_options::recursive | fs::copy_options::create_hard_links);
  const std::string steps = millrace_.text_of("old/run/steps.jsonl");
  rename(millrace_ / "old", millrace_ / "backup");
  CHECK(millrace_.train(two_epochs + " " + from + " new/first/checkpoints/step-1.h5",
                        "new/run")["steps"] == 8);
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("after step 3"));
  CHECK(millrace_.text_of("backup/run/steps.jsonl") == steps);
}

TEST_CASE_METHOD(Records, "a second branch from one checkpoint needs its own folder") {
  millrace_.train(two_epochs + " --keep 0 --save-every epoch", "run");
  const std::string back = "mnist --resume run/checkpoints/step-4.h5";
  millrace_.train(back + " --lr 0.01", "run");
  millrace_.check_refused("train " + back + " --out run --lr 0.02 -e 3", "would not go back");
  CHECK(millrace_.train(back + " --lr 0.01 -e 3", "run")["steps"] == 12);
}

TEST_CASE_METHOD(Records, "logs that an editor has saved go on whole") {
  millrace_.train(two_epochs, "whole");
  millrace_.train(two_epochs + up_to(4), "run");
  const std::string mark = "\xEF\xBB\xBF";
  for (const std::string name : {"run/log.csv", "run/steps.jsonl"}) {
    const std::string text = millrace_.text_of(name);
    write_text(millrace_ / name, mark + text.substr(0, text.size() - 1));
  }
  write_text(millrace_ / "run/summary.json", summary().dump(4));
  millrace_.train("mnist", "run");
  for (const std::string name : {"/log.csv", "/steps.jsonl"}) {
    CHECK(millrace_.text_of("run" + name) == mark + millrace_.text_of("whole" + name));
  }
}

TEST_CASE_METHOD(Records, "a start that fails before its first step leaves a finished record") {
  millrace_.train(photos_app.arguments + " -e 1", "run");
  const std::string config = millrace_.text_of("run/config.toml");
  const Json finished = summary();
  write_text(millrace_ / "photos/val/sky blue/6.jpg", "no image");
  CHECK(millrace_("train imagenet --out run -e 2 --lr 0.3").status == 2);
  CHECK(millrace_.text_of("run/config.toml") == config);
  CHECK(summary() == finished);
}

TEST_CASE_METHOD(Records, "and so does a signal before the first step") {
  const Json finished = millrace_.train(two_epochs, "run");
  const Words files{"run/config.toml", "run/checkpoints/step-8.h5", "run/report.html"};
  Words before;
  for (const std::string& file : files) before.push_back(millrace_.text_of(file));
  const pid_t process = start_held("mnist -e 3 --lr 0.3", "steps.jsonl");
  kill(process, SIGTERM);
  millrace_.wait_until_it_says(process, "Saving after");
  release();
  CHECK(millrace_.wait_for(process).status == 75);
  for (std::size_t i = 0; i < files.size(); ++i) CHECK((millrace_.text_of(files[i]) == before[i]));
  CHECK(summary() == finished);
}

TEST_CASE_METHOD(Records, "a run that is under way, or was killed, does not say finished") {
  const Json unbroken = millrace_.train(two_epochs + " -e 3", "whole");
  REQUIRE(millrace_.train(two_epochs, "run")["status"] == "finished");
  const pid_t process = start_held("mnist -e 3", "step-12");
  CHECK(summary()["status"] == "running");
  kill(process, SIGKILL);
  millrace_.wait_for(process);
  CHECK(summary()["status"] == "running");
  CHECK(summary()["val"].is_null());
  set_disk({});
  CHECK(millrace_.train("mnist", "run")["val"] == unbroken["val"]);

  // As after a kill in the last evaluation.
  auto cut_short = nlohmann::ordered_json::parse(millrace_.text_of("run/summary.json"));
  cut_short.update({{"status", "running"}, {"val", nullptr}});
  write_text(millrace_ / "run/summary.json", cut_short.dump(2));
  millrace_.train("mnist", "run");
  CHECK(summary()["status"] == "finished");
  CHECK(summary()["val"] == unbroken["val"]);
}

TEST_CASE_METHOD(Records, "the runs of a sweep each get a folder") {
  std::vector<pid_t> sweep(6);
  for (int seed = 0; seed < 6; ++seed) {
    sweep[seed] = millrace_.start("train " + two_epochs + " --seed " + std::to_string(seed));
  }
  for (const pid_t process : sweep) CHECK(millrace_.wait_for(process).status == 0);
  std::set<std::string> logs;
  for (const fs::path& folder : fs::directory_iterator(millrace_ / "runs")) {
    logs.insert(read_text(folder / "steps.jsonl"));
  }
  CHECK(logs.size() == 6);
}

}  // namespace
}  // namespace millrace::testing
