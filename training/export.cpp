#include <fmt/format.h>

#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/stages/run_state.hpp>
#include <millrace/training/detail/run_changes.hpp>
#include <millrace/training/detail/saved_model.hpp>
#include <millrace/training/export.hpp>
#include <millrace/training/text/gpt2_exchange.hpp>

namespace millrace {

namespace {

bool starts_as_export(std::string_view start) {
  return start.find(R"("__metadata__":{"format":"pt","millrace":")") != std::string_view::npos;
}

/// Weights are shared, and a path names people, projects and machines. The data's fingerprint and
/// digests stay, and still tell it from other data.
detail::About without_paths(const detail::SavedModel& saved) {
  detail::About about = saved.about;
  if (!about.data.starts_with("built-in ") && about.data != detail::downloaded_data) {
    const bool had_no_data =
        saved.state.notes.contains("config") && detail::saved_option(saved, "data").empty();
    about.data = had_no_data ? detail::downloaded_data : "";
  }
  about.val_labels.clear();
  about.manifest.clear();
  for (const char* option : {"labels", "val-data"}) about.reading_options.erase(option);
  if (about.model.contains("tokenizer_doubt")) {
    about.model["tokenizer_doubt"] = "the model that it was exported from may have had another";
  }
  return about;
}

}  // namespace

void export_model(const ExportOptions& options) {
  if (options.from.empty()) throw InputError("--from must name a run folder or a file of weights");
  const std::filesystem::path to(options.to);
  const auto claim = to.extension() == ".safetensors"
                         ? detail::claim_output(to, starts_as_export, "an earlier export", "--to")
                         : nullptr;
  const detail::SavedModel saved = detail::load_saved_model(options.from, "");
  const detail::App& app = detail::find_app(saved.about.app);
  detail::refuse_option(options.backbone && !app.is_for_photos(), "--backbone",
                        {.app = saved.about.app});
  if (const std::string warning = saved.about.warning(); !warning.empty()) notice(warning);
  if (to.extension() != ".safetensors") {
    if (app.is_for_text() && saved.about.needs_plugin) {
      throw InputError(saved.file.string() +
                       " needs its plug-in, so it is no GPT-2 for Hugging Face; name a "
                       ".safetensors file with --to");
    }
    if (app.is_for_text()) return detail::export_gpt2_folder(saved, to);
    throw InputError("--to must name a file that ends in .safetensors, not '" + options.to + "'");
  }
  if (std::error_code missing; std::filesystem::equivalent(saved.file, to, missing)) {
    throw InputError("--from and --to are the same file; choose another name for --to");
  }
  WeightFile file{
      .weights = saved.state.weights,
      .metadata = {{"format", "pt"}, {detail::about_key, without_paths(saved).to_note()}}};
  if (options.backbone) {
    std::erase_if(file.weights, [](const auto& one) { return name_matches("fc", one.first); });
  }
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
