#pragma once

#include <string>

#include <millrace/training/generate.hpp>
#include <millrace/training/options.hpp>
#include <millrace/training/pack.hpp>

namespace millrace::detail {

/// Each throws an `InputError` that names the flag whose value is not allowed.
void check_options(const TrainOptions& options);
void check_options(const UseOptions& options);
void check_options(const PackOptions& options);
void check_options(const GenerateOptions& options);

/// For the commands that need real results.
void refuse_simulated(const std::string& devices);

}  // namespace millrace::detail
