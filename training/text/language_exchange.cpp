// Language models as Hugging Face folders.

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
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/text.hpp>
#include <millrace/training/text/folder_forms.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>
#include <millrace/training/weights/weight_format.hpp>

namespace millrace::detail {
namespace fs = std::filesystem;

namespace {

/// Marks a folder as an export, and holds what Hugging Face has no place for.
constexpr const char* export_note = "millrace.json";

/// Empty unless the file holds an object.
Json json_object_in(const fs::path& file) {
  if (!fs::is_regular_file(file)) return Json::object();
  const Json json = json_or_null<Json>(std::ifstream(file));
  return json.is_object() ? json : Json::object();
}

/// Without a network, a model whose config.json is not cached cannot load anyway.
Json config_on_hub(const std::string& model) {
  try {
    return json_object_in(fetch_hub_file_if_there(model, "config.json").value_or(""));
  } catch (const NoNetworkError&) {
    return Json::object();
  }
}

/// Our writer sorts a tensor's members, and Hugging Face's starts with "dtype".
bool starts_as_exported_weights(std::string_view start) {
  constexpr std::string_view header = R"({"__metadata__":{"format":"pt"},")";
  return start.find(header) == 8 &&
         start.find(R"(":{"data_offsets":)") == start.find('"', 8 + header.size());
}

/// An export's files, and how each is known. The note alone would not do: `save_pretrained` may
/// have put another model beside it, in files that are laid out differently.
std::vector<std::pair<const char*, IsOurs>> exported_files(const FolderForm& form,
                                                           const fs::path& folder) {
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
  const std::string note = fmt::format("{{\n  \"app\": \"{}\",\n  \"context\": ", form.app);
  std::vector<std::pair<const char*, IsOurs>> files{
      {export_note, [note](std::string_view start) { return start.starts_with(note); }},
      {"config.json", starting_with(form.config_start)},
      {"model.safetensors", starts_as_exported_weights},
      {"tokenizer.json", starting_with(R"({"version":"1.0","truncation":null,"padding":null,)")},
      {"tokenizer_config.json", starting_with(R"({"tokenizer_class":")")},
      {"special_tokens_map.json", starting_with(R"({"pad_token":)")},
      {"vocab.json", is_its_vocabulary},
      {"merges.txt", are_its_merges}};
  files.insert(files.end(), form.own_files.begin(), form.own_files.end());
  return files;
}

void check_nothing_is_replaced(const FolderForm& form, const fs::path& folder) {
  const bool was_exported_to = !read_start(folder / export_note).empty();
  for (const auto& [name, is_ours] : exported_files(form, folder)) {
    check_replaceable(
        folder / name, [&](std::string_view start) { return was_exported_to && is_ours(start); },
        fmt::format("from an export of a {}, and this one would write over it", form.title),
        "name another folder with --to");
  }
}

/// Empty unless `from` is another program's folder, or its weights, with a config.json.
std::optional<fs::path> folder_with_config(const std::string& from) {
  const fs::path path = fs::absolute(from);
  const bool is_weights =
      path.filename() == "model.safetensors" || path.filename() == "model.safetensors.index.json";
  fs::path folder = is_weights ? path.parent_path() : path;
  const bool is_run = folder == path && fs::exists(RunFolder(folder).config());
  if (is_run || !fs::exists(folder / "config.json")) return std::nullopt;
  return folder;
}

SavedModel import_language_folder(const FolderForm& form, ModelSource source) {
  form.check_config(source.config_folder());  // another model is refused before its weights come
  if (source.is_on_hub()) source.folder = fetch_hub_weights(source.from.substr(3)).parent_path();
  const auto tokenizer =
      Tokenizer::load_if_there(source.is_on_hub() ? fs::path(source.from) : source.folder);
  LanguageDescription model = form.describe(source, tokenizer.has_value());
  if (tokenizer) model.tokenizer = tokenizer->to_text();
  // Only our own exports have a note, so no other model waits for the hub's answer.
  const bool may_have_note =
      !source.is_on_hub() ||
      read_start(source.config_folder() / "config.json").starts_with(form.config_start);
  Json note = json_object_in(may_have_note ? source.file(export_note) : "");
  model.dialogues = note["dialogues"] == true;
  model.chat = tokenizer && tokenizer->has_chat_template() &&
               (note.contains("app") ? note["chat"] == true : model.is_llama());
  if (const Json context = note["context"]; context.is_number_unsigned()) {
    model.context = std::clamp<std::int64_t>(context.get<std::int64_t>(), 1, model.positions());
  }
  return {source.folder, {form.read_weights(source.folder, model)}, {.model = model.to_json()}};
}

void export_language_folder(const FolderForm& form, const SavedModel& saved,
                            const fs::path& folder) {
  if (saved.about.needs_plugin) {
    throw InputError(fmt::format(
        "{} needs its plug-in, so it is no {} for Hugging Face; name a .safetensors file with --to",
        saved.file.string(), form.title));
  }
  if (folder.empty()) throw InputError("--to must name the folder to write");
  if (std::error_code missing; fs::equivalent(saved.file, folder, missing)) {
    throw InputError("--from and --to are the same folder; choose another for --to");
  }
  check_nothing_is_replaced(form, folder);
  const auto model = LanguageDescription::from_json(saved.about.model);
  const Tokenizer tokenizer = tokenizer_of_model(model);

  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder " + folder.string() + ": " + error.message());
  // The note comes first, so that an export that was cut short can be made again.
  Json note{{"app", form.app}, {"context", model.context}, {"dialogues", model.dialogues}};
  if (model.chat) note["chat"] = true;
  write_text_file(folder / export_note, note.dump(2) + "\n");
  form.write(folder, model, tokenizer.special(), saved.state.weights);
  // They are an earlier export's, and not every tokenizer writes others in their place.
  for (const char* name : {"vocab.json", "merges.txt"}) fs::remove(folder / name);
  tokenizer.save(folder);
  notice(fmt::format("Wrote {} and its tokenizer to {}.", saved.file.string(), folder.string()));
}

class LanguageWeights final : public WeightFormat {
 public:
  /// With none, it takes the models of either architecture.
  explicit LanguageWeights(std::optional<Architecture> architecture)
      : architecture_(architecture) {}

  bool takes_models_of(const std::string& app) const override {
    return !architecture_ && architecture_named(app);
  }

  std::optional<SavedModel> import_folder(const std::string& from, bool is_named) const override {
    const bool is_on_hub = from.starts_with("hf:");
    const std::optional<fs::path> folder = is_on_hub ? "" : folder_with_config(from);
    if (!folder) return std::nullopt;
    const ModelSource source{from, *folder};
    Json config = is_on_hub && !is_named ? config_on_hub(from.substr(3))
                                         : json_object_in(source.config_folder() / "config.json");
    const Json type = config["model_type"];
    const std::optional<Architecture> found = architecture_named(type);
    const bool is_language = is_named || config["architectures"].dump().ends_with("ForCausalLM\"]");
    const auto refuse_type = [&](const std::string& cure) {
      refuse(source.config_folder() / "config.json", R"("model_type" is {}; {})", type.dump(),
             cure);
    };
    if (!found && type.is_string() && is_language) {
      refuse_type(R"(Millrace computes only the language models "gpt2" and "llama")");
    }
    if (!is_named && found != architecture_) return std::nullopt;
    if (found && architecture_ && found != architecture_) {
      refuse_type(fmt::format("use the {} app for it", folder_form(*found).app));
    }
    return import_language_folder(
        folder_form(architecture_.value_or(found.value_or(Architecture::gpt2))), source);
  }

  std::optional<SavedModel> import_file(const fs::path& file, const WeightFile& /*content*/,
                                        const FindFile& /*beside*/, bool is_named) const override {
    if (!is_named) return std::nullopt;
    refuse(file, "weights alone do not describe a {}; name a folder with its config.json",
           architecture_ ? folder_form(*architecture_).title : "GPT-2 or a Llama");
  }

  void amend(SavedModel& saved, const TrainOptions& options) const override {
    auto model = LanguageDescription::from_json(saved.about.model);
    model.set_context(options.language.context.value_or(model.context));
    saved.about.model = model.to_json();
  }

  void remove_paths(Json& model) const override {
    if (model.contains("tokenizer_doubt"))
      model["tokenizer_doubt"] = "the model that it was exported from may have had another";
  }

  bool export_folder(const SavedModel& saved, const fs::path& folder) const override {
    export_language_folder(folder_form(architecture_.value()), saved, folder);
    return true;
  }

 private:
  static std::optional<Architecture> architecture_named(const Json& name) {
    for (const Architecture one : {Architecture::gpt2, Architecture::llama}) {
      if (name == folder_form(one).app) return one;
    }
    return std::nullopt;
  }

  std::optional<Architecture> architecture_;
};

}  // namespace

SavedModel load_language_model(const std::string& from) {
  return load_saved_model(from, App{.name = "gpt2 or llama",
                                    .weights = std::make_shared<LanguageWeights>(std::nullopt)});
}

}  // namespace millrace::detail

std::shared_ptr<const millrace::detail::WeightFormat> millrace::gpt2_weights() {
  return std::make_shared<detail::LanguageWeights>(detail::Architecture::gpt2);
}

std::shared_ptr<const millrace::detail::WeightFormat> millrace::llama_weights() {
  return std::make_shared<detail::LanguageWeights>(detail::Architecture::llama);
}
