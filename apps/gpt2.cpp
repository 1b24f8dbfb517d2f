// The `gpt2` app: a language model on a text, or on conversations.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/utf8.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/text/tokenizer_clues.hpp>
#include <millrace/training/detail/saved_model.hpp>
#include <millrace/training/text/gpt2_description.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

namespace millrace::detail {
namespace {

std::string tiny_shakespeare() {
  const RemoteFile text{"input.txt",
                        "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
                        1'115'394};
  const char* server =
      "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare";
  try {
    return (fetch({"tinyshakespeare", {server}, {text}}) / text.name).string();
  } catch (const DownloadError& error) {
    throw InputError(fmt::format(
        "name a text file, or a folder of them, with --data; Tiny Shakespeare is not at hand: {}",
        error.what()));
  }
}

double rate_for_width(std::int64_t width) {
  constexpr std::array<std::pair<int, double>, 5> rates{
      {{128, 2e-3}, {384, 1e-3}, {768, 6e-4}, {1024, 3e-4}, {1280, 2.5e-4}}};
  for (const auto& [widest, rate] : rates) {
    if (width <= widest) return rate;
  }
  return 2e-4;
}

TextData open_parts(const TextSource& source, const Tokenizer& tokenizer,
                    const Gpt2Description& model) {
  TextOptions options{.context = static_cast<int>(model.context)};
  if (model.held_out < 1) {
    options.held_out_fraction = model.held_out;
  } else if (model.held_out == std::floor(model.held_out) && model.held_out < 0x1p62) {
    options.held_out_tokens = static_cast<std::int64_t>(model.held_out);
  } else {
    throw InputError(fmt::format(
        "--val-split {} is neither a fraction nor a whole number of tokens", model.held_out));
  }
  return open_text(source, tokenizer, options);
}

/// Of every window, or in a long text of two million tokens in evenly spaced ones.
std::string fingerprint_of_windows(const TextData& text, std::int64_t context) {
  const std::int64_t stride = 1 + ((text.train->size() * context) >> 21);
  std::string bytes = std::to_string(text.train_tokens);
  for (std::int64_t i = 0; i < text.train->size(); i += stride) {
    const Record window = text.train->get(i);
    bytes.append(reinterpret_cast<const char*>(window.bytes.data()), window.bytes.size());
  }
  return short_digest(bytes);
}

TextSource text_source(const std::string& path, const TextSourceOptions& text, ReadingRules rules) {
  return {path, text.encoding, text.dialogues, text.text_field, rules};
}

/// Whether the data is token files with no tokenizer, which are taken for those of OpenAI's.
/// `option` is --tokenizer.
bool has_bare_gpt2_ids(const TextSource& source, const std::string& option) {
  if (!option.empty() && option != "bpe") return false;
  if (!holds_tokens(source.path, source.rules) || tokenizer_of(source)) return false;
  const auto folder = is_directory(source.path) ? source.path : source.path.parent_path();
  return !option.empty() || !clue_against(openai_gpt2, folder);
}

bool assumes_openai_tokenizer(const Gpt2Description& model) {
  return model.tokenizer.empty() && model.tokenizer_doubt.empty() &&
         openai_gpt2.fits(model.network.vocabulary);
}

bool openai_tokenizer_is_offline() {
  try {
    Tokenizer::load("hf:openai-community/gpt2");
  } catch (const NoNetworkError&) {
    return true;
  } catch (const DownloadError&) {
    return false;  // `tokenizer_for_data` reports it
  }
  return false;
}

/// To read bare ids takes only the size of their vocabulary, and so no download. This has that size
/// and no other meaning, and is never stored.
Tokenizer tokenizer_of_openai_size() {
  std::string characters;
  for (auto id = Tokenizer::of_characters("").size(); id < openai_gpt2.size; ++id) {
    characters += utf8_of(0xf0000 + id);
  }
  return Tokenizer::of_characters(characters);
}

Data data_of_text(const TextSource& source, const TextData& text) {
  return {.source = source.path.string(),
          .train = text.train,
          .val = text.held_out,
          .left_out = text.left_out,
          .train_tokens = text.train_tokens,
          .val_tokens = text.held_out_tokens};
}

class Gpt2App final : public App {
 public:
  TrainOptions recipe(const std::string& name) const override {
    if (!name.empty() && name != "adam") {
      throw InputError("gpt2 has no recipe '" + name + "'; its one recipe is adam");
    }
    return {.app = "gpt2",
            .recipe = "adam",
            .val_split = 0.1,
            .dropout = 0.1,
            .epochs = 4,
            .lr_batch_size = 8,
            .optimizer = "adam",
            .lr = std::nullopt,
            .beta2 = 0.98,
            .epsilon = 1e-9,
            .schedule = "cosine",
            .schedule_unit = "step",
            .warmup = std::nullopt,
            .monitor = "val_loss"};
  }

  std::string gpu_precision(const std::string& /*recipe*/) const override { return "bf16"; }
  bool has_classes() const override { return false; }
  bool is_for_text() const override { return true; }

  void choose_model(TrainOptions& options, const Json& saved, DeviceKind kind) const override {
    if (options.model.empty() && saved.is_null()) {
      options.model = kind == DeviceKind::cpu ? "nano" : "small";
    }
    const double rate = rate_for_width(describe_gpt2(options, saved).network.width);
    if (options.lr) return;
    options.lr = options.schedule == "noam" ? 1 : options.init.empty() ? rate : rate / 10;
  }

  void complete(TrainOptions& options) const override {
    if (options.batch_size && !options.eval_batch_size) {
      options.eval_batch_size = ((*options.batch_size - 1) / options.accumulate) + 1;
    }
  }

  // One sample's logits take 200 MB in OpenAI's sizes.
  std::int64_t inference_batch_size(const Devices& devices) const override {
    return (devices[0]->kind() == DeviceKind::cpu ? 4 : 8) * count_in_all(devices);
  }

  Data load(const TrainOptions& options, const Json& saved) const override {
    const LanguageOptions& language = options.language;
    Gpt2Description model = describe_gpt2(options, saved);
    const TextSource source = text_source(options.data.empty() ? tiny_shakespeare() : options.data,
                                          language.text, options.reading);
    if (options.val_data.empty()) check_text_field_is_used(source);
    const bool needs_only_ids =
        has_bare_gpt2_ids(source, language.tokenizer) &&
        (saved.is_null() ? openai_tokenizer_is_offline() : assumes_openai_tokenizer(model));
    const Tokenizer tokenizer = needs_only_ids ? tokenizer_of_openai_size()
                                : saved.is_null()
                                    ? tokenizer_for_data(language.tokenizer, source)
                                    : tokenizer_for_tuning(model, language.tokenizer, source);
    if (saved.is_null()) model.network.vocabulary = tokenizer.size();
    if (needs_only_ids) {
      notice("The ids are taken for GPT-2's; generate and export will fetch its tokenizer.");
    } else if (model.tokenizer.empty()) {
      model.tokenizer = tokenizer.to_text();
    }
    const TextData text = open_parts(source, tokenizer, model);
    if (!saved.is_null() && Gpt2Description::from_json(saved).dialogues && !text.dialogues) {
      notice(
          "The saved model is of dialogues; without --dialogues it goes on as one of plain text.");
    }
    model.dialogues = text.dialogues;
    Data data = data_of_text(source, text);
    data.fingerprint = fingerprint_of_windows(text, model.context);
    data.model = model.to_json();
    return data;
  }

  Data placeholder(const TrainOptions& options) const override {
    return {.model = describe_gpt2(options, {}).to_json()};
  }

  Data load_part(const UseOptions& options, const Json& saved, const std::string& stored,
                 Part part) const override {
    const auto model = Gpt2Description::from_json(saved);
    const bool is_own = options.data.empty();
    const std::string trained_on =
        is_own && stored == downloaded_data ? tiny_shakespeare() : stored;
    if (is_own && trained_on.empty()) throw InputError("name the text to score with --data");
    TextSource source =
        text_source(is_own ? trained_on : options.data, options.text, options.reading);
    std::error_code missing;
    if (source.encoding.empty() && std::filesystem::equivalent(source.path, trained_on, missing)) {
      source.encoding = model.encoding;
    }
    if (model.dialogues && !holds_tokens(source.path, source.rules)) source.dialogues = true;
    const bool needs_only_ids =
        assumes_openai_tokenizer(model) && has_bare_gpt2_ids(source, is_own ? "bpe" : "");
    const Tokenizer tokenizer =
        needs_only_ids ? tokenizer_of_openai_size() : tokenizer_of_model(model);
    if (!is_own && !needs_only_ids)
      check_tokens_fit_model(tokenizer, source, "score the text itself");

    if (part == Part::all) {
      return data_of_text(source,
                          open_undivided_text(source, tokenizer, static_cast<int>(model.context)));
    }
    const TextData text = open_parts(source, tokenizer, model);
    Data data = data_of_text(source, text);
    data.fingerprint = fingerprint_of_windows(text, model.context);
    return data;
  }

  DatasetPtr load_inputs(const UseOptions& /*options*/, const Json& /*model*/,
                         const std::filesystem::path& /*file*/) const override {
    throw InputError("predict does not apply to the gpt2 app; use generate, or eval with --data");
  }

  Json describe_weights(const Weights& /*weights*/) const override {
    throw InputError("weights alone do not describe a GPT-2; name a folder with its config.json");
  }

  void amend(SavedModel& saved, const UseOptions& options) const override {
    App::amend(saved, options);
    refuse_option(options.decimal != "auto", "--decimal", {.app = options.app});
    auto model = Gpt2Description::from_json(saved.about.model);
    model.set_context(options.context.value_or(model.context));
    saved.about.model = model.to_json();
  }

  Flow<Step> wire(Graph& graph, Job job) const override { return wire_gpt2(graph, std::move(job)); }
};

}  // namespace

const App& gpt2_app() {
  static const Gpt2App app;
  return app;
}

}  // namespace millrace::detail
