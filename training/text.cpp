#include <millrace/training/text.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

namespace millrace {
namespace {

/// `own` are the options of one architecture.
Options language_flags(TrainOptions& options, std::string_view sizes, const Options& own) {
  LanguageOptions& language = options.language;
  constexpr OptionTraits of_context{.least = 1, .most = 1 << 20, .for_inference = true};
  const Options model{{&options.model, "--model", "NAME", sizes},
                      {&language.layers, "--layers", "N", "Replaces the model's", {1, 1024}},
                      {&language.heads,
                       "--heads",
                       "N",
                       "Replaces the model's; it must divide the width",
                       {1, 1 << 16}},
                      {&options.width, "--width", "N", "Replaces the model's", {1, 1 << 16}},
                      {&language.context, "--context", "N", "The tokens in a sample", of_context}};
  const Options training{label_smoothing_option(options),
                         {&language.recompute, "--recompute", "",
                          "Run each block again in backward, to save memory", no_effect}};
  return joined(
      {joined({{detail::tokenizer_option(language.tokenizer)}, text_options(language.text)},
              "Text"),
       joined({model, own, training}, "Model")});
}

template <class Network>
Network network_of_run(const Run& run) {
  auto network = std::get<Network>(
      detail::LanguageDescription::from_json(detail::json_of(run.model())).network);
  network.recompute = run.options().language.recompute;
  return network;
}

}  // namespace

Options text_options(TextSourceOptions& text) {
  return {{&text.dialogues, "--dialogues", "",
           "Blank lines separate conversations; each line is a turn", inference_too},
          {&text.text_field, "--text-field", "NAME",
           "Of JSON or Parquet: text by default; none reads JSON raw", of_reading},
          encoding_option(text.encoding)};
}

Options gpt2_flags(TrainOptions& options) {
  return language_flags(options, "A size from nano to xl; by default nano on a CPU, else small",
                        {dropout_option(options, "Throughout the model")});
}

Options llama_flags(TrainOptions& options) {
  LanguageOptions& language = options.language;
  return language_flags(
      options, "A size from nano to xl, or 8b; by default nano on a CPU, else small",
      {{&language.key_heads,
        "--key-heads",
        "N",
        "Of keys and values; it must divide the heads",
        {1, 1 << 16}},
       {&language.mlp_width, "--mlp-width", "N", "By default about 8/3 of the width", {1, 1 << 20}},
       {&language.tie_embeddings, "--tie-embeddings", "yes|no",
        "Whether the classifier is the token embedding"},
       dropout_option(options, "Of attention's probabilities")});
}

Gpt2Options gpt2_options(const TrainOptions& options, const ModelDescription& saved) {
  return std::get<Gpt2Options>(
      detail::describe_language_model(detail::Architecture::gpt2, options, detail::json_of(saved))
          .network);
}

LlamaOptions llama_options(const TrainOptions& options, const ModelDescription& saved) {
  return std::get<LlamaOptions>(
      detail::describe_language_model(detail::Architecture::llama, options, detail::json_of(saved))
          .network);
}

Gpt2Options gpt2_options(const Run& run) {
  return network_of_run<Gpt2Options>(run);
}

LlamaOptions llama_options(const Run& run) {
  return network_of_run<LlamaOptions>(run);
}

}  // namespace millrace
