#include <set>

#include <fmt/format.h>

#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/text/vocabulary_file.hpp>

// The JSON is written directly, so that tokens stay in the order of their ids.

namespace millrace::detail {
namespace {

std::string ascii_json_string(std::string_view text) {
  std::string json = "\"";
  const auto escape = [&](unsigned unit) { json += fmt::format("\\u{:04x}", unit); };
  for_each_character(text, [&](char32_t code) {
    if (code >= 0x10000) {
      escape(0xd800 + ((code - 0x10000) >> 10U));
      escape(0xdc00 + (code & 0x3ffU));
    } else if (code < ' ' || code > '~' || code == '"' || code == '\\') {
      escape(code);
    } else {
      json += static_cast<char>(code);
    }
  });
  return json + '"';
}

void add_json_item(std::string& list, const std::string& item) {
  if (!list.empty()) list += ',';
  list += item;
}

std::string vocab_json(const Vocabulary& vocabulary) {
  std::string members;
  for (std::size_t id = 0; id < vocabulary.names.size(); ++id) {
    add_json_item(members, ascii_json_string(vocabulary.names[id]) + ':' + std::to_string(id));
  }
  return '{' + members + '}';
}

std::string merge_line(const Vocabulary& vocabulary, const TokenMerge& merge) {
  return vocabulary.names[merge.left] + ' ' + vocabulary.names[merge.right];
}

std::string added_token_members(const Vocabulary& vocabulary, const AddedToken& token) {
  return fmt::format(R"("content":{},"single_word":false,"lstrip":false,"rstrip":false,)"
                     R"("normalized":{},"special":{})",
                     ascii_json_string(vocabulary.names[token.id]), token.normalized,
                     token.special);
}

std::string role_members(const Vocabulary& vocabulary) {
  std::string members;
  for (const TokenRole& role : token_roles) {
    const std::string& name = vocabulary.names[vocabulary.special.*role.id];
    // A stand-in would show in the text of a template.
    const bool is_null =
        !vocabulary.chat_template.empty() && vocabulary.unset_roles.contains(role.key);
    add_json_item(members,
                  fmt::format(R"("{}":{})", role.key, is_null ? "null" : ascii_json_string(name)));
  }
  for (const auto& [key, id] : vocabulary.other_roles) {
    add_json_item(members, ascii_json_string(key) + ':' + ascii_json_string(vocabulary.names[id]));
  }
  std::string extras;
  for (const std::int32_t id : vocabulary.extra_specials)
    add_json_item(extras, ascii_json_string(vocabulary.names[id]));
  return extras.empty() ? members : members + R"(,"additional_special_tokens":[)" + extras + ']';
}

/// A template that puts the marks around a text, and around each of a pair.
std::string post_processor_json(const Vocabulary& vocabulary) {
  const DocumentMarks& marks = vocabulary.marks;
  if (marks.empty()) return "null";
  const auto around = [&](char text, int type) {
    std::string pieces;
    const auto add = [&](const char* kind, const std::string& name) {
      add_json_item(pieces, fmt::format(R"({{"{}":{{"id":{},"type_id":{}}}}})", kind,
                                        ascii_json_string(name), type));
    };
    for (const std::int32_t id : marks.start) add("SpecialToken", vocabulary.names[id]);
    add("Sequence", {text});
    for (const std::int32_t id : marks.end) add("SpecialToken", vocabulary.names[id]);
    return pieces;
  };
  std::set<std::int32_t> ids(marks.start.begin(), marks.start.end());
  ids.insert(marks.end.begin(), marks.end.end());
  std::string tokens;
  for (const std::int32_t id : ids) {
    add_json_item(tokens, fmt::format(R"({0}:{{"id":{0},"ids":[{1}],"tokens":[{0}]}})",
                                      ascii_json_string(vocabulary.names[id]), id));
  }
  return fmt::format(
      R"({{"type":"TemplateProcessing","single":[{0}],"pair":[{0},{1}],"special_tokens":{{{2}}}}})",
      around('A', 0), around('B', 1), tokens);
}

/// For readers of vocab.json and merges.txt, which have no post_processor.
std::string mark_flags(const Vocabulary& vocabulary) {
  return fmt::format(R"("add_bos_token":{},"add_eos_token":{})",
                     vocabulary.marks.start == std::vector{vocabulary.special.start},
                     vocabulary.marks.end == std::vector{vocabulary.special.separator});
}

/// Characters are BPE with no merges and no splitting into words.
std::string tokenizer_members(const Vocabulary& vocabulary) {
  std::string added;
  for (const AddedToken& token : vocabulary.added) {
    add_json_item(
        added, fmt::format(R"({{"id":{},{}}})", token.id, added_token_members(vocabulary, token)));
  }
  std::string merges;
  for (const TokenMerge& merge : vocabulary.merges) {
    add_json_item(merges, ascii_json_string(merge_line(vocabulary, merge)));
  }
  const bool is_bpe = vocabulary.kind == TokenizerKind::bpe;
  const WordRules& words = vocabulary.words;
  const WordSteps steps = is_bpe ? word_steps(words) : WordSteps{};
  const bool has_unknown = !is_bpe || (words.split != WordSplit::gpt2 && !words.drops_controls);
  return fmt::format(
      R"("version":"1.0","truncation":null,"padding":null,"added_tokens":[{}],"normalizer":{},)"
      R"("pre_tokenizer":{},"post_processor":{},"decoder":{},"model":{{"type":"BPE",)"
      R"("dropout":null,"unk_token":{},"continuing_subword_prefix":null,)"
      R"("end_of_word_suffix":null,"fuse_unk":{},{}"vocab":{},"merges":[{}]}})",
      added, steps.normalizer, steps.pre_tokenizer, post_processor_json(vocabulary), steps.decoder,
      has_unknown ? ascii_json_string(vocabulary.names[vocabulary.special.unknown]) : "null",
      words.split == WordSplit::sentencepiece ? R"(true,"byte_fallback":true)" : "false",
      words.ignores_merges ? R"("ignore_merges":true,)" : "", vocab_json(vocabulary), merges);
}

/// Whether vocab.json and merges.txt describe it. Transformers 5 rebuilds a `GPT2Tokenizer` from
/// those alone, whatever tokenizer.json says.
bool is_gpt2_tokenizer(const Vocabulary& vocabulary) {
  return vocabulary.kind == TokenizerKind::bpe && vocabulary.words == WordRules{};
}

/// With a comma before it; empty for none.
std::string chat_member(const Vocabulary& vocabulary) {
  const std::string& text = vocabulary.chat_template;
  if (vocabulary.named_templates.empty())
    return text.empty() ? "" : R"(,"chat_template":)" + ascii_json_string(text);
  auto all = vocabulary.named_templates;
  if (!text.empty()) all["default"] = text;
  std::string list;
  for (const auto& [name, source] : all) {
    add_json_item(list, fmt::format(R"({{"name":{},"template":{}}})", ascii_json_string(name),
                                    ascii_json_string(source)));
  }
  return R"(,"chat_template":[)" + list + ']';
}

std::string tokenizer_config(const Vocabulary& vocabulary) {
  std::string added;
  for (const AddedToken& token : vocabulary.added) {
    add_json_item(added,
                  fmt::format(R"("{}":{{{}}})", token.id, added_token_members(vocabulary, token)));
  }
  return fmt::format(
      R"({{"tokenizer_class":"{}",{},{},"clean_up_tokenization_spaces":false,)"
      R"("model_input_names":["input_ids","attention_mask"],"added_tokens_decoder":{{{}}}{}}})",
      is_gpt2_tokenizer(vocabulary) ? "GPT2Tokenizer" : "PreTrainedTokenizerFast",
      role_members(vocabulary), mark_flags(vocabulary), added, chat_member(vocabulary));
}

}  // namespace

std::string vocabulary_text(const Vocabulary& vocabulary) {
  return fmt::format(R"({{"special_tokens":{{{}}},{}{}}})", role_members(vocabulary),
                     tokenizer_members(vocabulary), chat_member(vocabulary));
}

void save_vocabulary(const Vocabulary& vocabulary, const std::filesystem::path& folder) {
  const auto write = [&](const char* name, const std::string& text) {
    write_user_file(folder / name, [&](AtomicFile& file) { file.append(text + '\n'); });
  };
  write("tokenizer.json", '{' + tokenizer_members(vocabulary) + '}');
  write("tokenizer_config.json", tokenizer_config(vocabulary));
  write("special_tokens_map.json", '{' + role_members(vocabulary) + '}');
  if (!is_gpt2_tokenizer(vocabulary)) return;
  write("vocab.json", vocab_json(vocabulary));
  std::string lines = "#version: 0.2";
  for (const TokenMerge& merge : vocabulary.merges) lines += '\n' + merge_line(vocabulary, merge);
  write("merges.txt", lines);
}

}  // namespace millrace::detail
