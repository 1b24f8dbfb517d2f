#include <algorithm>
#include <ranges>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/models/detail/checkpoint_reader.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/options/toml.hpp>
#include <millrace/training/resume/start.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

namespace {

/// The note of a best.h5 that was copied from another folder: what --resume named.
constexpr const char* copied_for = "copied_for";

std::string own_config(const RunFolder& folder) {
  const std::string text = read_start(folder.config(), 16 << 20);
  return run_file_at(folder, folder.config())(text) ? text : "";
}

std::optional<std::int64_t> step_of(const fs::path& checkpoint) {
  try {
    return RunState::from_notes(read_checkpoint_notes(checkpoint)).position.steps;
  } catch (const DamagedCheckpoint&) {
    return std::nullopt;
  }
}

// By step. The best is a whole checkpoint too, and may be the furthest.
std::multimap<std::int64_t, fs::path> saved_steps(const RunFolder& folder) {
  std::multimap<std::int64_t, fs::path> files;
  if (fs::exists(fs::symlink_status(folder.best()))) {
    files.emplace(step_of(folder.best()).value_or(-1), folder.best());
  }
  files.merge(named_as_checkpoints(folder));
  return files;
}

Start load_latest(const RunFolder& folder, const std::string& app) {
  const auto files = saved_steps(folder);
  Start start;
  std::vector<std::string> faults;
  for (const fs::path& file : files | std::views::values | std::views::reverse) {
    try {
      start.saved = load_checkpoint(file, app);
      for (const std::string& fault : faults) notice(fault + ". Going on from an earlier one.");
      return start;
    } catch (const DamagedCheckpoint& error) {
      faults.emplace_back(error.what());
      start.damaged.push_back(file);
    }
  }
  if (!faults.empty()) throw InputError(faults.front());
  return start;
}

SavedModel load_named(const fs::path& from, const std::string& app) {
  if (!fs::is_directory(from)) return load_checkpoint(from, app);
  if (auto saved = load_latest(RunFolder(from), app).saved) return std::move(*saved);
  throw InputError(from.string() + " holds no checkpoint to resume");
}

RunFolder folder_of(const fs::path& checkpoint) {
  const fs::path parent = fs::absolute(checkpoint).parent_path();
  return RunFolder(parent.filename() == "checkpoints" ? parent.parent_path() : parent);
}

bool is_in(const RunFolder& folder, const fs::path& checkpoint) {
  std::error_code missing;
  return fs::equivalent(folder_of(checkpoint).path(), folder.path(), missing);
}

std::vector<fs::path> text_files(const RunFolder& folder) {
  std::vector files{folder.config(), folder.steps(), folder.log(), folder.summary()};
  std::erase_if(files, [](const fs::path& file) { return !fs::exists(file); });
  return files;
}

void check_nothing_is_in_the_way(const RunFolder& folder, bool traces) {
  const std::string what = "from a Millrace run, and a run would write over it";
  const std::string cure = "move it, or choose another folder with --out";
  // In a folder that holds no run, no log is ours, however like ours it looks.
  const bool holds_run = !own_config(folder).empty() || !saved_steps(folder).empty();
  const IsOurs never = [](std::string_view) { return false; };
  for (const fs::path& file : {folder.config(), folder.steps(), folder.log(), folder.summary()}) {
    check_replaceable(file, holds_run ? run_file_at(folder, file) : never, what, cure);
  }
  check_replaceable(folder.report(), run_file_at(folder, folder.report()), what, cure);
  if (traces) check_replaceable(folder.trace(), run_file_at(folder, folder.trace()), what, cure);
  // Reading tells what a checkpoint holds. These are in the way by their type alone.
  if (fs::is_symlink(folder.best())) check_replaceable(folder.best(), never, what, cure);
  if (const fs::path parent = folder.checkpoint(0).parent_path(); fs::is_regular_file(parent)) {
    throw InputError(parent.string() + " is a file, where a run needs a folder; " + cure);
  }
}

std::string note_of(const SavedModel& saved, const char* name) {
  const auto found = saved.state.notes.find(name);
  return found == saved.state.notes.end() ? "" : found->second;
}

std::optional<ModelState> read_if_whole(const fs::path& file) {
  try {
    return read_checkpoint(file);
  } catch (const DamagedCheckpoint& error) {
    notice(std::string(error.what()) + ".");
    return std::nullopt;
  }
}

/// The resumed state's best, for a folder that has none, if that checkpoint can be found.
std::optional<ModelState> fetch_best(const RunFolder& folder, const Start& start,
                                     std::int64_t best_step) {
  const fs::path& resumed = start.saved->file;
  for (const fs::path& file :
       {resumed, folder_of(resumed).best(), folder_of(resumed).checkpoint(best_step)}) {
    const bool is_known_bad = std::ranges::any_of(start.damaged, [&](const fs::path& damaged) {
      return fs::absolute(damaged) == fs::absolute(file);
    });
    if (is_known_bad || !starts_as_checkpoint(read_start(file)) || step_of(file) != best_step)
      continue;
    std::optional<ModelState> best = read_if_whole(file);
    if (!best) continue;
    if (!is_in(folder, resumed)) best->notes[copied_for] = start.origin;
    return best;
  }
  return std::nullopt;
}

std::string config_of(const fs::path& from) {
  const RunFolder folder(from);
  auto files = saved_steps(folder);
  if (fs::is_regular_file(from)) files.emplace(0, from);
  if (std::string config = own_config(folder); !config.empty() && !files.empty()) return config;
  for (const fs::path& file : files | std::views::values | std::views::reverse) {
    if (step_of(file)) return read_checkpoint_notes(file)["config"];
  }
  return "";
}

void ready_for_first_step(const RunFolder& folder) {
  if (!saved_steps(folder).empty()) {
    throw InputError("another run has used " + folder.path().string() +
                     " while this one was loading; choose another folder with --out");
  }
  std::vector<fs::path> earlier = text_files(folder);
  for (const fs::path& file : {folder.report(), folder.trace()}) {
    if (fs::exists(file) && run_may_replace(folder, file)) earlier.push_back(file);
  }
  folder.remove_leftovers();
  set_aside(folder, earlier, "the files of an earlier run, which left no checkpoint,");
}

}  // namespace

bool is_the_same_path(const fs::path& now, const fs::path& before, const SavedModel& saved,
                      const RunFolder& folder) {
  std::error_code missing;
  if (now == before || fs::equivalent(now, before, missing)) return true;
  const fs::path folder_before = word_of(saved_config(saved), "out");
  return before.is_absolute() && folder_before.is_absolute() &&
         before.lexically_normal().lexically_relative(folder_before.lexically_normal()) ==
             now.lexically_normal().lexically_relative(
                 fs::absolute(folder.path()).lexically_normal());
}

Start find_start(const App& app, const TrainOptions& options, const RunFolder& folder) {
  const bool has_folder = !folder.path().empty();
  if (has_folder) check_nothing_is_in_the_way(folder, options.trace);
  const std::string named =
      options.resume.empty() ? "" : fs::weakly_canonical(options.resume).string();
  Start own = has_folder ? load_latest(folder, options.app) : Start{};
  std::optional<SavedModel>& latest = own.saved;
  // A run that was killed before its first checkpoint has only the best that it began with.
  if (latest && !named.empty() && named == note_of(*latest, copied_for)) latest.reset();
  // The same command again, as after a pre-emption, goes on from where it had come to.
  if (latest &&
      (named.empty() || is_the_same_path(named, note_of(*latest, "origin"), *latest, folder))) {
    own.resumes = true;
    own.origin = note_of(*latest, "origin");
    std::error_code missing;
    own.is_past_origin = !named.empty() && !fs::equivalent(named, latest->file, missing) &&
                         !fs::equivalent(named, folder.path(), missing);
    return own;
  }
  if (named.empty())
    return options.init.empty() ? Start{} : Start{load_saved_model(options.init, app)};

  SavedModel saved = load_named(options.resume, options.app);
  if (latest && !is_in(folder, saved.file)) {
    throw InputError(folder.path().string() + " holds another run than " + options.resume +
                     "; choose a new folder with --out, or leave --resume out");
  }
  return {std::move(saved), true, named};
}

void ready_folder(const RunFolder& folder, Start& start, const std::string& monitored) {
  if (!start.resumes) return ready_for_first_step(folder);
  SavedModel& saved = *start.saved;
  RunState state = RunState::from_notes(saved.state.notes);
  if (state.best && state.best->metric != monitored) state.best.reset();

  // All is read before anything moves, so that a file that cannot be read changes nothing.
  const fs::path best = folder.best();
  bool has_best = fs::exists(best) && std::ranges::count(start.damaged, best) == 0;
  if (has_best && best != saved.file && !read_if_whole(best)) {
    start.damaged.push_back(best);
    has_best = false;
  }
  std::vector<fs::path> outdated;
  for (const auto& [step, file] : named_as_checkpoints(folder)) {
    if (step > state.position.steps && std::ranges::count(start.damaged, file) == 0) {
      outdated.push_back(file);
    }
  }
  if (has_best && (!state.best || step_of(best) != state.best->step)) {
    outdated.push_back(best);
    has_best = false;
  }
  const std::optional<ModelState> fetched =
      state.best && !has_best ? fetch_best(folder, start, state.best->step) : std::nullopt;

  folder.remove_leftovers();
  set_aside(folder, start.damaged, "what is damaged", text_files(folder));
  set_aside(folder, outdated,
            "the checkpoints that are later than the resumed one, or no longer the best,",
            text_files(folder));
  if (fetched) write_checkpoint(best, *fetched);
  if (!has_best && !fetched) state.best.reset();
  state.to_notes(saved.state.notes);
}

Config stored_config(const std::string& out, const std::string& resume) {
  std::string text = out.empty() ? "" : config_of(out);
  if (text.empty() && !resume.empty()) text = config_of(resume);
  return parse_toml(text, "the run's config.toml");
}

}  // namespace millrace::detail
