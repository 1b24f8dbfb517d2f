#include <algorithm>
#include <array>
#include <format>
#include <fstream>
#include <utility>

#include <millrace/apps/detail/gpt2_description.hpp>
#include <millrace/apps/detail/gpt2_exchange.hpp>
#include <millrace/apps/detail/tokenizer_choice.hpp>
#include <millrace/datasets/hub.hpp>
#include <millrace/datasets/net/transfer.hpp>
#include <millrace/datasets/text/tokenizer_clues.hpp>
#include <millrace/models/gpt2_folder.hpp>
#include <millrace/stages/run_folder.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

namespace {

/// Marks a folder as an export, and holds what Hugging Face has no place for.
constexpr const char* export_note = "millrace.json";
constexpr std::array tokenizer_files{"tokenizer.json", "vocab.json", "merges.txt",
                                     "tokenizer_config.json", "special_tokens_map.json"};

/// Empty unless the file holds an object.
Json json_object_in(const fs::path& file) {
  if (!fs::is_regular_file(file)) return Json::object();
  const Json json = Json::parse(std::ifstream(file), nullptr, false);
  return json.is_object() ? json : Json::object();
}

bool describes_gpt2(const fs::path& config) {
  return json_object_in(config)["model_type"] == "gpt2";
}

/// Without a network, a model whose config.json is not cached cannot load as a GPT-2 anyway.
bool hub_has_gpt2(const std::string& model) {
  try {
    const std::optional<fs::path> config = fetch_hub_file_if_there(model, "config.json");
    return config && describes_gpt2(*config);
  } catch (const NoNetworkError&) {
    return false;
  }
}

/// One of the two caches may have the config, and the other the weights.
Gpt2Config gpt2_config_on_hub(const std::string& model) {
  return read_gpt2_config(fetch_hub_file(model, "config.json").parent_path());
}

std::optional<fs::path> gpt2_on_hub(const std::string& model, bool is_expected) {
  if (!is_expected && !hub_has_gpt2(model)) return std::nullopt;
  gpt2_config_on_hub(model);  // another model is refused before its weights come
  return fetch_hub_weights(model).parent_path();
}

/// For `Gpt2Description::tokenizer_doubt`.
std::string doubt_about_openai_tokenizer(const Gpt2Config& config, const fs::path& folder,
                                         const std::string& from) {
  // Which other files a model on the hub has is not known.
  if (from.starts_with("hf:")) return from + " may have one in another form";
  for (const auto& token : {config.start_token, config.end_token}) {
    if (!token || *token == openai_gpt2.size - 1) continue;
    return std::format("its config.json starts or ends a text with the id {}", *token);
  }
  return clue_against(openai_gpt2, folder).value_or("");
}

void check_nothing_is_replaced(const fs::path& folder) {
  if (json_object_in(folder / export_note)["app"] == "gpt2") return;
  std::vector<const char*> names{"config.json", "model.safetensors", export_note};
  names.insert(names.end(), tokenizer_files.begin(), tokenizer_files.end());
  for (const char* name : names) {
    if (!fs::exists(folder / name)) continue;
    throw InputError((folder / name).string() +
                     " is not from an export, which would write over it; name another folder with "
                     "--to");
  }
}

}  // namespace

std::optional<fs::path> find_gpt2_folder(const std::string& from, const std::string& app) {
  if (!app.empty() && app != "gpt2") return std::nullopt;
  if (from.starts_with("hf:")) return gpt2_on_hub(from.substr(3), !app.empty());
  const fs::path path = fs::absolute(from);
  const bool is_weights =
      path.filename() == "model.safetensors" || path.filename() == "model.safetensors.index.json";
  fs::path folder = is_weights ? path.parent_path() : path;
  const fs::path config = folder / "config.json";
  const bool is_run = folder == path && fs::exists(RunFolder(folder).config());
  if (is_run || !(app.empty() ? describes_gpt2(config) : fs::exists(config))) return std::nullopt;
  return folder;
}

SavedModel import_gpt2_folder(const fs::path& folder, const std::string& from) {
  const bool is_on_hub = from.starts_with("hf:");
  const Gpt2Config config =
      is_on_hub ? gpt2_config_on_hub(from.substr(3)) : read_gpt2_config(folder);
  Weights weights = read_gpt2_weights(folder, config.options);
  Gpt2Description model{config.options, config.options.context};
  if (const auto tokenizer = Tokenizer::load_if_there(is_on_hub ? fs::path(from) : folder)) {
    model.tokenizer = tokenizer->to_text();
  } else {
    model.tokenizer_doubt = doubt_about_openai_tokenizer(config, folder, from);
  }
  Json note = json_object_in(folder / export_note);
  model.dialogues = note["dialogues"] == true;
  if (const Json context = note["context"]; context.is_number_unsigned()) {
    model.context = std::clamp<std::int64_t>(context.get<std::int64_t>(), 1, model.context);
  }
  return {folder, {std::move(weights)}, {.app = "gpt2", .model = model.to_json()}};
}

void export_gpt2_folder(const SavedModel& saved, const fs::path& folder) {
  if (folder.empty()) throw InputError("--to must name the folder to write");
  if (std::error_code missing; fs::equivalent(saved.file, folder, missing)) {
    throw InputError("--from and --to are the same folder; choose another for --to");
  }
  check_nothing_is_replaced(folder);
  const auto model = Gpt2Description::from_json(saved.about.model);
  const Tokenizer tokenizer = tokenizer_of_model(model);
  const SpecialTokens special = tokenizer.special();

  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder " + folder.string() + ": " + error.message());
  // The note comes first, so that an export that was cut short can be made again.
  const Json note{{"app", "gpt2"}, {"context", model.context}, {"dialogues", model.dialogues}};
  write_text_file(folder / export_note, note.dump(2) + "\n");
  write_gpt2_folder(folder, {{model.network, special.start, special.separator, special.padding},
                             saved.state.weights});
  tokenizer.save(folder);
  notice(std::format("Wrote {} and its tokenizer to {}.", saved.file.string(), folder.string()));
}

}  // namespace millrace::detail
