#include <algorithm>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/devices/mpi/link.hpp>
#include <millrace/models/shared_state.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/training/detail/process_group.hpp>
#include <millrace/training/eval/trained_samples.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/toml.hpp>
#include <millrace/training/report.hpp>

namespace millrace::detail {
namespace {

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

ProcessGroup ProcessGroup::launched() {
  ProcessGroup group;
  if (launched_ranks()->size() > 1) group.ranks_ = launched_ranks();
  return group;
}

RunOptions ProcessGroup::share_of_host(RunOptions options) const {
  if (!ranks_) return options;
  if (options.threads == 0) options.threads = ranks_->cores();
  if (options.memory_budget == 0) {
    options.memory_budget = default_memory_budget() / ranks_->size_on_host();
  }
  return options;
}

// CBOR takes any bytes as text, as a path may hold.
void ProcessGroup::share(Json& json) const {
  if (!ranks_) return;
  std::string bytes;
  if (leads()) Json::to_cbor(json, bytes);
  json = Json::from_cbor(ranks_->broadcast(bytes, 0));
}

void ProcessGroup::share(std::optional<SavedModel>& saved) const {
  if (!ranks_) return;
  Json head;
  if (saved) head = {{"file", saved->file.string()}, {"about", saved->about.to_note()}};
  share(head);
  if (head.is_null()) return saved.reset();
  if (!leads()) {
    saved.emplace().file = head["file"].get<std::string>();
    saved->about = About::from_note(head["about"].get<std::string>());
  }
  broadcast(*ranks_, saved->state);
}

void ProcessGroup::share(Start& start) const {
  share(start.saved);
  Json resumes = start.resumes;
  share(resumes);
  start.resumes = resumes.get<bool>();
}

void ProcessGroup::share_notes(Start& start) const {
  if (!ranks_ || !start.saved) return;
  Json notes = start.saved->state.notes;
  share(notes);
  notes.get_to(start.saved->state.notes);
}

void ProcessGroup::expect_same(const Json& facts, const std::string& cure) const {
  if (!ranks_) return;
  Json leaders = facts;
  share(leaders);
  if (const std::string text = differences(facts, leaders); !text.empty()) {
    throw InputError(text + "; " + cure);
  }
  ranks_->barrier();  // so that none goes on, and writes, if another has thrown
}

void ProcessGroup::expect_same(const App& app, TrainOptions options) const {
  if (!ranks_) return;
  Json values{{"the app", app.name}};
  for (const Option& option : options_of(app, options)) {
    const std::string value = toml_value(option, words_of(option));
    if (!value.empty() && !option.traits.per_rank && !option.traits.is_path)
      values[option.flag()] = value;
  }
  values["the number of plug-ins"] = std::to_string(options.plugins.size());
  expect_same(values, "give all ranks the same options");
}

void ProcessGroup::expect_same(const Data& data) const {
  if (!ranks_) return;
  const auto size = [](const DatasetPtr& set) { return std::to_string(set ? set->size() : 0); };
  std::string layouts;
  for (const DatasetPtr& set : {data.train, data.val, data.test}) {
    layouts += std::to_string(set ? block_totals(*set).layout : 0) + ' ';
  }
  Json facts{{"the number of training samples", size(data.train)},
             {"the number of validation samples", size(data.val)},
             {"the number of test samples", size(data.test)},
             {"the training data's fingerprint", data.fingerprint},
             {"the validation data's fingerprint", spot_check(data.val)},
             {"the test data's fingerprint", spot_check(data.test)},
             {"the compression or grouping of the shards", layouts}};
  for (const auto& [name, value] : json_of(data.model).items()) {
    facts["the model's " + name] = dump_json(value);
  }
  expect_same(facts, "all ranks need the same data, and this one has " + data.source);
}

void ProcessGroup::load_in_turns(const std::function<void()>& load) const {
  if (!ranks_) return load();
  const bool goes_first = ranks_->rank_on_host() == 0;
  if (goes_first) load();
  ranks_->barrier();
  if (!goes_first) load();
}

void ProcessGroup::expect_ending(const Ticket& last) const {
  if (!ranks_ || last.ending != Ending::none) return;
  throw Error(
      "a stage has stopped the graph, which ranks cannot do at the same step; have "
      "SamplerOptions::is_interrupted end the run instead");
}

void ProcessGroup::tell_cause(const std::string& message, const std::exception_ptr& error) const {
  if (ranks_) ranks_->link()->tell_cause(message, is_caused_by<InputError>(error));
}

GraphReport ProcessGroup::report_of_all(GraphReport own) const {
  return ranks_ ? over_all_ranks(std::move(own), *ranks_) : own;
}

}  // namespace millrace::detail
