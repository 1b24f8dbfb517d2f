#pragma once

// Options as they were spelled, and which of their sources wins.

#include <map>
#include <string>
#include <vector>

#include <millrace/training/cli/arguments.hpp>

namespace millrace::cli {

using Words = std::vector<std::string>;
/// By their key in config.toml.
using Given = std::map<std::string, Words>;

/// One `key = values` of a TOML file.
struct TomlEntry {
  Words tables;
  std::string key;
  Words values;
};

/// It lives with the command line's parser, since both are CLI11's and that is slow to compile.
std::vector<TomlEntry> parse_toml(const std::string& text);

/// Each option comes from the first of these that has it: `given`, `config_file`, the run that is
/// resumed, the recipe.
TrainOptions train_options(const std::string& app, Given given, const std::string& config_file);

/// Fills in the options of the other commands.
void read_other_options(const Given& given, Arguments& arguments);

}  // namespace millrace::cli
