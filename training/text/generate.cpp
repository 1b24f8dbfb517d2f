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
#include <millrace/training/text/language_description.hpp>
#include <millrace/training/text/prompt.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

namespace millrace {
namespace {

struct GenerateOptions : detail::PromptOptions {
  std::string from, devices = "auto", precision = "fp32";
  std::int64_t threads = 0;
  std::uint64_t seed = 0;
};

Options generate_options(GenerateOptions& o) {
  return {
      detail::from_option(o.from),
      {&o.prompt,
       "--prompt",
       "TEXT",
       "The text to go on from, or to answer",
       {.may_be_empty = true}},
      {&o.chat, "--chat", "yes|no", "Put the prompt in the chat template; yes for a chat model"},
      {&o.system, "--system", "TEXT", "A chat's system message", {.may_be_empty = true}},
      {&o.max_tokens,
       "--max-tokens",
       "N",
       "The most new tokens. The model's, else 200",
       {0, detail::most_count}},
      {&o.temperature,
       "--temperature",
       "T",
       "Divides the logits; 0 is greedy. The model's, else 1",
       {0}},
      {&o.top_k, "--top-k", "N", "Draw from the N likeliest tokens; 0 for all", {0}},
      {&o.top_p, "--top-p", "P", "Draw from the likeliest tokens that add up to P", {1e-9, 1}},
      {&o.seed, "--seed,-s", "N", "Of the draws"},
      {&o.devices, "--devices", "SPEC", "auto, cuda:N or cpu; only the first is used"},
      detail::threads_option(o.threads),
      detail::precision_option(o.precision)};
}

/// A model that was trained on dialogues finishes the prompt's last line, and stops after one of
/// its own. Of a chat, only the answer is printed.
int run_generate(const GenerateOptions& options, bool as_json) {
  detail::refuse_simulated(options.devices);
  if (options.from.empty())
    throw InputError("--from must name a run folder or a saved language model");
  const Devices devices = detail::open_devices_for(
      {.devices = options.devices, .threads = options.threads, .precision = options.precision});
  detail::SavedModel saved = detail::load_language_model(options.from);
  detail::announce_average(saved);
  if (saved.about.needs_plugin) {
    throw InputError(saved.file.string() +
                     " needs the plug-in that it was trained with, and generate takes none");
  }
  const auto model = detail::LanguageDescription::from_json(saved.about.model);
  const Tokenizer tokenizer = detail::tokenizer_of_model(model);
  const detail::Prompt prompt = detail::make_prompt(options, model, tokenizer);
  if (std::ssize(prompt.ids) > model.positions()) {
    notice(fmt::format("The prompt has {} tokens, and the model sees only the last {}.",
                       prompt.ids.size(), model.positions()));
  }
  const auto generator_of = [&](const auto& network) {
    return Generator(devices[0], network, std::move(saved.state.weights),
                     detail::real_type(options.precision));
  };
  Generator generator = std::visit(generator_of, model.network);

  std::string all;
  const auto write = [&](const std::string& text) {
    all += text;
    if (!as_json && !text.empty()) print_output(text);
  };
  const std::string shown = prompt.form == detail::PromptForm::chat ? "" : options.prompt;
  const bool is_dialogue = prompt.form == detail::PromptForm::dialogue;
  TextDecoder decoder(tokenizer);
  bool is_in_prompts_line = is_dialogue && !shown.empty() && !shown.ends_with('\n');
  bool starts_text = shown.empty() || (is_dialogue && !is_in_prompts_line);
  const auto on_token = [&](std::int32_t token) {
    if (std::ranges::count(prompt.end_tokens, token) == 0) {
      const std::string text = decoder.next(token);
      const bool may_be_prefix = std::exchange(starts_text, false) && tokenizer.adds_prefix_space();
      write(may_be_prefix && text.starts_with(' ') ? text.substr(1) : text);
      return true;
    }
    if (!std::exchange(is_in_prompts_line, false)) return false;
    write(decoder.finish() + "\n");
    starts_text = true;
    return true;
  };

  write(shown);
  const auto began = std::chrono::steady_clock::now();
  const std::vector<std::int32_t> ids = generator.generate(prompt.ids, {.tokens = prompt.max_tokens,
                                                                        .sampling = prompt.sampling,
                                                                        .seed = options.seed,
                                                                        .on_token = on_token});
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
  write(decoder.finish());

  const detail::Json json{{"text", all},
                          {"completion", all.substr(shown.size())},
                          {"ids", ids},
                          {"prompt_ids", prompt.ids}};
  print_output((as_json ? detail::dump_json(json) : "") + "\n");
  notice(fmt::format("Generated {} tokens in {:.4f} s.", ids.size(), took.count()));
  return 0;
}

}  // namespace

Command generate_command() {
  const auto options = std::make_shared<GenerateOptions>();
  return {"generate", "Continue a text, or answer a message, with a language model",
          generate_options(*options),
          [options](const Invocation& typed) { return run_generate(*options, typed.json); }};
}

}  // namespace millrace
