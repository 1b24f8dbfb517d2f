// The members of a tokenizer.json that say how text is cut into words, both ways.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/text/vocabulary_file.hpp>

namespace millrace::detail {
namespace {
using Json = nlohmann::json;

/// By `SpacePrefix`.
constexpr std::array prepend_schemes{"never", "first", "always"};

std::string step_type(const Json& step) {
  return json_text(json_member(step, "type"));
}

/// The members of a `Sequence`, or the one step that it is instead.
std::vector<Json> steps_of(const Json& json, const char* list) {
  if (json.is_null()) return {};
  if (step_type(json) != "Sequence") return {json};
  const Json& steps = json_member(json, list);
  return {steps.begin(), steps.end()};
}

bool is_byte_level(const Json& step, bool with_pattern) {
  return step_type(step) == "ByteLevel" &&
         json_flag(json_member(step, "use_regex"), true) == with_pattern;
}

bool marks_spaces(const Json& step) {
  return step_type(step) == "Replace" &&
         json_text(json_member(json_member(step, "pattern"), "String")) == " " &&
         json_text(json_member(step, "content")) == space_mark;
}

WordRules rules_of_normalizer(const std::vector<Json>& steps, bool is_alone,
                              const VocabularyFile& file) {
  file.allow(is_alone && steps.size() == 2 && step_type(steps[0]) == "Prepend" &&
                 json_text(json_member(steps[0], "prepend")) == space_mark &&
                 marks_spaces(steps[1]),
             "a normalizer (" + some_of(steps, step_type) + ")");
  return {WordSplit::sentencepiece, SpacePrefix::regardless};
}

WordRules rules_of_metaspace(const Json& step, const VocabularyFile& file) {
  file.allow(json_text(json_member(step, "replacement")) == space_mark &&
                 !json_flag(json_member(step, "split"), true),
             "another way to split words (Metaspace with split, or another replacement)");
  const std::string scheme = json_text(json_member(step, "prepend_scheme"));
  const auto* found = std::ranges::find(prepend_schemes, scheme);
  file.allow(found != prepend_schemes.end(), "the prepend_scheme " + excerpt(scheme));
  return {WordSplit::sentencepiece, static_cast<SpacePrefix>(found - prepend_schemes.begin())};
}

WordSplit split_of_bytes(const std::vector<Json>& steps, const VocabularyFile& file) {
  for (const Json& step : steps) file.forbid_flags(step, {"add_prefix_space", "invert"});
  if (steps.size() == 1 && is_byte_level(steps[0], true)) return WordSplit::gpt2;
  if (steps.size() == 2 && step_type(steps[0]) == "Digits" && is_byte_level(steps[1], true)) {
    file.allow(json_flag(json_member(steps[0], "individual_digits")), "no individual_digits");
    return WordSplit::digits;
  }
  file.allow(steps.size() == 2 && step_type(steps[0]) == "Split" && is_byte_level(steps[1], false),
             "another way to split words (the pre_tokenizer " + some_of(steps, step_type) + ")");
  file.allow(json_text(json_member(json_member(steps[0], "pattern"), "Regex")) == llama3_pattern &&
                 json_text(json_member(steps[0], "behavior")) == "Isolated",
             "another way to split words (a Split whose pattern is not Llama 3's)");
  return WordSplit::llama3;
}

std::string byte_level_json(bool with_pattern) {
  return fmt::format(
      R"({{"type":"ByteLevel","add_prefix_space":false,"trim_offsets":true,"use_regex":{}}})",
      with_pattern);
}

std::string sequence_json(const char* list, const std::string& steps) {
  return fmt::format(R"({{"type":"Sequence","{}":[{}]}})", list, steps);
}

WordSteps steps_of_sentencepiece(SpacePrefix prefix) {
  std::string decoders = R"({"type":"Replace","pattern":{"String":"\u2581"},"content":" "},)"
                         R"({"type":"ByteFallback"},{"type":"Fuse"})";
  if (prefix != SpacePrefix::never)
    decoders += R"(,{"type":"Strip","content":" ","start":1,"stop":0})";
  WordSteps steps{.decoder = sequence_json("decoders", decoders)};
  if (prefix == SpacePrefix::regardless) {
    steps.normalizer = sequence_json(
        "normalizers", R"({"type":"Prepend","prepend":"\u2581"},)"
                       R"({"type":"Replace","pattern":{"String":" "},"content":"\u2581"})");
  } else {
    steps.pre_tokenizer = fmt::format(
        R"({{"type":"Metaspace","replacement":"\u2581","prepend_scheme":"{}","split":false}})",
        prepend_schemes.at(static_cast<std::size_t>(prefix)));
  }
  return steps;
}

}  // namespace

std::optional<WordRules> read_word_rules(const Json& json, const VocabularyFile& file) {
  const Json& model = json_member(json, "model");
  const std::vector<Json> normalizers = steps_of(json_member(json, "normalizer"), "normalizers");
  const std::vector<Json> steps = steps_of(json_member(json, "pre_tokenizer"), "pretokenizers");
  if (normalizers.empty() && steps.empty()) {
    file.forbid_flags(model, {"byte_fallback", "ignore_merges", "fuse_unk"});
    file.allow(json_member(model, "merges").empty(), "another way to split words (none at all)");
    return std::nullopt;
  }
  if (!normalizers.empty() || (steps.size() == 1 && step_type(steps[0]) == "Metaspace")) {
    const WordRules rules = normalizers.empty()
                                ? rules_of_metaspace(steps[0], file)
                                : rules_of_normalizer(normalizers, steps.empty(), file);
    file.forbid_flags(model, {"ignore_merges"});
    file.allow(json_flag(json_member(model, "byte_fallback")),
               "SentencePiece but no byte_fallback");
    return rules;
  }
  file.forbid_flags(model, {"byte_fallback", "fuse_unk"});
  const WordSplit split = split_of_bytes(steps, file);
  return WordRules{
      .split = split,
      .ignores_merges = json_flag(json_member(model, "ignore_merges")),
      .drops_controls = split != WordSplit::gpt2 && json_member(model, "unk_token").is_null()};
}

void check_sentencepiece(const Vocabulary& vocabulary, const VocabularyFile& file) {
  const std::vector<std::string>& names = vocabulary.names;
  const auto is_byte = [](const std::string& name) { return byte_of_token(name) >= 0; };
  file.allow(
      std::ranges::count_if(names, is_byte) == 256 && std::ranges::count(names, space_mark) > 0,
      "byte_fallback but no token for some byte, or for a space");
  for (const TokenMerge& merge : vocabulary.merges) {
    file.allow(!is_byte(names[merge.left]) && !is_byte(names[merge.right]),
               "merges of byte tokens");
  }
  for (const AddedToken& token : vocabulary.added) {
    file.allow(!token.normalized || vocabulary.words.prefix != SpacePrefix::regardless,
               "a normalizer that applies to the added token " + excerpt(names[token.id]));
  }
}

WordSteps word_steps(const WordRules& rules) {
  if (rules.split == WordSplit::sentencepiece) return steps_of_sentencepiece(rules.prefix);
  WordSteps steps{.pre_tokenizer = byte_level_json(rules.split != WordSplit::llama3),
                  .decoder = byte_level_json(true)};
  if (rules.split == WordSplit::gpt2) return steps;
  const std::string first =
      rules.split == WordSplit::digits
          ? R"({"type":"Digits","individual_digits":true})"
          : fmt::format(
                R"({{"type":"Split","pattern":{{"Regex":{}}},"behavior":"Isolated","invert":false}})",
                Json(llama3_pattern).dump());
  steps.pre_tokenizer = sequence_json("pretokenizers", first + ',' + steps.pre_tokenizer);
  return steps;
}

}  // namespace millrace::detail
