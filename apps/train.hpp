// The prebuilt apps.
#pragma once

#include <string>
#include <vector>

#include <millrace/training/profile.hpp>
#include <millrace/training/train.hpp>

namespace millrace {

App regression_app();
App mnist_app();
App cifar_app();
App imagenet_app();
App gpt2_app();
App llama_app();

/// All of those.
const std::vector<App>& prebuilt_apps();

/// A prebuilt app's defaults, for its first recipe if `name` is empty. Throws `InputError` for an
/// app or a recipe that there is not.
TrainOptions recipe(const std::string& app, const std::string& name = "");

/// The commands, for the prebuilt app that `options.app` names.
Summary train(const TrainOptions& options);
Summary profile(const TrainOptions& options, const ProfileOptions& profiling = {});

}  // namespace millrace
