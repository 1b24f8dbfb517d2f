#include <algorithm>
#include <fstream>
#include <iterator>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/detail/model_folder.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/models/weight_import.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;

constexpr const char* folder_config_file = "config.json";
constexpr const char* folder_weight_file = "model.safetensors";

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

fs::path weights_in_folder(const fs::path& folder, const StoredNames& names) {
  for (const char* name : {folder_weight_file, "model.safetensors.index.json"}) {
    if (is_file(folder / name)) return folder / name;
  }
  throw InputError(fmt::format(
      "{} has no {}; {}", folder.string(), folder_weight_file,
      is_file(folder / "pytorch_model.bin") || is_file(folder / "pytorch_model.bin.index.json")
          ? fmt::format("its pytorch_model.bin is a pickle, which can hold code and is never "
                        "loaded, so convert it in Python with "
                        "{}.from_pretrained(FOLDER).save_pretrained(FOLDER)",
                        names.python_class)
          : "download it, or save the model there with save_pretrained"));
}

bool is_stored_buffer(const std::string& name, const StoredNames& names) {
  return std::ranges::any_of(names.buffers, [&](auto& end) { return name.ends_with(end); });
}

/// These never reach `import_weights`, which refuses the other unknown tensors.
void refuse_integer_tensors(const WeightFile& file, const StoredNames& names) {
  std::vector<std::string> integers = file.skipped;
  for (const auto& [name, value] : file.counters) integers.push_back(name);
  for (const std::string& name : integers) {
    if (is_stored_buffer(name, names)) continue;
    throw InputError(
        fmt::format("'{0}' holds integers, which no tensor of {1} does; choose a plain {1} that is "
                    "not quantized",
                    name, names.model));
  }
}

Weights with_full_names(Weights stored, const StoredNames& names) {
  Weights weights;
  for (auto& [name, tensor] : stored) {
    if (is_stored_buffer(name, names)) continue;
    const bool is_bare =
        std::ranges::any_of(names.bare, [&](auto& start) { return name.starts_with(start); });
    if (!weights.emplace(is_bare ? names.prefix + name : name, std::move(tensor)).second) {
      throw InputError("the weights have '" + name + "' twice; save one copy of the model");
    }
  }
  return weights;
}

// Of two tied tensors, a file may hold either or both.
void tie_classifier(Weights& weights, const StoredNames& names) {
  const auto ending_in = [&](const std::string& end) {
    return std::ranges::find_if(weights, [&](const auto& w) { return w.first.ends_with(end); });
  };
  const auto head = ending_in("lm_head.weight");
  if (head == weights.end()) return;
  if (const auto table = ending_in(names.tied_table); table == weights.end()) {
    weights[names.tied_table] = head->second;
  } else if (!std::ranges::equal(table->second.span<float>(), head->second.span<float>())) {
    throw InputError(
        fmt::format("'lm_head.weight' differs from the token embedding, but this {} ties the two "
                    "(\"tie_word_embeddings\"); choose a model that was trained with them tied",
                    names.model));
  }
  weights.erase(head);
}

}  // namespace

void parse_folder_config(const fs::path& folder,
                         const std::function<void(std::string_view)>& parse) {
  const fs::path file = folder / folder_config_file;
  if (std::error_code ignored; !is_file(file)) {
    throw InputError(fmt::format(
        "{} {}; name a folder with {} and {}, as save_pretrained writes it", folder.string(),
        fs::is_directory(folder, ignored) ? "has no config.json" : "is not a folder",
        folder_config_file, folder_weight_file));
  }
  try {
    std::ifstream in(file, std::ios::binary);
    if (!in) throw InputError("cannot read it: " + std::generic_category().message(errno));
    if (fs::file_size(file) > 16U << 20U) throw InputError("it is too large: the most is 16 MiB");
    parse(std::string(std::istreambuf_iterator<char>(in), {}));
  } catch (const InputError& error) {
    refuse(file, error.what());
  }
}

Weights read_folder_weights(const fs::path& folder, const StoredNames& names,
                            const Parameters& wanted) {
  WeightFile stored = read_safetensors(weights_in_folder(folder, names));
  try {
    refuse_integer_tensors(stored, names);
    Weights weights = with_full_names(std::move(stored.weights), names);
    if (!names.tied_table.empty()) tie_classifier(weights, names);
    return import_weights(wanted, std::move(weights), 0, {}).weights;
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}, read as its config.json describes it: {}", folder.string(), error.what()));
  }
}

void write_model_folder(const fs::path& folder, const Weights& weights, const std::string& config) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder " + folder.string() + ": " + error.message());
  write_safetensors(folder / folder_weight_file,
                    {.weights = weights, .metadata = {{"format", "pt"}}});
  write_text_file(folder / folder_config_file, config);
}

}  // namespace millrace::detail
