// The `gpt2` app: a language model on a text, or on conversations.
#include <algorithm>

#include <millrace/apps/language.hpp>
#include <millrace/apps/train.hpp>
#include <millrace/training/text.hpp>

namespace millrace {
namespace {

Flow<Step> wire_gpt2(Graph& graph, const Run& run) {
  return wire_language(graph, run, gpt2(gpt2_options(run)), {"*.bias", "*.ln_*"});
}

void complete_gpt2(TrainOptions& options, DeviceKind kind, const ModelDescription& saved) {
  choose_language_size(options, kind, saved);
  const Gpt2Options network = gpt2_options(options, saved);
  choose_language_rate(options, network.width);
  if (options.recipe != "fineweb") return;
  // At once, `small` then takes some 9 GiB of a GPU, or 4 of a CPU replica.
  const std::int64_t tokens = kind == DeviceKind::cpu ? 2048 : 16'384;
  options.largest_share =
      std::max<std::int64_t>(tokens / options.language.context.value_or(network.context), 1);
}

/// llm.c's GPT-2 124M, on FineWeb's sample of 10 billion tokens.
TrainOptions fineweb_recipe() {
  TrainOptions options = language_recipe();
  options.recipe = "fineweb";
  options.val_split = 10'485'760;
  options.language.tokenizer = "bpe";
  options.model = "small";
  options.epochs = 1;
  options.batch_size = options.lr_batch_size = 512;
  options.optimizer = "adamw";
  options.weight_decay = 0.1;
  options.beta2 = 0.95;
  options.epsilon = 1e-8;
  options.clip_norm = 1;
  options.warmup = 700;
  return options;
}

}  // namespace

App gpt2_app() {
  TrainOptions adam = language_recipe();
  adam.recipe = adam.optimizer = "adam";
  adam.dropout = 0.1;
  return {.name = "gpt2",
          .about = "A language model on a text, or on conversations",
          .example = "--data novel.txt --tokenizer bpe",
          .recipes = {adam, fineweb_recipe()},
          .recipes_note = "fineweb is llm.c's, and has not been run to its end.",
          .options = gpt2_flags,
          .data = gpt2_text_source(tiny_shakespeare),
          .wire = wire_gpt2,
          .complete = complete_gpt2,
          .eval_batch_size = language_eval_batch,
          .weights = gpt2_weights()};
}

}  // namespace millrace
