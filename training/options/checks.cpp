#include <algorithm>
#include <filesystem>

#include <millrace/base/error.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/datasets/store/shard_list.hpp>
#include <millrace/datasets/store/signed_addresses.hpp>
#include <millrace/training/options/checks.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/quantities.hpp>
#include <millrace/training/options/settings.hpp>

namespace millrace::detail {
namespace {

void refuse_without(bool is_idle, const std::string& flag, const std::string& choice) {
  if (is_idle) throw InputError(flag + " does nothing without " + choice);
}

void check_combinations(const TrainOptions& o) {
  const bool is_real = !o.devices.starts_with("sim:");
  refuse_without(o.sim_card && is_real, "--sim-card", "--devices sim:N");
  refuse_without(o.sim_step_ms && is_real, "--sim-step-ms", "--devices sim:N");
  refuse_without(o.sim_link_gbps && is_real, "--sim-link-gbps", "--devices sim:N");
  if (!o.init.empty() && !o.resume.empty()) {
    throw InputError(
        "--init starts a new run and --resume goes on with one; give only one of them");
  }
  if (!o.val_data.empty() && o.val_split > 0 && o.given.contains("val-split")) {
    throw InputError(
        "--val-data and --val-split each give a validation set; give only one of them");
  }
}

}  // namespace

TrainOptions checked_for_training(const App& app, TrainOptions options) {
  TrainOptions usual = recipe(app, options.recipe);
  options.app = app.name;
  options.recipe = usual.recipe;
  usual.plugins = options.plugins;
  usual.extensions = options.extensions;
  const Options declared = options_of(app, options);
  const Options defaults = options_of(app, usual);
  check_values(declared);
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const Option& option = declared[i];
    const Words value = words_of(option);
    if (value == words_of(defaults.at(i))) continue;
    options.given.insert(option.key());
    const Option* choice = find_option(declared, std::string(option.traits.part_of));
    const std::string_view choices = option.traits.only_with;
    // A count of 0 turns off what the recipe leaves open.
    const bool is_off = value.empty() || (value[0] == "0" && words_of(defaults[i]).empty() &&
                                          kind_of(option) == ValueKind::whole_number);
    if (choice == nullptr || choices.empty() || is_off) continue;
    refuse_without(!is_among(in_prose(words_of(*choice)), choices), option.flag(),
                   choice->flag() + " " + in_prose(split(choices, '|'), " or "));
  }
  sampling_for(options, {});
  read_timeout(options.timeout);
  train_eval_samples(options.train_eval);
  check_combinations(options);
  return options;
}

void refuse_simulated(const std::string& devices) {
  if (!devices.starts_with("sim:")) return;
  throw InputError(
      "--devices " + devices +
      " computes nothing, so only profile and graph take it; use cpu:N for N real replicas");
}

TrainOptions with_credentials_aside(TrainOptions options) {
  const bool differ = options.data != options.val_data;
  options.data = set_credentials_aside(options.data);
  options.val_data = set_credentials_aside(options.val_data);
  if (!differ || options.data != options.val_data) return options;
  throw InputError(
      "--data and --val-data differ only in their queries or passwords, which a run does not "
      "store; give them different paths");
}

std::string absolute_name(const std::string& name) {
  if (!is_shard_list(name)) return std::filesystem::absolute(name).string();
  std::string list;
  for (const std::string_view part : list_parts(name)) {
    if (!list.empty()) list += "::";
    list += part.empty() || is_address(part) ? std::string(part)
                                             : std::filesystem::absolute(part).string();
  }
  return list;
}

TrainOptions with_absolute_paths(const App& app, TrainOptions options) {
  for (const Option& option : options_of(app, options)) {
    const auto make_absolute = [&](std::string& path) {
      if (path.empty() || path.starts_with("hf:") || is_among(path, option.traits.or_names)) return;
      path = absolute_name(path);
    };
    if (!option.traits.is_path) continue;
    if (auto* const* one = std::get_if<std::string*>(&option.field)) make_absolute(**one);
    if (auto* const* set = std::get_if<std::optional<std::string>*>(&option.field); set && **set)
      make_absolute(***set);
    if (auto* const* all = std::get_if<Words*>(&option.field))
      std::ranges::for_each(**all, make_absolute);
  }
  return options;
}

}  // namespace millrace::detail
