#include <fmt/format.h>

#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/export.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/weights/weight_format.hpp>

namespace millrace {

namespace {

bool starts_as_export(std::string_view start) {
  return start.find(R"("__metadata__":{"format":"pt","millrace":")") != std::string_view::npos;
}

/// Weights are shared, and a path names people, projects and machines. The data's fingerprint and
/// digests stay, and still tell it from other data.
detail::About without_paths(const App& app, const detail::SavedModel& saved) {
  detail::About about = saved.about;
  if (!about.data.starts_with("built-in ") && about.data != downloaded_data) {
    const detail::Config config = detail::saved_config(saved);
    about.data = !config.empty() && !config.contains("data") ? downloaded_data : "";
  }
  about.manifest.clear();
  TrainOptions blank;
  const Options declared = detail::options_of(app, blank);
  for (const auto& [key, value] : saved.about.reading_options.items()) {
    const Option* option = detail::find_option(declared, key);
    if (option == nullptr || option->traits.is_path) about.reading_options.erase(key);
  }
  detail::weight_format(app).remove_paths(about.model);
  return about;
}

}  // namespace

void export_model(const std::vector<App>& apps, const ExportOptions& options) {
  if (options.from.empty()) throw InputError("--from must name a run folder or a file of weights");
  const std::filesystem::path to(options.to);
  const auto claim = to.extension() == ".safetensors"
                         ? detail::claim_output(to, starts_as_export, "an earlier export", "--to")
                         : nullptr;
  detail::SavedModel saved = detail::load_saved_model(options.from, apps);
  detail::announce_average(saved);
  const App& app = find_app(apps, saved.about.app);
  const detail::WeightFormat& format = detail::weight_format(app);
  if (options.backbone) {
    const std::string head = format.head(saved.about.model);
    if (head.empty()) throw InputError("--backbone does not apply to the " + app.name + " app");
    std::erase_if(saved.state.weights,
                  [&](const auto& one) { return name_matches(head, one.first); });
  }
  if (const std::string warning = saved.about.warning(); !warning.empty()) notice(warning);
  if (to.extension() != ".safetensors") {
    if (format.export_folder(saved, to)) return;
    throw InputError("--to must name a file that ends in .safetensors, not '" + options.to + "'");
  }
  if (std::error_code missing; std::filesystem::equivalent(saved.file, to, missing)) {
    throw InputError("--from and --to are the same file; choose another name for --to");
  }
  WeightFile file{
      .weights = saved.state.weights,
      .metadata = {{"format", "pt"}, {detail::about_key, without_paths(app, saved).to_note()}}};
  // PyTorch's batch norm counts its steps, and a strict load misses the counter.
  constexpr std::string_view statistic = "running_mean";
  const std::int64_t steps = RunState::from_notes(saved.state.notes).position.steps;
  for (const auto& [name, tensor] : file.weights) {
    if (!name.ends_with(statistic)) continue;
    file.counters[name.substr(0, name.size() - statistic.size()) + "num_batches_tracked"] = steps;
  }
  if (to.has_parent_path()) std::filesystem::create_directories(to.parent_path());
  write_safetensors(to, file);
  notice(fmt::format("Wrote {} tensors of {} to {}.", file.weights.size() + file.counters.size(),
                     saved.file.string(), options.to));
}

}  // namespace millrace
