#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/training/text.hpp>
#include <millrace/training/text/gpt2_description.hpp>

namespace millrace::detail {

// These names are part of the checkpoint format.
Json Gpt2Description::to_json() const {
  Json json{{"layers", network.layers},
            {"heads", network.heads},
            {"width", network.width},
            {"positions", network.context},
            {"vocabulary", network.vocabulary},
            {"context", context},
            {"dialogues", dialogues},
            {"held_out", held_out},
            {changeable_key, {{"dropout", network.dropout}, {"encoding", encoding}}},
            {"tokenizer", tokenizer}};
  if (tokenizer.empty() && !tokenizer_doubt.empty()) json["tokenizer_doubt"] = tokenizer_doubt;
  return json;
}

Gpt2Description Gpt2Description::from_json(const Json& model) {
  try {
    const Json& latest = model.at(changeable_key);
    Gpt2Description description{
        .network = {model.at("layers"), model.at("heads"), model.at("width"), model.at("positions"),
                    model.at("vocabulary"), latest.at("dropout")},
        .tokenizer = model.at("tokenizer"),
        .tokenizer_doubt = model.value("tokenizer_doubt", ""),
        .dialogues = model.at("dialogues"),
        .held_out = model.at("held_out"),
        .encoding = latest.at("encoding")};
    description.network.check();
    description.set_context(model.at("context"));
    return description;
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("the saved model's description is damaged ({})", error.what()));
  }
}

void Gpt2Description::set_context(std::int64_t tokens) {
  if (tokens < 1 || tokens > network.context) {
    throw InputError(fmt::format("the saved model has {} positions, so --context cannot be {}",
                                 network.context, tokens));
  }
  context = tokens;
}

Gpt2Description describe_gpt2(const TrainOptions& options, const Json& saved) {
  const LanguageOptions& language = options.language;
  Gpt2Description model = saved.is_null() ? Gpt2Description{} : Gpt2Description::from_json(saved);
  Gpt2Options wanted = options.model.empty() ? model.network : gpt2_size(options.model);
  wanted.layers = static_cast<int>(language.layers.value_or(wanted.layers));
  wanted.heads = static_cast<int>(language.heads.value_or(wanted.heads));
  wanted.width = options.width.value_or(wanted.width);

  if (saved.is_null()) {
    model.context = wanted.context = language.context.value_or(wanted.context);
    model.network = wanted;
  } else {
    const auto sizes = [](const Gpt2Options& of) {
      return fmt::format("{} layers, {} heads and a width of {}", of.layers, of.heads, of.width);
    };
    if (sizes(wanted) != sizes(model.network)) {
      throw InputError(fmt::format(
          "the saved model has {}, not {}; leave out --model, --layers, --heads and --width",
          sizes(model.network), sizes(wanted)));
    }
    model.set_context(language.context.value_or(model.context));
  }
  model.network.dropout = static_cast<float>(options.dropout);
  model.network.check();
  model.held_out = options.val_split;
  model.encoding = language.text.encoding;
  return model;
}

SavedModel load_gpt2(const std::string& from) {
  return load_saved_model(from, App{.name = "gpt2", .weights = gpt2_weights()});
}

}  // namespace millrace::detail
