#include <sstream>

#include <CLI/CLI.hpp>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/training/cli/arguments.hpp>
#include <millrace/training/cli/given_options.hpp>
#include <millrace/training/detail/option_table.hpp>

namespace millrace::cli {
namespace {

/// Visits a table of options to declare them, so that parsing fills `given`.
auto declarer_on(CLI::App& command, Given& given) {
  return [&](std::string_view group, const detail::Option& option, auto& field) {
    const std::string key(option.flag().substr(2));
    const std::string flags(option.flags);
    const std::string help(option.help);
    CLI::Option* added = nullptr;
    if constexpr (std::is_same_v<decltype(field), bool&>) {
      const auto set = [&given, key](std::int64_t count) {
        given[key] = {count > 0 ? "true" : "false"};
      };
      added = command.add_flag_function(flags, set, help);
    } else {
      const auto keep = [&given, key](const Words& words) { return given[key] = words, true; };
      added = command.add_option(flags, CLI::callback_t(keep), help)
                  ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
                  ->option_text(
                      std::string(option.choices.empty() ? option.value_name : option.choices));
    }
    added->group(std::string(group));
  };
}

// CLI11 doubles every letter of a quoted "[text]", to tell it from a list.
std::string undoubled(const std::string& value) {
  std::string single;
  for (std::size_t i = 0; i + 1 < value.size() && value[i] == value[i + 1]; i += 2)
    single += value[i];
  return single.starts_with('[') && single.ends_with(']') && 2 * single.size() == value.size()
             ? single
             : value;
}

std::string indented(const std::string& text) {
  std::istringstream lines(text);
  std::string all;
  for (std::string line; std::getline(lines, line);) all += (all.empty() ? "  " : "\n  ") + line;
  return all;
}

}  // namespace

std::vector<TomlEntry> parse_toml(const std::string& text) {
  std::istringstream in(text);
  std::vector<TomlEntry> entries;
  for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_config(in)) {
    if (item.name == "++" || item.name == "--") continue;  // the ends of a table
    TomlEntry& entry = entries.emplace_back(TomlEntry{item.parents, item.name});
    for (const std::string& value : item.inputs) {
      entry.values.push_back(detail::unescape_bytes(undoubled(value)));
    }
  }
  return entries;
}

Arguments parse_arguments(const Words& words) {
  Arguments parsed;
  Given given;
  std::string app;
  std::string config_file;

  CLI::App program("Millrace trains neural networks as a flow graph that keeps every device busy.",
                   "millrace");
  program.set_version_flag("--version", "millrace " MILLRACE_VERSION);
  program.require_subcommand(0, 1);
  const auto add_command = [&](Command command, const char* name, const char* help) {
    CLI::App* added = program.add_subcommand(name, help);
    added->callback([&parsed, command] { parsed.command = command; });
    if (command != Command::doctor && command != Command::pack &&
        command != Command::export_model && command != Command::generate &&
        command != Command::tokenize) {
      added->add_option("APP", app, "regression, mnist, cifar, imagenet or gpt2")->required();
    }
    if (command != Command::graph && command != Command::export_model)
      added->add_flag("--json", parsed.json, "Print JSON alone on standard output");
    return added;
  };

  const auto not_empty = [](const std::string& value) {
    return std::string(value.empty() ? "it is empty" : "");
  };
  CLI::App* train = add_command(Command::train, "train", "Train, evaluate and save a model");
  CLI::App* inspect =
      add_command(Command::inspect, "inspect", "Say how the data is read, and train nothing");
  CLI::App* eval = add_command(Command::eval, "eval", "Score a saved model on a data set");
  CLI::App* predict = add_command(Command::predict, "predict", "Apply a saved model to files");
  CLI::App* generate = add_command(Command::generate, "generate", "Continue a text with a GPT-2");
  CLI::App* exporter =
      add_command(Command::export_model, "export", "Write a model for PyTorch or Hugging Face");
  CLI::App* profile = add_command(Command::profile, "profile", "Time each stage in a short run");
  CLI::App* preview =
      add_command(Command::preview, "preview", "Draw augmented samples as the model gets them");
  CLI::App* pack =
      add_command(Command::pack, "pack", "Shrink images into one file, for faster epochs");
  CLI::App* tokenize = add_command(Command::tokenize, "tokenize", "Turn text into a token file");
  CLI::App* graph =
      add_command(Command::graph, "graph", "Show an app's stages, edges and capacities");
  CLI::App* doctor = add_command(Command::doctor, "doctor", "Show versions, and check each device");
  detail::for_each_profile_option(parsed.profiling, declarer_on(*profile, given));
  detail::for_each_preview_option(parsed.previewing, declarer_on(*preview, given));
  detail::for_each_export_option(parsed.exporting, declarer_on(*exporter, given));
  detail::for_each_pack_option(parsed.packing, declarer_on(*pack, given));
  detail::for_each_tokenize_option(parsed.tokenizing, declarer_on(*tokenize, given));
  generate->add_option("--prompt", parsed.generating.prompt, "The text to go on from")
      ->option_text("TEXT");
  detail::for_each_generate_option(parsed.generating, declarer_on(*generate, given));
  for (CLI::App* command : {train, inspect, profile, preview, graph}) {
    command->add_option("--config", config_file, "A TOML file of these options")
        ->option_text("FILE")
        ->check(not_empty);
    detail::for_each_train_option(parsed.train, declarer_on(*command, given));
  }
  for (CLI::App* command : {eval, predict})
    detail::for_each_use_option(parsed.use, declarer_on(*command, given));
  eval->add_option("--data,-d,--dataset", parsed.use.data,
                   "By default, what the model was trained on")
      ->option_text("PATH")
      ->check(not_empty);
  eval->add_option("--split", parsed.use.split, "By default the test set, or all if there is none")
      ->option_text("test|val|train|all");
  eval->add_option("--probabilities", parsed.use.probabilities,
                   "Also write each sample's probabilities to this CSV file")
      ->option_text("FILE")
      ->check(not_empty);
  eval->add_option("--mistakes", parsed.use.mistakes,
                   "Also write the confusion matrix and the worst samples to this HTML file")
      ->option_text("FILE")
      ->check(not_empty);
  predict
      ->add_option("FILE", parsed.files,
                   "Images or folders of them; IDX files for mnist; CSV for regression")
      ->required();
  graph->add_flag("--dot", parsed.dot, "Print Graphviz instead of text");
  declarer_on(*doctor, given)("Options", detail::devices_option, parsed.use.devices);

  try {
    program.parse(Words(words.rbegin(), words.rend()));
    if (parsed.command == Command::print)
      throw InputError("name a command\n" + indented(program.help()));
    parsed.use.app = app;
    read_other_options(given, parsed);
    const CLI::App* chosen = program.get_subcommands().at(0);
    if (chosen->get_option_no_throw("--config") != nullptr) {
      parsed.train = train_options(app, std::move(given), config_file);
    }
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    program.exit(request, text, text);
    return {.text = text.str()};
  } catch (const CLI::Error& error) {
    const auto commands = program.get_subcommands();
    const std::string cause = error.what();
    throw InputError(cause.substr(cause.starts_with("millrace: ") ? cause.find(' ') + 1 : 0) +
                     "; see millrace " + (commands.empty() ? "" : commands[0]->get_name() + " ") +
                     "--help");
  }
  return parsed;
}

}  // namespace millrace::cli
