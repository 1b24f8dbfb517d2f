#pragma once

#include <functional>

#include <millrace/training/options.hpp>
#include <millrace/training/summary.hpp>

namespace millrace::detail {

/// Profiles on more and more of the devices. Returns the summary for all, with `scaling` filled in.
Summary profile_scaling(const TrainOptions& options,
                        const std::function<Summary(const TrainOptions&)>& profile);

}  // namespace millrace::detail
