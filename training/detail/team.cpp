#include <algorithm>
#include <array>
#include <sstream>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/models/shared_state.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/team.hpp>
#include <millrace/training/detail/trained_samples.hpp>
#include <millrace/training/report.hpp>

namespace millrace::detail {
namespace {

// These change no result, or are paths, whose contents are compared instead.
constexpr std::array<std::string_view, 21> options_of_one_rank{
    "cache", "classes",   "concurrency",    "data",    "devices",        "init",   "memory-budget",
    "out",   "plugin",    "no-cuda-graphs", "no-tune", "prefetch",       "resume", "threads",
    "trace", "tokenizer", "val-labels",     "timeout", "data-on-device", "labels", "val-data"};

/// Both are objects of texts. Empty if they are equal.
std::string differences(const Json& own, const Json& leaders) {
  constexpr std::size_t longest_shown = 100;
  Json all = own;
  all.update(leaders);
  std::string text;
  for (const auto& item : all.items()) {
    const std::string here = own.value(item.key(), "not set");
    const std::string there = leaders.value(item.key(), "not set");
    if (here == there) continue;
    text += (text.empty() ? "" : "; ") + item.key();
    text += std::max(here.size(), there.size()) > longest_shown
                ? " differs from rank 0's"
                : fmt::format(" is {} here, but {} on rank 0", here, there);
  }
  return text;
}

}  // namespace

Team Team::launched() {
  return Team(launched_ranks()->size() > 1 ? launched_ranks() : nullptr);
}

RunOptions Team::share_of_host(RunOptions options) const {
  if (!ranks_) return options;
  if (options.threads == 0) options.threads = ranks_->cores();
  if (options.memory_budget == 0) {
    options.memory_budget = default_memory_budget() / ranks_->size_on_host();
  }
  return options;
}

// CBOR takes any bytes as text, as a path may hold.
void Team::share(Json& json) const {
  if (!ranks_) return;
  std::string bytes;
  if (leads()) Json::to_cbor(json, bytes);
  json = Json::from_cbor(ranks_->broadcast(bytes, 0));
}

void Team::share(std::optional<SavedModel>& saved) const {
  if (!ranks_) return;
  Json head;
  if (saved) head = {{"file", saved->file.string()}, {"about", saved->about.to_note()}};
  share(head);
  if (head.is_null()) return saved.reset();
  if (!leads()) {
    saved = SavedModel{.file = head["file"].get<std::string>(),
                       .about = About::from_note(head["about"].get<std::string>())};
  }
  broadcast(*ranks_, saved->state);
}

void Team::share(Start& start) const {
  share(start.saved);
  Json resumes = start.resumes;
  share(resumes);
  start.resumes = resumes.get<bool>();
}

void Team::share_notes(Start& start) const {
  if (!ranks_ || !start.saved) return;
  Json notes = start.saved->state.notes;
  share(notes);
  notes.get_to(start.saved->state.notes);
}

void Team::expect_same(const Json& facts, const std::string& cure) const {
  if (!ranks_) return;
  Json leaders = facts;
  share(leaders);
  if (const std::string text = differences(facts, leaders); !text.empty()) {
    throw InputError(text + "; " + cure);
  }
  ranks_->barrier();  // so that none goes on, and writes, if another has thrown
}

void Team::expect_same(const TrainOptions& options) const {
  if (!ranks_) return;
  Json values = Json::object();
  std::istringstream lines(to_toml(options));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t mark = line.find(" = ");
    if (mark == std::string::npos || line.starts_with('#')) continue;
    const std::string key = line.substr(0, mark);
    if (std::ranges::count(options_of_one_rank, key) > 0) continue;
    values[key == "app" ? "the app" : "--" + key] = line.substr(mark + 3);
  }
  values["the number of plug-ins"] = std::to_string(options.plugins.size());
  expect_same(values, "give all ranks the same options");
}

void Team::expect_same(const Data& data) const {
  if (!ranks_) return;
  const auto size = [](const DatasetPtr& set) { return std::to_string(set ? set->size() : 0); };
  Json facts{{"the number of training samples", size(data.train)},
             {"the number of validation samples", size(data.val)},
             {"the number of test samples", size(data.test)},
             {"the training data's fingerprint", data.fingerprint},
             {"the validation data's fingerprint", spot_check(data.val)},
             {"the test data's fingerprint", spot_check(data.test)}};
  for (const auto& [name, value] : data.model.items()) {
    facts["the model's " + name] = dump_json(value);
  }
  expect_same(facts, "all ranks need the same data, and this one has " + data.source);
}

void Team::load_in_turns(const std::function<void()>& load) const {
  if (!ranks_) return load();
  const bool goes_first = ranks_->rank_on_host() == 0;
  if (goes_first) load();
  ranks_->barrier();
  if (!goes_first) load();
}

Data Team::load_data(const App& app, const TrainOptions& options, const Json& saved) const {
  expect_same(options);
  Data data;
  load_in_turns([&] { data = detail::load_data(app, options, saved); });
  expect_same(data);
  return data;
}

void Team::expect_ending(const Ticket& last) const {
  if (!ranks_ || last.ending != Ending::none) return;
  throw Error(
      "a stage has stopped the graph, which ranks cannot do at the same step; have "
      "SamplerOptions::is_interrupted end the run instead");
}

void Team::tell_cause(const std::string& message, const std::exception_ptr& error) const {
  if (ranks_) ranks_->link()->tell_cause(message, is_caused_by<InputError>(error));
}

GraphReport Team::report_of_all(GraphReport own) const {
  return ranks_ ? over_all_ranks(std::move(own), *ranks_) : own;
}

}  // namespace millrace::detail
