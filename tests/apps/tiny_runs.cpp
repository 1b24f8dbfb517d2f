#include "apps/tiny_runs.hpp"

#include <catch2/catch_test_macros.hpp>
#include <fmt/format.h>

#include <millrace/models/model_state.hpp>
#include <millrace/stages/run_folder.hpp>

namespace millrace::testing {

std::string trained_state(const std::filesystem::path& checkpoint) {
  const ModelState state = read_checkpoint(checkpoint);
  std::string bytes;
  const auto add = [&](const Weights& weights) {
    for (const auto& [name, tensor] : weights) {
      bytes.append(name).append(tensor.as<const char>(), tensor.span<float>().size_bytes());
    }
  };
  add(state.weights);
  add(state.average);
  for (const auto& [slot, values] : state.optimizer->slots) add(values);
  const ops::UpdateState& update = state.optimizer->update;
  return fmt::format("{}, {} updates, scale {} for {} steps, tensors {:x}", state.notes.at("run"),
                     update.updates, update.loss_scale, update.steps_at_scale,
                     std::hash<std::string>{}(bytes));
}

Words with_test_disk(Words settings) {
  // Pages in mid-run would make what meets the disk depend on time.
  settings.insert(settings.end(),
                  {"LD_PRELOAD=" FAULTY_DISK, "ASAN_OPTIONS=verify_asan_link_order=0",
                   "MILLRACE_REPORT_SECONDS=0"});
  return settings;
}

TinyRuns::TinyRuns() {
  millrace_.write_digits("digits", 220);
  std::string text;
  for (int i = 0; i < 40; ++i) text += rhyme;
  write_text(millrace_ / "rhyme.txt", text);
  set_disk({});
}

void TinyRuns::set_disk(const Words& settings) {
  millrace_.environment = with_test_disk(settings);
}

pid_t TinyRuns::start(const std::string& arguments) const {
  return millrace_.start("train --devices cpu --out run " + arguments);
}

pid_t TinyRuns::start_held(const std::string& arguments, const std::string& part) {
  for (const char* signal : {"held", "go"}) remove(millrace_ / signal);
  set_disk({"DISK_HOLD=" + part});
  const pid_t process = start(arguments);
  set_disk({});
  millrace_.wait_until(process, [&] { return exists(millrace_ / "held"); });
  return process;
}

void TinyRuns::release() const {
  write_text(millrace_ / "go", "");
}

bool TinyRuns::has_logged_a_step() const {
  std::error_code absent;
  return file_size(millrace_ / "run/steps.jsonl", absent) > 0 && !absent;
}

std::vector<std::int64_t> TinyRuns::saved_steps() const {
  std::vector<std::int64_t> steps;
  for (const auto& [step, file] : RunFolder(millrace_ / "run").checkpoints()) steps.push_back(step);
  return steps;
}

Words TinyRuns::temporary_files() const {
  Words names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(millrace_ / ".")) {
    const std::string name = entry.path().filename().string();
    if (name.find(".partial") != std::string::npos) names.push_back(name);
  }
  return names;
}

void TinyRuns::check_same(const std::string& one, const std::string& other) const {
  const RunFolder left(millrace_ / one);
  const RunFolder right(millrace_ / other);
  CHECK(read_text(left.steps()) == read_text(right.steps()));
  CHECK(read_text(left.log()) == read_text(right.log()));
  CHECK(trained_state(left.checkpoints().rbegin()->second) ==
        trained_state(right.checkpoints().rbegin()->second));
  REQUIRE(exists(left.best()) == exists(right.best()));
  if (exists(left.best())) CHECK(trained_state(left.best()) == trained_state(right.best()));
}

void TinyRuns::check_goes_on(const std::string& arguments) {
  set_disk({});
  const std::string steps = millrace_.text_of("run/steps.jsonl");
  const std::string run = arguments + up_to(std::ranges::count(steps, '\n') + 2);
  remove_all(millrace_ / "unbroken");
  const Json unbroken = millrace_.train(run + " --save-every 1000000", "unbroken");
  const Json resumed = millrace_.train(run, "run");
  CHECK(resumed["val"] == unbroken["val"]);
  check_same("run", "unbroken");
  CHECK(temporary_files().empty());
}

}  // namespace millrace::testing
