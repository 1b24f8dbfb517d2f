#include <millrace/apps/train.hpp>

namespace millrace {
namespace {

const App& app_for(const TrainOptions& options) {
  const App& app = find_app(prebuilt_apps(), options.app);
  refuse_foreign_options(app, options, prebuilt_apps());
  return app;
}

}  // namespace

const std::vector<App>& prebuilt_apps() {
  static const std::vector apps{regression_app(), mnist_app(), cifar_app(),
                                imagenet_app(),   gpt2_app(),  llama_app()};
  return apps;
}

TrainOptions recipe(const std::string& app, const std::string& name) {
  return recipe(find_app(prebuilt_apps(), app), name);
}

Summary train(const TrainOptions& options) {
  return train(app_for(options), options);
}

Summary profile(const TrainOptions& options, const ProfileOptions& profiling) {
  return profile(app_for(options), options, profiling);
}

}  // namespace millrace
