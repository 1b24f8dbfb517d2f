#include <algorithm>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/local_path.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/training/cli/arguments.hpp>
#include <millrace/training/cli/option_layers.hpp>
#include <millrace/training/options/declared.hpp>

namespace millrace::cli {
namespace {

using detail::assign;
using detail::Config;
using detail::Words;

/// CLI11 shows no option of an empty group.
Options hidden(Options options) {
  for (Option& option : options) option.group = "";
  return options;
}

/// One command's parser. It keeps words, which the options then read.
class Parser {
 public:
  explicit Parser(const Command& command)
      : parser_(command.help, fmt::format("{} {}", program_invocation_short_name, command.name)) {
    parser_.set_help_flag();
    parser_.add_flag("-h,--help", wants_help, "Print this help");
    if (command.has_json) parser_.add_flag("--json", json, "Print JSON alone on standard output");
  }

  /// With `shows_defaults`, the help has each option's present value.
  void add(const Options& options, bool shows_defaults = true) {
    for (const Option& option : options) {
      const Words value = detail::words_of(option);
      std::string help = option.help;
      CLI::Option* added = nullptr;
      if (detail::kind_of(option) == detail::ValueKind::flag) {
        const auto set = [this, key = option.key()](std::int64_t count) {
          given[key] = {count > 0 ? "true" : "false"};
        };
        added = parser_.add_flag_function(option.flags, set, help);
      } else {
        if (shows_defaults && !value.empty()) help += " [" + detail::in_prose(value, ", ") + "]";
        const auto keep = [this, key = option.key()](const Words& words) {
          return given[key] = words, true;
        };
        added = parser_.add_option(option.flags, CLI::callback_t(keep), help)
                    ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
                    ->option_text(option.value);
      }
      added->group(option.group);
    }
  }

  void add_positionals(const std::string& name, const std::string& help) {
    parser_
        .add_option(
            name, CLI::callback_t([this](const Words& words) { return positionals = words, true; }),
            help)
        ->expected(1, CLI::detail::expected_max_vector_size)
        ->allow_extra_args()
        ->option_text(" ");
  }

  /// The first word is the command's name.
  void parse(const Words& words, bool allows_others = false) {
    try {
      parser_.allow_extras(allows_others)->parse(Words(words.rbegin(), words.rend() - 1));
    } catch (const CLI::Error& error) {
      std::string cause = error.what();
      for (const std::string& word : words) {
        const std::size_t at = cause.find(word);
        if (at != std::string::npos)
          cause.replace(at, word.size(), detail::data_without_credentials(word));
      }
      refuse(cause.substr(
          cause.starts_with(parser_.get_name() + ": ") ? parser_.get_name().size() + 2 : 0));
    }
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    throw InputError(cause + "; see " + parser_.get_name() + " --help");
  }

  std::string help() const { return parser_.help(); }

  Config given;
  Words positionals;
  bool wants_help = false, json = false;

 private:
  CLI::App parser_;
};

std::string listed(const std::string& name, const std::string& text) {
  return fmt::format("  {:<12}{}\n", name, text);
}

std::string list_of_apps(const std::vector<App>& apps) {
  std::string text = "Apps:\n";
  for (const App& app : apps) text += listed(app.name, app.about);
  return text;
}

std::string program_help(const std::vector<App>& apps, const std::vector<Command>& commands) {
  std::string text = fmt::format("Usage: {} COMMAND [APP] [OPTIONS]\n\nCommands:\n",
                                 program_invocation_short_name);
  for (const Command& command : commands) text += listed(command.name, command.help);
  return fmt::format(
      "{}\n{}\n`{} COMMAND APP --help` lists the options, and --version gives Millrace's "
      "version.\n",
      text, list_of_apps(apps), program_invocation_short_name);
}

std::string help_footer(const App& app, const TrainOptions& defaults) {
  Words recipes;
  for (const TrainOptions& one : app.recipes) recipes.push_back(one.recipe);
  std::string text = fmt::format("\n{}{}{}. ", app.name, app.about.empty() ? "" : ": ", app.about);
  text += recipes.size() > 1
              ? fmt::format("Its recipes are {}; the defaults in brackets are those of {}.\n",
                            detail::in_prose(recipes), defaults.recipe)
              : "Its defaults are in brackets.\n";
  if (!app.recipes_note.empty()) text += app.recipes_note + "\n";
  return text + (app.example.empty()
                     ? ""
                     : fmt::format("\nExample:\n  {} train {} {}\n", program_invocation_short_name,
                                   app.name, app.example));
}

/// Those that a command takes, of an app's or of all apps'.
Options taken_by(const Command& command, Options options) {
  if (command.takes == Command::Takes::inference_options) {
    std::erase_if(options, [](const Option& option) { return !option.traits.for_inference; });
  }
  return options;
}

Option config_option(std::string& file) {
  return {&file, "--config", "FILE", "A TOML file of these options"};
}

/// Which options there are depends on the app and the plug-ins, so a first pass looks for those.
Arguments parse_app_command(const Words& words, const Command& command,
                            const std::vector<App>& apps) {
  const bool trains = command.takes == Command::Takes::training_options;
  std::string config_file;
  const Options own =
      joined({command.options, trains ? Options{config_option(config_file)} : Options{}});
  TrainOptions scratch;
  const Options common = joined({own, taken_by(command, detail::common_options(scratch))});
  Parser first(command);
  first.add(common, false);
  first.add(hidden(taken_by(command, detail::foreign_options(common, apps, scratch))), false);
  first.add_positionals("APP", "One of the apps below");
  first.parse(words, true);

  const auto named = std::ranges::find_first_of(first.positionals, apps, {}, {}, &App::name);
  const bool is_named = named != first.positionals.end();
  if (!is_named && apps.size() != 1) {
    if (first.wants_help)
      return {.text = first.help() + "\n" + list_of_apps(apps) +
                      "\nName one to see its own options and its defaults.\n"};
    if (first.positionals.empty()) first.refuse("APP is required");
  }
  const App& app =
      apps.size() == 1 ? apps[0] : find_app(apps, is_named ? *named : first.positionals[0]);
  assign(own, first.given);
  const Config in_file = config_file.empty() ? Config{} : read_config_file(config_file);

  const std::string chosen = detail::word_of(first.given, "recipe");
  TrainOptions options = trains ? recipe(app, first.wants_help ? chosen : "") : TrainOptions{};
  assign({detail::plugin_option(options.plugins)},
         first.given.contains("plugin") ? first.given : in_file);
  const Options declared = taken_by(command, detail::options_of(app, options));
  Parser parser(command);
  parser.add(own);
  detail::refuse_same_flags(joined({own, declared}));
  parser.add(declared, trains);
  const Options foreign =
      taken_by(command, detail::foreign_options(joined({own, declared}), apps, options));
  parser.add(hidden(foreign), false);
  parser.add_positionals(command.files.empty() ? "APP" : "FILE",
                         command.files.empty() ? app.name : command.files);
  parser.parse(words);
  if (parser.wants_help) return {.text = parser.help() + (trains ? help_footer(app, options) : "")};

  Words files = parser.positionals;
  if (!files.empty() && files[0] == app.name) files.erase(files.begin());
  if (command.files.empty() != files.empty())
    parser.refuse(files.empty()
                      ? "FILE is required"
                      : "'" + detail::data_without_credentials(files[0]) + "' was not expected");
  assign(own, parser.given);
  for (const Option& option : own) parser.given.erase(option.key());
  if (trains) {
    options =
        layered_options(app, apps, options.plugins, std::move(parser.given), in_file, config_file);
  } else {
    assign(joined({declared, foreign}), parser.given);
    for (const auto& entry : parser.given) options.given.insert(entry.first);
  }
  refuse_foreign_options(app, options, apps);
  return {.command = &command,
          .typed = {&app, std::move(options), std::move(files), parser.json, words}};
}

}  // namespace

Config read_arguments(const Options& options, const Words& words) {
  Parser parser({.has_json = false});
  parser.add(options, false);
  Words command{""};
  command.insert(command.end(), words.begin(), words.end());
  parser.parse(command);
  return parser.given;
}

Arguments parse_arguments(const Words& words, const std::vector<App>& apps,
                          const std::vector<Command>& commands) {
  const std::string name = words.empty() ? "" : words[0];
  if (name == "--version") return {.text = "millrace " MILLRACE_VERSION "\n"};
  if (name == "--help" || name == "-h") return {.text = program_help(apps, commands)};
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    Words names;
    for (const Command& one : commands) names.push_back(one.name);
    throw InputError(
        fmt::format("{}; the commands are {}; see {} --help",
                    name.empty() ? "name a command" : "there is no command '" + name + "'",
                    detail::in_prose(names), program_invocation_short_name));
  }
  if (command->takes != Command::Takes::no_app) return parse_app_command(words, *command, apps);

  Parser parser(*command);
  parser.add(command->options);
  if (!command->files.empty()) parser.add_positionals(command->file_name, command->files);
  parser.parse(words);
  if (parser.wants_help) return {.text = parser.help()};
  if (!command->files.empty() && parser.positionals.empty())
    parser.refuse(command->file_name + " is required");
  for (const std::string& file : parser.positionals) detail::require_local_path(file, name);
  assign(command->options, parser.given);
  check_values(command->options);
  return {.command = &*command, .typed = {.files = parser.positionals, .json = parser.json}};
}

}  // namespace millrace::cli
