#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <ranges>
#include <sstream>

#include <millrace/base/error.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/training/cli/given_options.hpp>
#include <millrace/training/detail/option_table.hpp>
#include <millrace/training/detail/options_of_one_start.hpp>

namespace millrace::cli {
namespace {

Words split_at_commas(std::string_view text) {
  Words parts;
  std::istringstream list{std::string(text)};
  for (std::string part; std::getline(list, part, ',');) parts.push_back(part);
  return parts;
}

// Each reads one option's word into its field. Numbers are decimal: 010 is ten.

void read(const std::string& flag, const std::string& word, std::string& field) {
  if (word.empty()) throw InputError(flag + " is empty; give it a value, or leave it out");
  field = word;
}

void read(const std::string& flag, const std::string& word, bool& field) {
  if (word != "true" && word != "false")
    throw InputError(flag + " must be true or false, not '" + word + "'");
  field = word == "true";
}

template <class T>
  requires std::is_arithmetic_v<T>
void read(const std::string& flag, const std::string& word, T& field) {
  std::string digits = word.substr(word.starts_with('+') ? 1 : 0);
  std::erase(digits, '_');  // as TOML groups them
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, field);
  if (error == std::errc{} && stop == end && std::isfinite(static_cast<double>(field))) return;
  std::string kind = std::is_floating_point_v<T> ? "a number" : "a whole number";
  if (std::is_unsigned_v<T>) kind += " from 0";
  throw InputError(flag + " must be " + kind + ", not '" + word + "'");
}

template <class T>
void read(const std::string& flag, const std::string& word, std::optional<T>& field) {
  read(flag, word, field.emplace());
}

// A flag that is repeated keeps its last value, unless it takes a list.
template <class T>
void read_all(const std::string& flag, const Words& words, T& field) {
  read(flag, words.back(), field);
}

template <class T>
void read_all(const std::string& flag, const Words& words, std::vector<T>& field) {
  field.clear();
  for (const std::string& word : words) {
    for (const std::string& part : split_at_commas(word)) read(flag, part, field.emplace_back());
  }
}

auto reader_of(const Given& given) {
  return [&given](std::string_view /*group*/, const detail::Option& option, auto& field) {
    const auto found = given.find(std::string(option.flag().substr(2)));
    if (found != given.end()) read_all(std::string(option.flag()), found->second, field);
  };
}

std::string word_of(const Given& given, const char* key) {
  return given.contains(key) ? given.at(key).back() : "";
}

void check_layer(const Given& given) {
  if (given.contains("batch-size") && given.contains("batch-per-device")) {
    throw InputError("give --batch-size or --batch-per-device, not both");
  }
  TrainOptions unused;
  detail::for_each_train_option(unused, reader_of(given));
}

void add_entry(TomlEntry entry, Given& given) {
  if (!entry.tables.empty() && entry.tables != Words{"train"}) {
    throw InputError("the table [" + entry.tables[0] +
                     "] means nothing here; use [train], or none");
  }
  std::string flag = "--" + entry.key;
  std::ranges::replace(flag, '_', '-');
  std::string key = entry.key == "app" ? "app" : "";
  bool is_list = false;
  TrainOptions fields;
  detail::for_each_train_option(fields,
                                [&](std::string_view, const detail::Option& option, auto& field) {
                                  if (std::ranges::count(split_at_commas(option.flags), flag) == 0)
                                    return;
                                  key = option.flag().substr(2);
                                  is_list = requires { field.emplace_back(); };
                                });
  if (key.empty()) throw InputError("'" + entry.key.substr(0, 60) + "' is not an option of train");
  if (given.contains(key) || entry.values.empty() || (entry.values.size() > 1 && !is_list)) {
    throw InputError("'" + key +
                     "' must have one value; write decimals with a point, and text in quotes");
  }
  given[key] = std::move(entry.values);
}

Given read_toml(std::string text, const std::string& name) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  std::ranges::replace(text, '\r', '\n');
  try {
    if (text.find('\0') != std::string::npos)
      throw InputError("it is not UTF-8 text; save it as that");
    // The parser's memory grows with the square of a table's depth.
    for (const auto line : std::views::split(text, '\n')) {
      if (std::ranges::count(line, '.') > 512) throw InputError("a line has more than 512 dots");
    }
    Given given;
    for (TomlEntry& entry : parse_toml(text)) add_entry(std::move(entry), given);
    check_layer(given);
    return given;
  } catch (const std::exception& error) {
    throw InputError(name + ": " + error.what());
  }
}

Given read_config_file(const std::string& file) {
  constexpr std::size_t largest = 1 << 20;
  std::string text(largest + 1, '\0');
  std::ifstream in(file, std::ios::binary);
  in.read(text.data(), std::ssize(text));
  if (!in.eof() || in.bad())
    throw InputError("--config: " + file + " is not a readable TOML file of at most 1 MiB");
  text.resize(in.gcount());
  return read_toml(std::move(text), file);
}

/// Options and their sources, the strongest first.
struct Layers {
  Given given;
  /// The batch size that came with the rate, if that is in a weaker layer than --scale-lr.
  Words batch_of_rate;

  // Adds what `given` lacks, except for what belongs to a choice that `given` has replaced.
  void add_weaker(Given weaker, const std::string& name) {
    const auto replaces = [&](const char* key) {
      return given.contains(key) && weaker.contains(key) &&
             word_of(given, key) != word_of(weaker, key);
    };
    const auto drop_if = [&](bool condition, std::initializer_list<const char*> keys) {
      for (const char* key : keys) {
        if (condition) weaker.erase(key);
      }
    };
    for (const char* key : {"app", "recipe"}) {
      if (!replaces(key)) continue;
      throw InputError(name + " is of the " + word_of(weaker, key) + " " + key + ", not of " +
                       word_of(given, key));
    }
    if (given.contains("scale-lr") && !given.contains("lr") && weaker.contains("lr") &&
        weaker.contains("batch-size")) {
      batch_of_rate = weaker["batch-size"];
    }
    drop_if(given.contains("batch-size"), {"batch-per-device"});
    drop_if(given.contains("val-data"), {"val-split"});
    drop_if(given.contains("init") || given.contains("resume"), {"init", "resume"});
    drop_if(replaces("optimizer"), {"momentum", "beta1", "beta2", "epsilon", "weight-decay"});
    drop_if(replaces("eval-size"), {"eval-resize"});
    // Noam's rate is a factor, and of another magnitude.
    drop_if(replaces("schedule") &&
                (word_of(given, "schedule") == "noam" || word_of(weaker, "schedule") == "noam"),
            {"lr"});
    drop_if(replaces("schedule"), {"schedule-unit", "warmup", "restart-period", "min-lr"});
    given.merge(weaker);
  }
};

}  // namespace

TrainOptions train_options(const std::string& app, Given given, const std::string& config_file) {
  recipe(app);
  check_layer(given);
  given["app"] = {app};
  Layers layers{std::move(given)};
  if (!config_file.empty()) layers.add_weaker(read_config_file(config_file), config_file);

  // Only rank 0 need see the run.
  const std::shared_ptr<Ranks> ranks = launched_ranks();
  const std::string stored = ranks->broadcast(
      ranks->rank() > 0
          ? ""
          : stored_config(word_of(layers.given, "out"), word_of(layers.given, "resume")),
      0);
  Given inherited = read_toml(stored, "the run's config.toml");
  for (const char* key : detail::options_of_one_start) inherited.erase(key);
  const auto changes = [&](const char* key) {
    return layers.given.contains(key) && word_of(layers.given, key) != word_of(inherited, key);
  };
  // These were chosen for the machine, and may not suit another.
  if (changes("devices") || changes("threads")) {
    for (const char* key :
         {"concurrency", "prefetch", "memory-budget", "no-tune", "no-cuda-graphs", "timeout"}) {
      inherited.erase(key);
    }
  }
  // A checkpoint is data, so it never has a library loaded.
  const auto plugins = inherited.extract("plugin");
  if (plugins && plugins.mapped()[0] != detail::no_plugin && !layers.given.contains("plugin")) {
    throw InputError("the run to resume had --plugin " + plugins.mapped()[0] +
                     "; give its plug-ins again, or --plugin none to go on without");
  }
  layers.add_weaker(std::move(inherited), "the run to resume");

  TrainOptions options = recipe(app, layers.given.contains("recipe")
                                         ? word_of(layers.given, "recipe")
                                         : default_recipe(app, layers.given.contains("init")));
  for (const auto& entry : layers.given) options.given.insert(entry.first);
  detail::for_each_train_option(options, reader_of(layers.given));
  if (!layers.batch_of_rate.empty())
    read_all("--batch-size", layers.batch_of_rate, options.lr_batch_size);
  return options;
}

void read_other_options(const Given& given, Arguments& arguments) {
  const auto reader = reader_of(given);
  detail::for_each_use_option(arguments.use, reader);
  detail::for_each_export_option(arguments.exporting, reader);
  detail::for_each_profile_option(arguments.profiling, reader);
  detail::for_each_preview_option(arguments.previewing, reader);
  detail::for_each_pack_option(arguments.packing, reader);
  detail::for_each_generate_option(arguments.generating, reader);
  detail::for_each_tokenize_option(arguments.tokenizing, reader);
}

}  // namespace millrace::cli
