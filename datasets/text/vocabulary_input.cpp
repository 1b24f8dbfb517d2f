#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/text/vocabulary.hpp>
#include <millrace/datasets/text/vocabulary_file.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::int64_t max_token_id = 4'000'000;
constexpr const char* end_of_text_name = "<|endoftext|>";

/// In the order in which Hugging Face gives ids to those that the vocabulary lacks. The model's
/// own roles follow, and then the extra tokens.
constexpr std::array usual_role_keys{"bos_token", "eos_token", "unk_token", "sep_token",
                                     "pad_token", "cls_token", "mask_token"};

constexpr std::array<std::pair<const char*, const char*>, 4> llama_roles{
    {{"bos_token", "<|begin_of_text|>"},
     {"eos_token", "<|end_of_text|>"},
     {"bos_token", "<s>"},
     {"eos_token", "</s>"}}};

/// Collects a vocabulary from Hugging Face's files. Errors name the one that was opened last.
class VocabularyReader {
 public:
  Json parse(std::string_view text, const fs::path& origin) {
    file_ = VocabularyFile(origin);
    return file_.parse(text);
  }

  Json open(const fs::path& file) { return parse(VocabularyFile(file).read(), file); }

  void read_tokenizer(const Json& json) {
    whole_ = file_;
    const Json& model = json_member(json, "model");
    if (!model.is_object()) file_.damaged("describes no tokenizer");
    const std::string type = json_text(json_member(model, "type"));
    file_.allow(type.empty() || type == "BPE", "the model " + excerpt(type));
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      file_.allow(json_text(json_member(model, key)).empty(), key);
    }
    const Json& dropout = json_member(model, "dropout");
    file_.allow(dropout.is_null() || dropout == 0, "dropout");
    const std::optional<WordRules> words = read_word_rules(json, file_);
    vocabulary_.kind = words ? TokenizerKind::bpe : TokenizerKind::characters;
    vocabulary_.words = words.value_or(WordRules{});

    read_names(json_member(model, "vocab"));
    for (const Json& merge : json_member(model, "merges")) {
      if (merge.is_array() && merge.size() == 2) {
        add_merge(json_text(merge[0]), json_text(merge[1]));
      } else {
        add_merge(json_text(merge));
      }
    }
    for (const Json& token : json_member(json, "added_tokens")) {
      read_added(token, json_id(json_member(token, "id")));
    }
    if (!words || is_sentencepiece()) read_roles(model);
    read_roles(json_member(json, "special_tokens"));
    vocabulary_.marks = read_post_processor(json_member(json, "post_processor"),
                                            std::ssize(vocabulary_.names), file_);
    read_templates(json_member(json, "chat_template"));
    is_pair_ = false;
  }

  void read_pair(const fs::path& names, const fs::path& merges) {
    vocabulary_.kind = TokenizerKind::bpe;
    read_names(open(names));
    file_ = VocabularyFile(merges);
    const std::string text = file_.read();
    for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
      end = std::min(text.find_first_of("\r\n", at), text.size());
      const std::string line(trimmed(std::string_view(text).substr(at, end - at)));
      if (!line.empty() && !line.starts_with("#version")) add_merge(line);
    }
  }

  void read_added_list(const Json& json) {
    std::set<std::string> specials;
    for (const auto& [key, token] : roles_) specials.insert(token.name);
    for (const NamedToken& token : extra_specials_) specials.insert(token.name);
    for (const auto& [name, id] : json.items()) {
      define(name, json_id(id));
      const bool special = specials.contains(name);
      added_.try_emplace(ids_[name], AddedToken{ids_[name], special, !special});
    }
  }

  /// Returns whether it lists the added tokens, which makes Hugging Face ignore the older files.
  bool read_config(const Json& json) {
    config_ = file_;
    file_.forbid_flags(json, {"split_special_tokens"});
    const bool has_prefix = vocabulary_.words.prefix != SpacePrefix::never;
    file_.allow(json_flag(json_member(json, "add_prefix_space"), has_prefix) == has_prefix,
                "an add_prefix_space that its other files do not have");
    file_.allow(!is_sentencepiece() || vocabulary_.marks.start.empty() ||
                    json_flag(json_member(json, "add_bos_token"), true),
                "add_bos_token off, but on in the post_processor of tokenizer.json");
    read_templates(json_member(json, "chat_template"));
    file_.allow(json_member(json, "auto_map").is_null(), "code of its own (auto_map)");
    // Two files do not say how words are split or what is put around a text; the class does.
    const std::string type = json_text(json_member(json, "tokenizer_class"));
    file_.allow(!is_pair_ || type.empty() || type.starts_with("GPT2Tokenizer") ||
                    type.starts_with("CodeGenTokenizer"),
                "the class " + excerpt(type) + " and no tokenizer.json");
    // GPT-2's class has a default for the others.
    for (const TokenRole& role : token_roles) {
      if (!type.empty() && !type.starts_with("GPT2Tokenizer"))
        vocabulary_.unset_roles.insert(role.key);
    }
    adds_start_ = json_flag(json_member(json, "add_bos_token"));
    adds_end_ = json_flag(json_member(json, "add_eos_token"));
    for (const auto& [id, token] : json_member(json, "added_tokens_decoder").items()) {
      read_added(token, whole_number(id).value_or(-1));
    }
    read_roles(json);
    return json.contains("added_tokens_decoder");
  }

  void read_templates(const Json& json) { read_chat_templates(json, vocabulary_); }

  void read_roles(const Json& json) {
    for (const auto& [key, value] : json.items()) {
      if (key.ends_with("_token")) add_special(key, value);
    }
    for (const char* list :
         {"additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"}) {
      for (const auto& [key, value] : json_member(json, list).items()) add_special(key, value);
    }
  }

  Vocabulary finish() {
    const bool is_bpe = vocabulary_.kind == TokenizerKind::bpe;
    define_specials();
    apply_mark_flag(adds_start_, "add_bos_token", vocabulary_.special.start,
                    vocabulary_.marks.start);
    apply_mark_flag(adds_end_, "add_eos_token", vocabulary_.special.separator,
                    vocabulary_.marks.end);
    for (std::int32_t id = 0; id < std::ssize(vocabulary_.names); ++id) {
      const std::string& name = vocabulary_.names[id];
      if (name.empty()) file_.damaged(fmt::format("has no token with the id {}", id));
      file_.allow(is_bpe || added_.contains(id) || first_character(name).length == name.size(),
                  "tokens of several characters without merges");
    }
    for (const auto& [id, token] : added_) vocabulary_.added.push_back(token);
    if (is_sentencepiece()) check_sentencepiece(vocabulary_, whole_);
    return std::move(vocabulary_);
  }

 private:
  struct NamedToken {
    std::string name;
    bool normalized = false;
  };

  bool is_sentencepiece() const { return vocabulary_.words.split == WordSplit::sentencepiece; }

  void define(const std::string& name, std::int64_t id) {
    if (name.empty()) file_.damaged("has a token with no name");
    if (id < 0 || id > max_token_id) {
      file_.damaged(fmt::format("gives {} no id from 0 to {}", excerpt(name), max_token_id));
    }
    auto& names = vocabulary_.names;
    if (id >= std::ssize(names)) names.resize(id + 1);
    if (ids_.emplace(name, id).first->second != id || (!names[id].empty() && names[id] != name)) {
      file_.damaged(fmt::format("gives {} the id {}, but one of them is taken", excerpt(name), id));
    }
    names[id] = name;
  }

  void read_names(const Json& json) {
    if (!json.is_object() || json.empty()) file_.damaged("holds no vocabulary");
    for (const auto& [name, id] : json.items()) define(name, json_id(id));
  }

  void add_merge(const std::string& left, const std::string& right) {
    const auto id_of = [&](const std::string& name) {
      const auto found = ids_.find(name);
      if (found != ids_.end()) return found->second;
      file_.damaged(fmt::format("merge {} needs the token {}, which the vocabulary lacks",
                                vocabulary_.merges.size() + 1, excerpt(name)));
    };
    file_.allow(left.find(' ') == std::string::npos, "a space in a merge");
    vocabulary_.merges.push_back({id_of(left), id_of(right), id_of(left + right)});
  }

  void add_merge(const std::string& pair) {
    const std::size_t space = pair.find(' ');
    if (space == std::string::npos) {
      file_.damaged(fmt::format("merge {} is not two tokens: {}", vocabulary_.merges.size() + 1,
                                excerpt(pair)));
    }
    add_merge(pair.substr(0, space), pair.substr(space + 1));
  }

  void read_added(const Json& token, std::int64_t id) {
    file_.forbid_flags(token, {"lstrip", "rstrip", "single_word"});
    define(json_text(json_member(token, "content")), id);
    const auto known_id = static_cast<std::int32_t>(id);
    const bool special = json_flag(json_member(token, "special"));
    added_[known_id] = {known_id, special, json_flag(json_member(token, "normalized"), !special)};
  }

  /// `token` is a name, or an object with one. A `key` such as "pad_token" gives it that role.
  void add_special(const std::string& key, const Json& token) {
    file_.forbid_flags(token, {"lstrip", "rstrip", "single_word"});
    NamedToken named{json_text(token.is_object() ? json_member(token, "content") : token),
                     json_flag(json_member(token, "normalized"))};
    if (token.is_null()) vocabulary_.unset_roles.insert(key);
    if (named.name.empty()) return;
    (key.ends_with("_token") ? roles_[key] : extra_specials_.emplace_back()) = std::move(named);
  }

  /// Gives it the next id if it has none.
  std::int32_t define_special(const NamedToken& token) {
    if (!ids_.contains(token.name)) define(token.name, std::ssize(vocabulary_.names));
    const std::int32_t id = ids_[token.name];
    added_.try_emplace(id, AddedToken{.id = id, .normalized = token.normalized});
    added_[id].special = true;
    return id;
  }

  void define_specials() {
    const bool has_end_of_text = ids_.contains(end_of_text_name);
    if (is_pair_ && adds_start_ && !has_end_of_text && !roles_.contains("bos_token")) {
      config_.damaged("sets add_bos_token, but names no bos_token");
    }
    const bool is_of_llama = vocabulary_.words != WordRules{};
    // What Llama's tokenizers call these roles, for a tokenizer.json that comes alone.
    for (const auto& [key, name] : llama_roles) {
      const bool applies = is_of_llama && ids_.contains(name) && added_.contains(ids_[name]);
      if (applies) roles_.try_emplace(key, NamedToken{name});
    }
    const std::string stand_in = (has_end_of_text && !is_of_llama) || !roles_.contains("eos_token")
                                     ? end_of_text_name
                                     : roles_["eos_token"].name;
    vocabulary_.unset_roles.insert("pad_token");
    std::erase_if(vocabulary_.unset_roles, [&](const auto& key) { return roles_.contains(key); });
    for (const TokenRole& role : token_roles) {
      roles_.try_emplace(role.key,
                         NamedToken{vocabulary_.kind == TokenizerKind::bpe ? stand_in : role.name});
    }
    for (const char* key : usual_role_keys) {
      if (roles_.contains(key)) define_special(roles_[key]);
    }
    const std::size_t size_before = vocabulary_.names.size();
    for (const auto& [key, token] : roles_) vocabulary_.other_roles[key] = define_special(token);
    // Their ids would follow the order of the file's keys, which JSON does not keep.
    file_.allow(vocabulary_.names.size() <= size_before + 1,
                "several roles of its own that have no ids");
    for (const TokenRole& role : token_roles) {
      vocabulary_.special.*role.id = vocabulary_.other_roles.extract(role.key).mapped();
    }
    std::set<std::int32_t> listed;
    for (const NamedToken& token : extra_specials_) {
      const std::int32_t id = define_special(token);
      if (listed.insert(id).second) vocabulary_.extra_specials.push_back(id);
    }
  }

  /// Beside a tokenizer.json, some of Hugging Face's classes obey the flag and others ignore it.
  void apply_mark_flag(bool is_set, const char* flag, std::int32_t id,
                       std::vector<std::int32_t>& marks) const {
    if (!is_set) return;
    if (is_pair_) marks = {id};
    if (std::ranges::count(marks, id) > 0) return;
    refuse(config_.path(),
           "sets {0}, but the post_processor of tokenizer.json does not add {1}, so it is unclear "
           "whether texts get it; remove {0}, or save the tokenizer again after "
           "from_pretrained(FOLDER, {0}=True)",
           flag, excerpt(vocabulary_.names[id]));
  }

  VocabularyFile file_;
  /// The tokenizer.json and the tokenizer_config.json.
  VocabularyFile whole_, config_;
  Vocabulary vocabulary_;
  /// Whether it comes from vocab.json and merges.txt.
  bool is_pair_ = true;
  bool adds_start_ = false;
  bool adds_end_ = false;
  std::unordered_map<std::string, std::int32_t> ids_;
  std::map<std::int32_t, AddedToken> added_;
  std::map<std::string, NamedToken> roles_;
  std::vector<NamedToken> extra_specials_;
};

}  // namespace

std::optional<Vocabulary> read_vocabulary(const ModelFiles& files) {
  VocabularyReader reader;
  if (const auto whole = files("tokenizer.json")) {
    reader.read_tokenizer(reader.open(*whole));
  } else {
    const auto names = files("vocab.json");
    const auto merges = names ? files("merges.txt") : std::nullopt;
    if (!merges) return std::nullopt;
    reader.read_pair(*names, *merges);
  }
  const auto config = files("tokenizer_config.json");
  if (!config || !reader.read_config(reader.open(*config))) {
    if (const auto roles = files("special_tokens_map.json")) reader.read_roles(reader.open(*roles));
    if (const auto added = files("added_tokens.json")) reader.read_added_list(reader.open(*added));
  }
  reader.read_templates(chat_templates_in(files));
  return reader.finish();
}

Vocabulary parse_vocabulary(std::string_view text, const fs::path& origin) {
  VocabularyReader reader;
  reader.read_tokenizer(reader.parse(text, origin));
  return reader.finish();
}

}  // namespace millrace::detail
