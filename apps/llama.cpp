// The `llama` app: a Llama-style language model, from scratch or from Hugging Face.
#include <millrace/apps/language.hpp>
#include <millrace/apps/train.hpp>
#include <millrace/models/llama_folder.hpp>
#include <millrace/training/text.hpp>

namespace millrace {
namespace {

Flow<Step> wire_llama(Graph& graph, const Run& run) {
  LlamaOptions network = llama_options(run);
  // No gradient would pass a matrix that stays zero.
  network.zero_start = run.options().optimizer == "muon" && run.options().freeze.empty();
  return wire_language(graph, run, llama(network), {"*norm.weight"});
}

void complete_llama(TrainOptions& options, DeviceKind kind, const ModelDescription& saved) {
  choose_language_size(options, kind, saved);
  if (!saved.empty() && options.dropout == 0 && !options.given.contains("dropout")) {
    options.dropout = saved.get<double>("latest/dropout");
  }
  if (options.optimizer == "adamw" && !options.weight_decay) options.weight_decay = 0.1;
  if (options.optimizer == "muon" && saved.empty() && !options.language.tie_embeddings) {
    options.language.tie_embeddings = "no";
  }
  const LlamaOptions network = llama_options(options, saved);
  if (!options.freeze.empty()) check_llama_patterns(options.freeze, network);
  choose_language_rate(options, network.width);
}

}  // namespace

App llama_app() {
  TrainOptions adamw = language_recipe();
  adamw.recipe = adamw.optimizer = "adamw";
  adamw.beta2 = 0.95;
  adamw.clip_norm = 1;
  TrainOptions muon = language_recipe();
  muon.recipe = muon.optimizer = "muon";
  muon.epochs = 2;
  muon.momentum = 0.85;
  muon.beta2 = 0.95;
  muon.schedule = "linear";
  muon.constant_share = 0.1;
  return {.name = "llama",
          .about = "A Llama-style language model, new or from Hugging Face",
          .example = "--data notes.txt --init hf:HuggingFaceTB/SmolLM2-135M-Instruct",
          .recipes = {muon, adamw},
          .options = llama_flags,
          .data = llama_text_source(tiny_shakespeare),
          .wire = wire_llama,
          .complete = complete_llama,
          .eval_batch_size = language_eval_batch,
          .weights = llama_weights(),
          .default_recipe = [](const std::string& /*model*/, bool has_init) {
            return has_init ? "adamw" : "";
          }};
}

}  // namespace millrace
