// The `gpt2` app: a language model on a text, or on conversations.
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
  choose_language_rate(options, gpt2_options(options, saved).width);
}

}  // namespace

App gpt2_app() {
  TrainOptions adam = language_recipe();
  adam.recipe = adam.optimizer = "adam";
  adam.dropout = 0.1;
  return {.name = "gpt2",
          .about = "A language model on a text, or on conversations",
          .example = "--data novel.txt --tokenizer bpe",
          .recipes = {adam},
          .options = gpt2_flags,
          .data = gpt2_text_source(tiny_shakespeare),
          .wire = wire_gpt2,
          .complete = complete_gpt2,
          .eval_batch_size = language_eval_batch,
          .weights = gpt2_weights()};
}

}  // namespace millrace
