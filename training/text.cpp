#include <millrace/training/text.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

namespace millrace {

Options text_options(TextSourceOptions& text) {
  return {{&text.dialogues, "--dialogues", "",
           "Blank lines separate conversations; each line is a turn", inference_too},
          {&text.text_field, "--text-field", "NAME",
           "Of JSON or Parquet: text by default; none reads JSON raw", of_reading},
          encoding_option(text.encoding)};
}

Options gpt2_flags(TrainOptions& options) {
  LanguageOptions& language = options.language;
  constexpr OptionTraits of_context{.least = 1, .most = 1 << 20, .for_inference = true};
  const Options model{{&options.model, "--model", "NAME",
                       "A size from nano to xl; by default nano on a CPU, else small"},
                      {&language.layers, "--layers", "N", "Replaces the model's", {1, 1024}},
                      {&language.heads,
                       "--heads",
                       "N",
                       "Replaces the model's; it must divide the width",
                       {1, 1 << 16}},
                      {&options.width, "--width", "N", "Replaces the model's", {1, 1 << 16}},
                      {&language.context, "--context", "N", "The tokens in a sample", of_context},
                      dropout_option(options, "Throughout the model"),
                      label_smoothing_option(options),
                      {&language.recompute, "--recompute", "",
                       "Run each block again in backward, to save memory", no_effect}};
  return joined(
      {joined({{detail::tokenizer_option(language.tokenizer)}, text_options(language.text)},
              "Text"),
       joined({model}, "Model")});
}

Gpt2Options gpt2_options(const TrainOptions& options, const ModelDescription& saved) {
  return detail::describe_gpt2(options, detail::json_of(saved)).network;
}

Gpt2Options gpt2_options(const Run& run) {
  Gpt2Options network = detail::Gpt2Description::from_json(detail::json_of(run.model())).network;
  network.recompute = run.options().language.recompute;
  return network;
}

}  // namespace millrace
