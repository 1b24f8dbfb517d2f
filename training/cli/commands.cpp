#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <sstream>

#include <millrace/base/printable.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/cli/arguments.hpp>
#include <millrace/training/cli/launch.hpp>
#include <millrace/training/cli/signals.hpp>
#include <millrace/training/cli/terminal.hpp>
#include <millrace/training/eval/prediction_text.hpp>
#include <millrace/training/export.hpp>
#include <millrace/training/inspect.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/preview.hpp>
#include <millrace/training/profile.hpp>
#include <millrace/training/report.hpp>
#include <millrace/training/train.hpp>

namespace millrace::cli {
namespace {

using Takes = Command::Takes;

int run_training(Invocation& typed) {
  typed.options.on_ready = save_on_signals;
  typed.options.is_interrupted = is_interrupted;
  const Summary summary = train(*typed.app, typed.options);
  // The status is the run's, whatever has become of standard output.
  if (leads() && typed.json) {
    std::cerr << for_terminal(to_text(summary));
    std::ostringstream stored;
    if (summary.is_stored) stored << std::ifstream(RunFolder(summary.folder).summary()).rdbuf();
    try_to_print(summary.is_stored ? for_terminal(stored.view()) : to_json(summary));
  } else if (leads()) {
    try_to_print(to_text(summary));
  }
  return summary.status == Status::interrupted ? saved_on_signal : done;
}

int run_inspection(const Invocation& typed) {
  const DataDescription description = inspect(*typed.app, typed.options);
  print_output(typed.json ? to_json(description) : to_text(description, 1000));
  return done;
}

Command eval_command() {
  const auto wanted = std::make_shared<EvalOptions>();
  const auto data = std::make_shared<std::string>();
  const auto run = [wanted, data](Invocation& typed) {
    if (!(wanted->probabilities + wanted->mistakes).empty() && !works_alone()) return 0;
    typed.options.data = *data;
    return typed.print(evaluate(*typed.app, *wanted, typed.options));
  };
  const Options options{
      detail::from_option(wanted->from),
      {data.get(), "--data,-d,--dataset", "PATH", "By default, what the model was trained on"},
      {&wanted->split, "--split", "test|val|train|all",
       "By default the test set, or all if there is none"},
      {&wanted->probabilities, "--probabilities", "FILE",
       "Also write each sample's probabilities to this CSV file"},
      {&wanted->mistakes, "--mistakes", "FILE",
       "Also write the confusion matrix and the worst samples to this HTML file"}};
  return {.name = "eval",
          .help = "Score a saved model on a data set",
          .options = options,
          .run = run,
          .takes = Takes::inference_options,
          .on_all_ranks = true};
}

Command predict_command() {
  const auto from = std::make_shared<std::string>();
  const auto run = [from](const Invocation& typed) {
    detail::PredictionArray array;
    predict(*typed.app, *from, typed.files, typed.options,
            [&](const std::vector<Prediction>& some) {
              print_output(typed.json ? array.add(some) : to_text(some));
            });
    if (typed.json) print_output(array.end());
    return done;
  };
  return {"predict",
          "Apply a saved model to files",
          {detail::from_option(*from)},
          run,
          Takes::inference_options,
          "Files of the kind that the app trains on, or folders of images"};
}

Command export_command(const std::vector<App>& apps) {
  const auto wanted = std::make_shared<ExportOptions>();
  const auto run = [&apps, wanted](const Invocation&) {
    export_model(apps, *wanted);
    return done;
  };
  const Options options{detail::from_option(wanted->from),
                        {&wanted->to, "--to", "PATH",
                         "The .safetensors file to write; for a transformer, also a folder"},
                        {&wanted->backbone, "--backbone", "", "Leave out an image model's head"}};
  return {.name = "export",
          .help = "Write a model for PyTorch or Hugging Face",
          .options = options,
          .run = run,
          .has_json = false};
}

Command profile_command() {
  const auto wanted = std::make_shared<ProfileOptions>();
  const auto run = [wanted](const Invocation& typed) {
    wanted->command = {program_invocation_name};
    std::ranges::remove_copy(typed.words, std::back_inserter(wanted->command), "--try");
    const Summary summary = profile(*typed.app, typed.options, *wanted);
    print_output(typed.json ? to_json(summary) : stage_table(summary));
    return done;
  };
  return {.name = "profile",
          .help = "Time each stage in a short run",
          .options = detail::profile_options(*wanted),
          .run = run,
          .takes = Takes::training_options,
          .on_all_ranks = true};
}

Command report_command() {
  const auto to = std::make_shared<std::string>();
  const auto run = [to](const Invocation& typed) {
    const auto page = draw_report({typed.files.begin(), typed.files.end()}, *to);
    print_output("The report is in " + printable(page.string()) + "\n");
    return done;
  };
  return {.name = "report",
          .help = "Draw a run's report, finished or not, or compare several runs",
          .options = {{to.get(), "--to", "FILE",
                       "By default RUN/report.html; snapshot.html while it runs; comparison.html "
                       "for several"}},
          .run = run,
          .files = "Folders that train or profile wrote",
          .has_json = false,
          .file_name = "RUN"};
}

Command preview_command() {
  const auto wanted = std::make_shared<PreviewOptions>();
  return {"preview",
          "Draw augmented samples as the model gets them",
          {{&wanted->to, "--to", "FILE", "The PNG file to write; by default preview.png"},
           {&wanted->count, "--count", "N", "The samples to show"}},
          [wanted](const Invocation& typed) {
            return typed.print(preview(*typed.app, typed.options, *wanted));
          },
          Takes::training_options};
}

Command graph_command() {
  const auto dot = std::make_shared<bool>();
  const auto run = [dot](const Invocation& typed) {
    const Graph graph = sketch_graph(*typed.app, typed.options);
    print_output(*dot ? graph.to_dot() : graph.to_text());
    return done;
  };
  return {.name = "graph",
          .help = "Show an app's stages, edges and capacities",
          .options = {{dot.get(), "--dot", "", "Print Graphviz instead of text"}},
          .run = run,
          .takes = Takes::training_options,
          .has_json = false};
}

}  // namespace

std::vector<Command> commands_of(const std::vector<App>& apps) {
  std::vector<Command> commands{{.name = "train",
                                 .help = "Train, evaluate and save a model",
                                 .run = run_training,
                                 .takes = Takes::training_options,
                                 .on_all_ranks = true},
                                {"inspect",
                                 "Say how the data is read, and train nothing",
                                 {},
                                 run_inspection,
                                 Takes::training_options},
                                eval_command(),
                                predict_command(),
                                export_command(apps),
                                profile_command(),
                                report_command(),
                                graph_command()};
  if (std::ranges::any_of(apps, [](const App& app) { return app.image_input != nullptr; }))
    commands.push_back(preview_command());
  return commands;
}

}  // namespace millrace::cli
