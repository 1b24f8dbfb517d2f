#include <algorithm>
#include <fstream>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/hub.hpp>
#include <millrace/datasets/text/tokenizer_clues.hpp>
#include <millrace/models/detail/model_config.hpp>
#include <millrace/models/gpt2_folder.hpp>
#include <millrace/models/llama_folder.hpp>
#include <millrace/training/text/folder_forms.hpp>
#include <millrace/training/text/prompt.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

namespace {

constexpr const char* generation_file = "generation_config.json";
/// A Llama's own context, of up to millions, would not fit in training.
constexpr std::int64_t usual_tuning_context = 512;

/// For `LanguageDescription::tokenizer_doubt`.
std::string doubt_about_openai_tokenizer(const Gpt2Config& config, const ModelSource& source) {
  // Which other files a model on the hub has is not known.
  if (source.is_on_hub()) return source.from + " may have one in another form";
  for (const auto& token : {config.start_token, config.end_token}) {
    if (!token || *token == openai_gpt2.size - 1) continue;
    return fmt::format("its config.json starts or ends a text with the id {}", *token);
  }
  return clue_against(openai_gpt2, source.folder).value_or("");
}

LanguageDescription describe_gpt2_folder(const ModelSource& source, bool has_tokenizer) {
  const Gpt2Config config = read_gpt2_config(source.config_folder());
  return {.network = config.options,
          .context = config.options.context,
          .tokenizer_doubt = has_tokenizer ? "" : doubt_about_openai_tokenizer(config, source)};
}

void write_gpt2_export(const fs::path& folder, const LanguageDescription& model,
                       const SpecialTokens& special, const Weights& weights) {
  write_gpt2_folder(folder, {{std::get<Gpt2Options>(model.network), special.start,
                              special.separator, special.padding},
                             weights});
}

/// Null if there is none.
Json generation_config_of(const ModelSource& source) try {
  const fs::path file = source.file(generation_file);
  if (file.empty()) return {};
  Json json = json_or_null<Json>(std::ifstream(file));
  if (!json.is_object()) refuse(file, "is not a JSON object; fix it or download it again");
  return json;
} catch (const NoNetworkError&) {
  notice(
      fmt::format("Any {} of {} is not cached, so its end tokens and its sampling may be missing.",
                  generation_file, source.from));
  return {};
}

std::vector<std::int32_t> end_tokens_in(const Json& generation, std::int64_t vocabulary) {
  return ModelSettings("Llama", generation).tokens("eos_token_id", vocabulary, nullptr);
}

LanguageDescription describe_llama_folder(const ModelSource& source, bool has_tokenizer) {
  const LlamaConfig config = read_llama_config(source.config_folder());
  LanguageDescription model{.network = config.options,
                            .context = std::min(config.options.context, usual_tuning_context),
                            .tokenizer_doubt = has_tokenizer ? "" : "it is a Llama",
                            .generation = generation_config_of(source),
                            .padding_token = config.padding_token};
  if (model.generation.is_null()) {  // then Transformers looks in config.json
    model.generation = generation_settings_in(
        json_or_null<Json>(std::ifstream(source.config_folder() / "config.json")));
  }
  if (end_tokens_in(model.generation, model.vocabulary()).empty()) {
    model.generation["eos_token_id"] = config.end_tokens;
  }
  return model;
}

void write_llama_export(const fs::path& folder, const LanguageDescription& model,
                        const SpecialTokens& special, const Weights& weights) {
  // Its first member tells it from another writer's.
  Json generation{{"_exported_by", "millrace"},
                  {"bos_token_id", special.start},
                  {"pad_token_id", special.padding}};
  generation.update(model.generation.is_object() ? model.generation
                                                 : Json{{"do_sample", true}, {"top_k", 0}});
  std::vector<std::int32_t> ends = end_tokens_in(generation, model.vocabulary());
  if (std::ranges::count(ends, special.separator) == 0) ends.push_back(special.separator);
  generation["eos_token_id"] = ends;
  // Transformers never trains the row of a "pad_token_id", so the tokenizer's does not stand in.
  write_llama_folder(
      folder,
      {{std::get<LlamaOptions>(model.network), special.start, ends, model.padding_token}, weights});
  write_text_file(folder / generation_file, generation.dump(2) + '\n');
}

}  // namespace

fs::path ModelSource::config_folder() const {
  return is_on_hub() ? fetch_hub_file(from.substr(3), "config.json").parent_path() : folder;
}

fs::path ModelSource::file(const std::string& name) const {
  if (is_on_hub()) return fetch_hub_file_if_there(from.substr(3), name).value_or("");
  return fs::exists(fs::symlink_status(folder / name)) ? folder / name : "";
}

const FolderForm& folder_form(Architecture architecture) {
  static const FolderForm of_gpt2{
      .app = "gpt2",
      .title = "GPT-2",
      .config_start =
          "{\n  \"architectures\": [\"GPT2LMHeadModel\"],\n  \"model_type\": \"gpt2\",\n  "
          "\"n_layer\": ",
      .check_config = [](const fs::path& folder) { read_gpt2_config(folder); },
      .describe = describe_gpt2_folder,
      .read_weights =
          [](const fs::path& folder, const LanguageDescription& model) {
            return read_gpt2_weights(folder, std::get<Gpt2Options>(model.network));
          },
      .write = write_gpt2_export};
  static const FolderForm of_llama{
      .app = "llama",
      .title = "Llama",
      .config_start =
          "{\n  \"architectures\": [\n    \"LlamaForCausalLM\"\n  ],\n  \"model_type\": "
          "\"llama\",\n",
      .own_files = {{generation_file, starting_with("{\n  \"_exported_by\": \"millrace\"")},
                    {"chat_template.jinja", [](std::string_view /*start*/) { return false; }}},
      .check_config = [](const fs::path& folder) { read_llama_config(folder); },
      .describe = describe_llama_folder,
      .read_weights =
          [](const fs::path& folder, const LanguageDescription& model) {
            return read_llama_weights(folder, std::get<LlamaOptions>(model.network));
          },
      .write = write_llama_export};
  return architecture == Architecture::llama ? of_llama : of_gpt2;
}

}  // namespace millrace::detail
