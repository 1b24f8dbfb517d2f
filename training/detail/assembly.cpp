#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/classes.hpp>
#include <millrace/training/detail/announcements.hpp>
#include <millrace/training/detail/assembly.hpp>
#include <millrace/training/detail/extensions.hpp>
#include <millrace/training/detail/forecast.hpp>
#include <millrace/training/detail/memory_advice.hpp>
#include <millrace/training/detail/shortage.hpp>
#include <millrace/training/detail/shuffle_window.hpp>
#include <millrace/training/images/image_source.hpp>
#include <millrace/training/options/checks.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/quantities.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/options/tuning.hpp>
#include <millrace/training/resume/plugin_need.hpp>
#include <millrace/training/resume/run_changes.hpp>
#include <millrace/training/weights/weight_format.hpp>

namespace millrace {

using detail::Purpose;

Run::State::State(const App& app, TrainOptions given, Purpose purpose, const std::string& from)
    : app(&app),
      purpose(purpose),
      asked(detail::with_credentials_aside(std::move(given))),
      options(asked) {
  const bool infers = purpose == Purpose::evaluate || purpose == Purpose::predict;
  if (infers) {
    options.app = app.name;
    check_values(detail::options_of(app, options));
    if (from.empty()) throw InputError("--from must name a run folder or a file of weights");
  } else {
    if (purpose == Purpose::train) folder = RunFolder(options.out);
    if (purpose == Purpose::profile || purpose == Purpose::look) options.patience = 0;
    if (purpose == Purpose::look) {
      options.devices = "cpu";
      options.data_on_device = false;
    }
    options =
        detail::with_absolute_paths(app, detail::checked_for_training(app, std::move(options)));
  }
  if (infers || purpose == Purpose::train) detail::refuse_simulated(options.devices);
  if (purpose == Purpose::train || purpose == Purpose::profile || purpose == Purpose::evaluate) {
    group = detail::ProcessGroup::launched();
  }
  open_devices();
  running = group.share_of_host(detail::run_options_for(options));
  if (purpose != Purpose::sketch) find_start(infers ? from : options.init);
  if (!infers) open_data();
}

Run::State::State(const State& run, const detail::SavedModel& saved, TrainOptions options)
    : app(run.app),
      purpose(run.purpose),
      group(run.group),
      devices(run.devices),
      options(std::move(options)),
      running{.threads = run.running.threads,
              .memory_budget = run.running.memory_budget,
              .timeout = run.running.timeout,
              .on_hang = run.running.on_hang},
      bad_samples(run.bad_samples),
      model(detail::described(saved.about.model)),
      training{.real = detail::real_type(this->options.precision),
               .initial = ModelState{saved.state.weights}} {}

void Run::State::open_devices() {
  try {
    devices = detail::open_devices_for(options, group.ranks());
  } catch (const InputError& error) {
    if (purpose != Purpose::train) throw;
    const detail::Config stored = detail::stored_config(options.out, options.resume);
    if (detail::word_of(stored, "devices") != options.devices) throw;
    throw InputError(
        fmt::format("{}; the run was on {}, and --devices auto resumes it on what is here",
                    error.what(), options.devices));
  }
}

void Run::State::find_start(const std::string& from) {
  if (group.leads() && purpose == Purpose::train) {
    if (exists(folder.path())) {
      lock = folder.lock();
      record = detail::RunRecord(folder);
    }
    start = detail::find_start(*app, options, folder);
    if (start.resumes) detail::refuse_ignored_start(*this);
  } else if (group.leads() && !from.empty()) {
    start.saved = detail::load_saved_model(from, *app);
  }
  if (start.saved) detail::announce_average(*start.saved);
  group.share(start);
  if (start.saved && !options.init.empty() && app->default_recipe &&
      start.saved->about.model.contains("family") && !options.given.contains("recipe") &&
      !options.given.contains("model")) {
    detail::change_recipe(*app, options,
                          app->default_recipe(start.saved->about.model.at("family"), true));
  }
  if (start.resumes) {
    options.reading = start.saved->about.reading;
    options.source.manifest = start.saved->about.manifest;
  } else if (start.saved) {
    detail::expect_plugin(*start.saved, options);
  } else if (purpose == Purpose::train && options.recipe == app->finetune_recipe) {
    throw InputError("--recipe " + options.recipe +
                     " needs weights to start from; name them with --init");
  }
  detail::keep_batch_size(options, start);
}

void Run::State::open_data() {
  const ModelDescription saved = saved_model();
  if (purpose == Purpose::sketch && app->data.placeholder) {
    options = detail::resolved(*app, options, devices, saved);
    model = app->data.placeholder(options);
    return;
  }
  data = detail::RunData(*this, saved);
  model = data.model;
  datasets = {data.parts.kept, data.parts.held_out};
  std::erase(datasets, nullptr);
  detail::settle_shuffle_window(*this);
  if (data.warning.empty()) data.warning = detail::leak_warning(data, start);
  monitor = detail::monitor_for(*this);
  bad_samples = detail::bad_samples_for(options.source, data.samples());
  bad_samples.count_over(group.ranks());
  if (!start.saved || start.resumes) return;
  detail::SavedModel& from = *start.saved;
  from.state = {detail::weight_format(*app).start_from(from, detail::json_of(model), options.seed,
                                                       import_report)};
}

ModelDescription Run::State::saved_model() const {
  return start.saved ? detail::described(start.saved->about.model) : ModelDescription();
}

RunState Run::State::resumed() const {
  return start.resumes ? RunState::from_notes(start.saved->state.notes) : RunState{};
}

SamplerOptions Run::State::sampling() const {
  SamplerOptions sampling = detail::sampling_for(options, devices);
  if (sampling.is_interrupted) {
    sampling.is_interrupted = [asks = sampling.is_interrupted, is_cut_short = is_cut_short] {
      return asks() && (*is_cut_short = true);
    };
  }
  const auto& [kept, held_out] = data.parts;
  if (!kept) return sampling;
  sampling.datasets = datasets;
  sampling.shuffle_window = options.source.shuffle_window.value_or(0);
  if (options.balance == "sampling") sampling.balanced_classes = class_members(*kept);
  if (const std::int64_t most = detail::train_eval_samples(options.train_eval);
      most > 0 && !options.no_eval) {
    sampling.evaluations.push_back(
        {.name = "train", .dataset = 0, .size = kept->size(), .thinned_to = most});
  }
  if (held_out) sampling.evaluations.push_back({"val", 1, held_out->size()});
  if (held_out && detail::ema_for(options)) {
    sampling.evaluations.push_back(
        {.name = "val_ema", .size = held_out->size(), .of_average = true});
  }
  return sampling;
}

void Run::State::plan_training(SamplerOptions sampling) {
  if (const std::int64_t bytes = detail::cache_bytes(options.images); bytes > 0) {
    if (!cache) cache.emplace(bytes);
    sampling.is_in_memory = [kept = *cache](int dataset, std::int64_t index) {
      return kept.find(dataset, index).has_value();
    };
  }
  sampler.emplace(data.parts.kept ? data.parts.kept->size() : sampling.batch_size, sampling);
  training = detail::training_for(options);
  if (start.saved) training.initial = start.saved->state;
}

Flow<Step> Run::State::wire(Graph& graph) {
  if (!app->wire) throw Error("the " + app->name + " app has no `wire`");
  replicas.reset();
  const Flow<Step> steps = app->wire(graph, Run(*this));
  if (!replicas) throw Error("the " + app->name + " app's `wire` must end with Run::data_parallel");
  detail::call_extensions(options, &Extension::graph, graph, *replicas);
  if (purpose == Purpose::look || purpose == Purpose::sketch) return steps;
  const bool is_first = !forecaster;
  forecaster = std::make_shared<detail::Forecaster>(*this, *replicas);
  if (is_first && purpose == Purpose::train && data.train) {
    memory = detail::forecast_memory(*this);
    detail::refuse_unfitting(*this, memory);
  }
  return steps;
}

void Run::State::execute(Graph& graph) const {
  detail::fit_allocator(graph.check(running));
  try {
    graph.run(running);
  } catch (const std::exception&) {
    const std::exception_ptr failure = std::current_exception();
    if (detail::lacks_thread(failure)) throw SystemError(detail::explained(failure));
    if (!is_caused_by<OutOfMemory>(failure) && !is_caused_by<std::bad_alloc>(failure)) throw;
    const std::string cause = detail::explained(failure);
    // These allocate for the model or for one sample, whatever the batch is.
    for (const char* stage : {"read", "decode", "checkpoint"}) {
      if (cause.starts_with(stage)) throw OutOfMemory(cause);
    }
    // A GPU's own advice names no number.
    throw OutOfMemory(cause.substr(0, cause.find("; use a smaller --batch-size")) + "; " +
                      detail::cure_for_shortage(*this));
  }
}

}  // namespace millrace
