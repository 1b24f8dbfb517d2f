#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/models/llama_folder.hpp>
#include <millrace/training/text/language_description.hpp>

namespace millrace::detail {
namespace {

/// Holds all of a Llama's sizes, as in its config.json.
constexpr const char* llama_key = "config";

Gpt2Options checked_network(const Gpt2Options& network) {
  network.check();
  return network;
}

LlamaOptions checked_network(const LlamaOptions& network) {
  return network.completed();
}

/// `named` with the sizes that the options replace.
template <class Network>
Network resized_network(Network named, const TrainOptions& options) {
  const LanguageOptions& language = options.language;
  named.layers = static_cast<int>(language.layers.value_or(named.layers));
  named.heads = static_cast<int>(language.heads.value_or(named.heads));
  named.width = options.width.value_or(named.width);
  if constexpr (std::is_same_v<Network, LlamaOptions>) {
    named.key_heads = static_cast<int>(language.key_heads.value_or(named.key_heads));
    named.mlp_width = language.mlp_width.value_or(named.mlp_width);
    if (language.tie_embeddings) named.tied = language.tie_embeddings == "yes";
  }
  return named;
}

void check_same_sizes(const Gpt2Options& saved, const Gpt2Options& wanted) {
  const auto sizes = [](const Gpt2Options& of) {
    return fmt::format("{} layers, {} heads and a width of {}", of.layers, of.heads, of.width);
  };
  if (sizes(wanted) == sizes(saved)) return;
  throw InputError(fmt::format(
      "the saved model has {}, not {}; leave out --model, --layers, --heads and --width",
      sizes(saved), sizes(wanted)));
}

void check_same_sizes(const LlamaOptions& saved, const LlamaOptions& wanted) {
  const auto sizes = [](const LlamaOptions& of) {
    return fmt::format(
        "{} layers, {} heads on {} key heads, widths of {} and {}, and {} embeddings", of.layers,
        of.heads, of.key_heads, of.width, of.mlp_width, of.tied ? "tied" : "untied");
  };
  if (sizes(wanted.completed()) == sizes(saved)) return;
  throw InputError(fmt::format("the saved model has {}, not {}; leave out --model and the sizes",
                               sizes(saved), sizes(wanted.completed())));
}

template <class Network>
LanguageDescription describe_network(Network (*size_named)(std::string_view),
                                     const TrainOptions& options, const Json& saved) {
  LanguageDescription model =
      saved.is_null() ? LanguageDescription{Network{}} : LanguageDescription::from_json(saved);
  auto& network = std::get<Network>(model.network);
  const Network wanted =
      resized_network(options.model.empty() ? network : size_named(options.model), options);
  if (saved.is_null()) {
    network = wanted;
    model.context = network.context = options.language.context.value_or(wanted.context);
  } else {
    check_same_sizes(network, wanted);
    model.set_context(options.language.context.value_or(model.context));
  }
  network.dropout = static_cast<float>(options.dropout);
  network = checked_network(network);
  model.held_out = options.val_split;
  model.encoding = options.language.text.encoding;
  return model;
}

}  // namespace

std::int64_t LanguageDescription::vocabulary() const {
  return std::visit([](const auto& sizes) { return sizes.vocabulary; }, network);
}

std::int64_t LanguageDescription::positions() const {
  return std::visit([](const auto& sizes) { return sizes.context; }, network);
}

// These names are part of the checkpoint format.
Json LanguageDescription::to_json() const {
  const auto shared_part = [&](const auto& sizes) {
    return Json{{"layers", sizes.layers},
                {"heads", sizes.heads},
                {"width", sizes.width},
                {"positions", sizes.context},
                {"vocabulary", sizes.vocabulary},
                {"context", context},
                {"dialogues", dialogues},
                {"held_out", held_out},
                {changeable_key, {{"dropout", sizes.dropout}, {"encoding", encoding}}},
                {"tokenizer", tokenizer}};
  };
  Json json = std::visit(shared_part, network);
  if (tokenizer.empty() && !tokenizer_doubt.empty()) json["tokenizer_doubt"] = tokenizer_doubt;
  if (chat) json["chat"] = true;
  if (!generation.is_null()) json["generation"] = generation;
  if (is_llama()) {
    json[llama_key] = Json::parse(format_llama_config(
        {.options = std::get<LlamaOptions>(network), .padding_token = padding_token}));
    json[llama_key].erase("attention_dropout");  // which may change
  }
  return json;
}

LanguageDescription LanguageDescription::from_json(const Json& model) {
  try {
    const Json& latest = model.at(changeable_key);
    LanguageDescription description{
        .network = Gpt2Options{model.at("layers"), model.at("heads"), model.at("width"),
                               model.at("positions"), model.at("vocabulary")},
        .tokenizer = model.at("tokenizer"),
        .tokenizer_doubt = model.value("tokenizer_doubt", ""),
        .dialogues = model.at("dialogues"),
        .held_out = model.at("held_out"),
        .encoding = latest.at("encoding"),
        .chat = model.value("chat", false),
        .generation = model.value("generation", Json())};
    if (model.contains(llama_key)) {
      const LlamaConfig config = parse_llama_config(model[llama_key].dump());
      description.network = config.options;
      description.padding_token = config.padding_token;
    }
    const auto finish = [&](auto& sizes) {
      sizes.dropout = latest.at("dropout");
      sizes = checked_network(sizes);
    };
    std::visit(finish, description.network);
    description.set_context(model.at("context"));
    return description;
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("the saved model's description is damaged ({})", error.what()));
  }
}

void LanguageDescription::set_context(std::int64_t tokens) {
  if (tokens < 1 || tokens > positions()) {
    throw InputError(fmt::format("the saved model has {} positions, so --context cannot be {}",
                                 positions(), tokens));
  }
  context = tokens;
}

LanguageDescription describe_language_model(Architecture architecture, const TrainOptions& options,
                                            const Json& saved) {
  const bool is_llama = architecture == Architecture::llama;
  if (!saved.is_null() && saved.contains(llama_key) != is_llama) {
    throw InputError("the saved model's description is of another architecture");
  }
  return is_llama ? describe_network(llama_size, options, saved)
                  : describe_network(gpt2_size, options, saved);
}

}  // namespace millrace::detail
