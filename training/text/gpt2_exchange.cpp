// GPT-2 models as Hugging Face folders.

#include <algorithm>
#include <fstream>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/hub.hpp>
#include <millrace/datasets/text/tokenizer_clues.hpp>
#include <millrace/models/gpt2_folder.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/text.hpp>
#include <millrace/training/text/gpt2_description.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>
#include <millrace/training/weights/weight_format.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

namespace {

/// Marks a folder as an export, and holds what Hugging Face has no place for.
constexpr const char* export_note = "millrace.json";
/// How an export's config.json starts.
constexpr std::string_view exported_config =
    "{\n  \"architectures\": [\"GPT2LMHeadModel\"],\n  \"model_type\": \"gpt2\",\n  \"n_layer\": ";

/// Empty unless the file holds an object.
Json json_object_in(const fs::path& file) {
  if (!fs::is_regular_file(file)) return Json::object();
  const Json json = json_or_null<Json>(std::ifstream(file));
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
    return fmt::format("its config.json starts or ends a text with the id {}", *token);
  }
  return clue_against(openai_gpt2, folder).value_or("");
}

/// An export's files, and how each is known. The note alone would not do: `save_pretrained` may
/// have put another model beside it, in files that are laid out differently.
std::vector<std::pair<const char*, IsOurs>> exported_files(const fs::path& folder) {
  // These two look the same from any writer, but ours repeat tokenizer.json.
  const std::string tokenizer = read_start(folder / "tokenizer.json", 64 << 20);
  const IsOurs is_its_vocabulary = [tokenizer](std::string_view start) {
    return tokenizer.find(R"("vocab":)" + std::string(start.substr(0, start.size() - 1))) !=
           std::string::npos;
  };
  const IsOurs are_its_merges = [tokenizer](std::string_view start) {
    const Json json = json_or_null<Json>(tokenizer);
    const Json::json_pointer merges("/model/merges");
    std::string lines = "#version: 0.2\n";
    for (const Json& merge : json.contains(merges) ? json[merges] : Json()) {
      if (merge.is_string()) lines += merge.get<std::string>() + '\n';
    }
    return lines.starts_with(start);
  };
  return {
      {export_note, starting_with("{\n  \"app\": \"gpt2\",\n  \"context\": ")},
      {"config.json", starting_with(exported_config)},
      {"model.safetensors",
       [](std::string_view start) {
         return start.find(
                    R"({"__metadata__":{"format":"pt"},"transformer.h.0.attn.c_attn.bias":{"data_offsets":)") ==
                8;
       }},
      {"tokenizer.json", starting_with(R"({"version":"1.0","truncation":null,"padding":null,)")},
      {"tokenizer_config.json", starting_with(R"({"tokenizer_class":")")},
      {"special_tokens_map.json", starting_with(R"({"pad_token":")")},
      {"vocab.json", is_its_vocabulary},
      {"merges.txt", are_its_merges}};
}

void check_nothing_is_replaced(const fs::path& folder) {
  const bool was_exported_to = !read_start(folder / export_note).empty();
  for (const auto& [name, is_ours] : exported_files(folder)) {
    check_replaceable(
        folder / name, [&](std::string_view start) { return was_exported_to && is_ours(start); },
        "from an export, which would write over it", "name another folder with --to");
  }
}

/// A model on the hub is downloaded.
std::optional<fs::path> find_gpt2_folder(const std::string& from, bool is_expected) {
  if (from.starts_with("hf:")) return gpt2_on_hub(from.substr(3), is_expected);
  const fs::path path = fs::absolute(from);
  const bool is_weights =
      path.filename() == "model.safetensors" || path.filename() == "model.safetensors.index.json";
  fs::path folder = is_weights ? path.parent_path() : path;
  const fs::path config = folder / "config.json";
  const bool is_run = folder == path && fs::exists(RunFolder(folder).config());
  if (is_run || !(is_expected ? fs::exists(config) : describes_gpt2(config))) return std::nullopt;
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
  fs::path note_file = folder / export_note;
  // Only our own exports have one, so no other model waits for the answer.
  if (is_on_hub &&
      read_start(fetch_hub_file(from.substr(3), "config.json")).starts_with(exported_config)) {
    note_file = fetch_hub_file_if_there(from.substr(3), export_note).value_or("");
  }
  Json note = json_object_in(note_file);
  model.dialogues = note["dialogues"] == true;
  if (const Json context = note["context"]; context.is_number_unsigned()) {
    model.context = std::clamp<std::int64_t>(context.get<std::int64_t>(), 1, model.context);
  }
  return {folder, {std::move(weights)}, {.model = model.to_json()}};
}

void export_gpt2_folder(const SavedModel& saved, const fs::path& folder) {
  if (saved.about.needs_plugin) {
    throw InputError(saved.file.string() +
                     " needs its plug-in, so it is no GPT-2 for Hugging Face; name a .safetensors "
                     "file with --to");
  }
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
  // They are an earlier export's, and a tokenizer of characters writes none in their place.
  for (const char* name : {"vocab.json", "merges.txt"}) fs::remove(folder / name);
  tokenizer.save(folder);
  notice(fmt::format("Wrote {} and its tokenizer to {}.", saved.file.string(), folder.string()));
}

class Gpt2Weights final : public WeightFormat {
 public:
  std::optional<SavedModel> import_folder(const std::string& from, bool is_named) const override {
    const std::optional<fs::path> folder = find_gpt2_folder(from, is_named);
    return folder ? std::optional(import_gpt2_folder(*folder, from)) : std::nullopt;
  }

  std::optional<SavedModel> import_file(const fs::path& file, const WeightFile& /*content*/,
                                        const FindFile& /*beside*/, bool is_named) const override {
    if (!is_named) return std::nullopt;
    refuse(file, "weights alone do not describe a GPT-2; name a folder with its config.json");
  }

  void amend(SavedModel& saved, const TrainOptions& options) const override {
    auto model = Gpt2Description::from_json(saved.about.model);
    model.set_context(options.language.context.value_or(model.context));
    saved.about.model = model.to_json();
  }

  void remove_paths(Json& model) const override {
    if (model.contains("tokenizer_doubt"))
      model["tokenizer_doubt"] = "the model that it was exported from may have had another";
  }

  bool export_folder(const SavedModel& saved, const fs::path& folder) const override {
    export_gpt2_folder(saved, folder);
    return true;
  }
};

}  // namespace
}  // namespace millrace::detail

std::shared_ptr<const millrace::detail::WeightFormat> millrace::gpt2_weights() {
  return std::make_shared<detail::Gpt2Weights>();
}
