#include <optional>
#include <type_traits>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/training/detail/option_checks.hpp>
#include <millrace/training/detail/option_table.hpp>
#include <millrace/training/detail/quantities.hpp>
#include <millrace/training/detail/settings.hpp>

namespace millrace::detail {
namespace {

void check_value(const Option& option, const std::string& text) {
  if (option.choices.empty()) return;
  const bool is_listed =
      fmt::format("|{}|", option.choices).find("|" + text + "|") != std::string::npos;
  if (is_listed && text.find('|') == std::string::npos) return;
  throw InputError(
      fmt::format("{} must be one of {}, not '{}'", option.flag(), option.choices, text));
}

template <class T>
  requires std::is_arithmetic_v<T>
void check_value(const Option& option, T number) {
  const auto value = static_cast<double>(number);
  if (value >= option.least && value <= option.most) return;
  std::string limit = fmt::format("at least {:g}", option.least);
  if (!(value < option.least)) {
    limit = option.most == below_one ? "below 1" : fmt::format("at most {:g}", option.most);
  }
  throw InputError(fmt::format("{} must be {}, not {}", option.flag(), limit, number));
}

template <class T>
void check_value(const Option& option, const std::optional<T>& value) {
  if (value) check_value(option, *value);
}

template <class T>
void check_value(const Option& option, const std::vector<T>& values) {
  for (const T& value : values) check_value(option, value);
}

constexpr auto check_field = [](std::string_view /*group*/, const Option& option,
                                const auto& field) { check_value(option, field); };

void check_none_is_ignored(const TrainOptions& o) {
  const TrainOptions plain = recipe(o.app, o.recipe);
  const auto needs = [](bool is_changed, bool applies, const std::string& flag,
                        const char* choice) {
    if (is_changed && !applies) throw InputError(flag + " does nothing without " + choice);
  };
  const bool is_simulated = o.devices.starts_with("sim:");
  needs(o.sim_step_ms.has_value(), is_simulated, "--sim-step-ms", "--devices sim:N");
  needs(o.sim_link_gbps.has_value(), is_simulated, "--sim-link-gbps", "--devices sim:N");
  const bool is_sgd = o.optimizer == "sgd";
  needs(o.momentum != plain.momentum, is_sgd, "--momentum", "--optimizer sgd");
  needs(o.beta1 != plain.beta1, o.optimizer.starts_with("adam"), "--beta1",
        "--optimizer adam or adamw");
  needs(o.beta2 != plain.beta2, !is_sgd, "--beta2", "--optimizer adam, adamw or rmsprop");
  needs(o.epsilon != plain.epsilon, !is_sgd, "--epsilon", "--optimizer adam, adamw or rmsprop");
  const bool has_cosine = o.schedule == "cosine" || o.schedule == "restarts";
  needs(o.warmup.value_or(0) != plain.warmup.value_or(0),
        o.schedule == "cosine" || o.schedule == "noam", "--warmup", "--schedule cosine or noam");
  needs(o.min_lr != plain.min_lr, has_cosine, "--min-lr", "--schedule cosine or restarts");
  needs(o.schedule_unit != plain.schedule_unit, has_cosine, "--schedule-unit",
        "--schedule cosine or restarts");
  needs(o.restart_period != plain.restart_period, o.schedule == "restarts", "--restart-period",
        "--schedule restarts");
}

void check_app_options(const TrainOptions& o) {
  if (o.images.fast_decode && bytes_of_size("--cache", o.images.cache) > 0) {
    throw InputError("--cache keeps exactly decoded images; give it or --fast-decode, not both");
  }
  const auto refuse = [&](const auto& field, const Option& option) {
    refuse_option(field != std::remove_cvref_t<decltype(field)>{}, std::string(option.flag()), o);
  };
  const App& app = find_app(o.app);
  refuse_option(o.balance != "none" && !app.has_classes(), "--balance", o);
  if (!app.is_for_text()) add_language_options(o.language, refuse);
  if (app.has_classes() || app.is_for_text()) add_table_options(o.table, refuse);
  if (app.is_for_photos()) return check_value({.flags = "--width", .most = 1024}, o.width);
  add_image_options(o.images, refuse);
  add_image_reading_options(o.source, refuse);
  refuse_option(o.width && !app.is_for_text(), "--width", o);
}

}  // namespace

void check_options(const TrainOptions& options) {
  for_each_train_option(options, check_field);
  sampling_for(options, {});
  read_timeout(options.timeout);
  train_eval_samples(options.train_eval);
  bytes_of_size("--cache", options.images.cache);
  check_app_options(options);
  if (!options.init.empty() && !options.resume.empty()) {
    throw InputError(
        "--init starts a new run and --resume goes on with one; give only one of them");
  }
  if (!options.val_data.empty() && options.val_split > 0 &&
      !is_left_to_recipe(options, "val-split")) {
    throw InputError(
        "--val-data and --val-split each give a validation set; give only one of them");
  }
  check_none_is_ignored(options);
}

void check_options(const UseOptions& options) {
  for_each_use_option(options, check_field);
  refuse_simulated(options.devices);
  if (!options.split.empty()) check_value({"--split", "", "", "test|val|train|all"}, options.split);
  const App& app = find_app(options.app);
  const TrainOptions of_app{.app = options.app};
  const auto refuse = [&](const auto& field, const Option& option) {
    refuse_option(field != std::remove_cvref_t<decltype(field)>{}, std::string(option.flag()),
                  of_app);
  };
  if (!app.has_classes()) {
    refuse(options.probabilities, {"--probabilities"});
    refuse(options.mistakes, {"--mistakes"});
  }
  if (app.has_classes() || app.is_for_text()) add_table_options(options.table, refuse);
  if (!app.is_for_text()) {
    refuse(options.context, context_option);
    add_text_options(options.text, refuse);
  }
  if (!app.is_for_photos()) {
    add_image_reading_options(options.source, refuse);
    refuse(options.eval_size, eval_size_option);
    refuse(options.eval_resize, eval_resize_option);
    refuse(options.interpolation, interpolation_option);
    refuse(options.stem_pool, stem_pool_option);
  }
  if (options.from.empty()) throw InputError("--from must name a run folder or a file of weights");
}

void check_options(const PackOptions& options) {
  for_each_pack_option(options, check_field);
  if (options.data.empty()) throw InputError("--data must name the images to pack");
  if (options.to.empty()) throw InputError("--to must name the file to make, such as images.h5");
}

void check_options(const GenerateOptions& options) {
  for_each_generate_option(options, check_field);
  refuse_simulated(options.devices);
  if (options.from.empty()) throw InputError("--from must name a run folder or a saved GPT-2");
}

void refuse_simulated(const std::string& devices) {
  if (!devices.starts_with("sim:")) return;
  throw InputError(
      "--devices " + devices +
      " computes nothing, so only profile and graph take it; use cpu:N for N real replicas");
}

}  // namespace millrace::detail
