#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/training/export.hpp>
#include <millrace/training/generate.hpp>
#include <millrace/training/options.hpp>
#include <millrace/training/pack.hpp>
#include <millrace/training/preview.hpp>
#include <millrace/training/profile.hpp>
#include <millrace/training/tokenize.hpp>

namespace millrace::cli {

enum class Command : std::uint8_t {
  print,
  train,
  inspect,
  eval,
  predict,
  generate,
  export_model,
  profile,
  preview,
  pack,
  tokenize,
  graph,
  doctor
};

struct Arguments {
  Command command = Command::print;
  std::string text;  // help or the version, to print
  TrainOptions train;
  UseOptions use;
  ExportOptions exporting;
  ProfileOptions profiling;
  PreviewOptions previewing;
  PackOptions packing;
  GenerateOptions generating;
  TokenizeOptions tokenizing;
  std::vector<std::string> files;
  bool json = false;
  bool dot = false;
};

/// Throws `InputError` for wrong usage.
Arguments parse_arguments(const std::vector<std::string>& words);

}  // namespace millrace::cli
