#include <algorithm>
#include <chrono>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/models/generator.hpp>
#include <millrace/training/options/checks.hpp>
#include <millrace/training/options/declared.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/text.hpp>
#include <millrace/training/text/gpt2_description.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

namespace millrace {
namespace {

using TokenIds = std::vector<std::int32_t>;

struct GenerateOptions {
  std::string from, prompt, devices = "auto", precision = "fp32";
  std::int64_t max_tokens = 200, top_k = 0, threads = 0;
  double temperature = 1, top_p = 1;
  std::uint64_t seed = 0;
};

// The whole is encoded first, so that an error gives an offset in the prompt.
TokenIds checked_prompt(const std::string& prompt, const Tokenizer& tokenizer) {
  try {
    return tokenizer.encode(prompt);
  } catch (const InputError& error) {
    throw InputError(std::string("--prompt: ") + error.what());
  }
}

TokenIds conversation_ids(const std::string& prompt, const Tokenizer& tokenizer) {
  TokenIds ids{tokenizer.special().start};
  for (std::size_t at = 0, end = 0; at < prompt.size(); at = end + 1) {
    end = std::min(prompt.find('\n', at), prompt.size());
    const TokenIds line = tokenizer.encode(std::string_view(prompt).substr(at, end - at));
    ids.insert(ids.end(), line.begin(), line.end());
    if (end < prompt.size()) ids.push_back(tokenizer.special().separator);
  }
  return ids;
}

/// As Hugging Face's tokenizer gives them. An empty prompt only starts a document.
TokenIds with_document_marks(TokenIds ids, const DocumentMarks& marks) {
  if (!ids.empty() && !marks.end.empty()) {
    notice(
        "The model's tokenizer ends each text with a mark, so the model takes the prompt as "
        "complete.");
    ids.insert(ids.end(), marks.end.begin(), marks.end.end());
  }
  ids.insert(ids.begin(), marks.start.begin(), marks.start.end());
  return ids;
}

TokenIds ids_of_prompt(std::string prompt, const Tokenizer& tokenizer, bool dialogues) {
  TokenIds ids = checked_prompt(prompt, tokenizer);
  const bool has_characters = tokenizer.kind() == TokenizerKind::characters;
  if (dialogues) {
    std::erase(prompt, '\r');
    ids = conversation_ids(prompt, tokenizer);
  } else {
    ids = with_document_marks(std::move(ids), tokenizer.document_marks());
  }
  if (const auto unknown = std::ranges::count(ids, tokenizer.special().unknown);
      has_characters && unknown > 0) {
    notice(fmt::format("The model's vocabulary lacks {} of the prompt's characters.", unknown));
  }
  if (!ids.empty()) return ids;
  // With no prompt, a text begins as it would after another.
  return has_characters ? tokenizer.encode("\n") : TokenIds{tokenizer.special().start};
}

/// Ids that no text has: the roles that were never a target, and rows that only pad the embedding.
TokenIds unwritable_ids(const Tokenizer& tokenizer, std::int64_t vocabulary, bool dialogues) {
  TokenIds ids;
  if (tokenizer.kind() == TokenizerKind::characters) {
    const SpecialTokens special = tokenizer.special();
    ids = {special.padding, special.unknown, special.start};
    if (!dialogues) ids.push_back(special.separator);
  }
  for (std::int32_t id = tokenizer.size(); id < vocabulary; ++id) ids.push_back(id);
  return ids;
}

Options generate_options(GenerateOptions& o) {
  return {detail::from_option(o.from),
          {&o.prompt, "--prompt", "TEXT", "The text to go on from", {.may_be_empty = true}},
          {&o.max_tokens, "--max-tokens", "N", "The most new tokens", {0, detail::most_count}},
          {&o.temperature,
           "--temperature",
           "T",
           "Divides the logits; 0 takes the likeliest token",
           {0}},
          {&o.top_k, "--top-k", "N", "Draw from the N likeliest tokens; 0 for all", {0}},
          {&o.top_p, "--top-p", "P", "Draw from the likeliest tokens that add up to P", {1e-9, 1}},
          {&o.seed, "--seed,-s", "N", "Of the draws"},
          {&o.devices, "--devices", "SPEC", "auto, cuda:N or cpu; only the first is used"},
          detail::threads_option(o.threads),
          detail::precision_option(o.precision)};
}

/// A model that was trained on dialogues finishes the prompt's last line, and stops after one of
/// its own.
int run_generate(const GenerateOptions& options, bool as_json) {
  detail::refuse_simulated(options.devices);
  if (options.from.empty()) throw InputError("--from must name a run folder or a saved GPT-2");
  const Devices devices = detail::open_devices_for(
      {.devices = options.devices, .threads = options.threads, .precision = options.precision});
  detail::SavedModel saved = detail::load_gpt2(options.from);
  if (saved.about.needs_plugin) {
    throw InputError(saved.file.string() +
                     " needs the plug-in that it was trained with, and generate takes none");
  }
  const auto model = detail::Gpt2Description::from_json(saved.about.model);
  const Tokenizer tokenizer = detail::tokenizer_of_model(model);
  const std::int32_t separator = tokenizer.special().separator;

  const TokenIds prompt_ids = ids_of_prompt(options.prompt, tokenizer, model.dialogues);
  if (std::ssize(prompt_ids) > model.network.context) {
    notice(fmt::format("The prompt has {} tokens, and the model sees only the last {}.",
                       prompt_ids.size(), model.network.context));
  }
  Generator generator(devices[0], model.network, std::move(saved.state.weights),
                      detail::real_type(options.precision));

  std::string all;
  const auto write = [&](const std::string& text) {
    all += text;
    if (!as_json && !text.empty()) print_output(text);
  };
  TextDecoder decoder(tokenizer);
  bool is_in_prompts_line =
      model.dialogues && !options.prompt.empty() && !options.prompt.ends_with('\n');
  const auto on_token = [&](std::int32_t token) {
    if (token != separator) {
      write(decoder.next(token));
      return true;
    }
    if (!std::exchange(is_in_prompts_line, false)) return false;
    write(decoder.finish() + "\n");
    return true;
  };

  write(options.prompt);
  const auto began = std::chrono::steady_clock::now();
  const TokenIds ids = generator.generate(
      prompt_ids,
      {.tokens = options.max_tokens,
       .sampling = {options.temperature, options.top_k, options.top_p,
                    unwritable_ids(tokenizer, model.network.vocabulary, model.dialogues)},
       .seed = options.seed,
       .on_token = on_token});
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
  write(decoder.finish());

  const detail::Json json{{"text", all},
                          {"completion", all.substr(options.prompt.size())},
                          {"ids", ids},
                          {"prompt_ids", prompt_ids}};
  print_output((as_json ? detail::dump_json(json) : "") + "\n");
  notice(fmt::format("Generated {} tokens in {:.4f} s.", ids.size(), took.count()));
  return 0;
}

}  // namespace

Command generate_command() {
  const auto options = std::make_shared<GenerateOptions>();
  return {"generate", "Continue a text with a GPT-2", generate_options(*options),
          [options](const Invocation& typed) { return run_generate(*options, typed.json); }};
}

}  // namespace millrace
