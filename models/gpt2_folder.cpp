#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/gpt2_folder.hpp>
#include <millrace/models/safetensors.hpp>
#include <millrace/models/weight_import.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;

constexpr const char* gpt2_config_file = "config.json";
constexpr const char* gpt2_weight_file = "model.safetensors";
constexpr const char* gpt2_table = "transformer.wte.weight";

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

fs::path gpt2_weights_in(const fs::path& folder) {
  for (const char* name : {gpt2_weight_file, "model.safetensors.index.json"}) {
    if (is_file(folder / name)) return folder / name;
  }
  throw InputError(fmt::format(
      "{} has no {}; {}", folder.string(), gpt2_weight_file,
      is_file(folder / "pytorch_model.bin")
          ? "its pytorch_model.bin is a pickle, which can hold code and is never loaded, so "
            "convert it in Python with "
            "GPT2LMHeadModel.from_pretrained(FOLDER).save_pretrained(FOLDER)"
          : "download it, or save the model there with save_pretrained"));
}

bool is_attention_mask(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
}

/// These never reach `import_weights`, which refuses the other unknown tensors.
void refuse_integer_tensors(const WeightFile& file) {
  std::vector<std::string> names = file.skipped;
  for (const auto& [name, value] : file.counters) names.push_back(name);
  const auto unknown = std::ranges::find_if_not(names, is_attention_mask);
  if (unknown == names.end()) return;
  throw InputError("'" + *unknown +
                   "' holds integers, which no tensor of GPT-2 does; choose a plain GPT-2 that is "
                   "not quantized");
}

Weights with_full_names(Weights stored) {
  constexpr std::array bare{"wte.", "wpe.", "h.", "ln_f."};
  Weights weights;
  for (auto& [name, tensor] : stored) {
    if (is_attention_mask(name)) continue;
    const bool is_bare =
        std::ranges::any_of(bare, [&](auto start) { return name.starts_with(start); });
    if (!weights.emplace(is_bare ? "transformer." + name : name, std::move(tensor)).second) {
      throw InputError("the weights have '" + name + "' twice; save one copy of the model");
    }
  }
  return weights;
}

// Of two tied tensors, a file may hold either or both.
void tie_classifier(Weights& weights) {
  const auto ending_in = [&](const char* end) {
    return std::ranges::find_if(weights, [&](const auto& w) { return w.first.ends_with(end); });
  };
  const auto head = ending_in("lm_head.weight");
  if (head == weights.end()) return;
  if (const auto table = ending_in(gpt2_table); table == weights.end()) {
    weights[gpt2_table] = head->second;
  } else if (!std::ranges::equal(table->second.span<float>(), head->second.span<float>())) {
    throw InputError(
        "'lm_head.weight' differs from the token embedding, but GPT-2 ties the two; "
        "choose a model that was trained with them tied");
  }
  weights.erase(head);
}

}  // namespace

Gpt2Config read_gpt2_config(const fs::path& folder) {
  const fs::path file = folder / gpt2_config_file;
  if (std::error_code ignored; !is_file(file)) {
    throw InputError(fmt::format(
        "{} {}; name a folder with {} and {}, as save_pretrained writes it", folder.string(),
        fs::is_directory(folder, ignored) ? "has no config.json" : "is not a folder",
        gpt2_config_file, gpt2_weight_file));
  }
  try {
    std::ifstream in(file, std::ios::binary);
    if (!in) throw InputError("cannot read it: " + std::generic_category().message(errno));
    if (fs::file_size(file) > 16U << 20U) throw InputError("it is too large: the most is 16 MiB");
    return parse_gpt2_config(std::string(std::istreambuf_iterator<char>(in), {}));
  } catch (const InputError& error) {
    detail::refuse(file, error.what());
  }
}

Weights read_gpt2_weights(const fs::path& folder, const Gpt2Options& options) {
  WeightFile stored = read_safetensors(gpt2_weights_in(folder));
  try {
    refuse_integer_tensors(stored);
    Weights weights = with_full_names(std::move(stored.weights));
    tie_classifier(weights);
    return import_weights(gpt2(options).parameters, std::move(weights), 0, {}).weights;
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}, read as its config.json describes it: {}", folder.string(), error.what()));
  }
}

Gpt2Folder read_gpt2_folder(const fs::path& folder) {
  const Gpt2Config config = read_gpt2_config(folder);
  return {config, read_gpt2_weights(folder, config.options)};
}

void write_gpt2_folder(const fs::path& folder, const Gpt2Folder& content) {
  gpt2(content.config.options).parameters.check_fit(content.weights);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder " + folder.string() + ": " + error.message());
  write_safetensors(folder / gpt2_weight_file,
                    {.weights = content.weights, .metadata = {{"format", "pt"}}});
  write_text_file(folder / gpt2_config_file, format_gpt2_config(content.config));
}

}  // namespace millrace
