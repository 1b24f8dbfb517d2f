
#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/io/text_file.hpp>
#include <millrace/datasets/text/vocabulary_file.hpp>

namespace millrace::detail {
namespace {

constexpr int max_vocabulary_mebibytes = 64;

using Json = nlohmann::json;

std::int32_t id_of_mark(const Json& json, std::int64_t size, const VocabularyFile& file) {
  const std::int64_t id = json_id(json);
  if (id < 0 || id >= size) file.damaged("its post_processor adds a token that it lacks");
  return static_cast<std::int32_t>(id);
}

DocumentMarks marks_of_template(const Json& step, std::int64_t size, const VocabularyFile& file) {
  DocumentMarks marks;
  int texts = 0;
  for (const Json& piece : json_member(step, "single")) {
    if (piece.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = json_text(json_member(json_member(piece, "SpecialToken"), "id"));
    const Json& ids = json_member(json_member(json_member(step, "special_tokens"), name), "ids");
    if (!ids.is_array()) file.damaged("its post_processor gives no id for " + excerpt(name));
    for (const Json& id : ids)
      (texts == 0 ? marks.start : marks.end).push_back(id_of_mark(id, size, file));
  }
  file.allow(texts == 1, "a post_processor that repeats or drops the text");
  return marks;
}

DocumentMarks marks_of_step(const Json& step, std::int64_t size, const VocabularyFile& file) {
  const std::string type = json_text(json_member(step, "type"));
  // ByteLevel only moves the tokens' offsets.
  if (step.is_null() || type == "ByteLevel") return {};
  if (type == "TemplateProcessing") return marks_of_template(step, size, file);
  file.allow(type == "RobertaProcessing" || type == "BertProcessing",
             "the post_processor " + excerpt(type));
  const auto id_of = [&](const char* key) {
    const Json& name_and_id = json_member(step, key);
    return id_of_mark(name_and_id.size() == 2 ? name_and_id.back() : Json(), size, file);
  };
  return {{id_of("cls")}, {id_of("sep")}};
}

}  // namespace

std::string VocabularyFile::read() const {
  return read_text_file(path_, max_vocabulary_mebibytes);
}

nlohmann::json VocabularyFile::parse(std::string_view text) const try {
  return parse_json(text);
} catch (const JsonTooDeep&) {
  damaged(fmt::format("is nested more than {} deep", max_json_depth));
} catch (const Json::parse_error& error) {
  damaged(fmt::format("is not valid JSON at byte {}", error.byte - 1));
} catch (const Json::exception&) {
  damaged("holds a number that is too large");
}

void VocabularyFile::damaged(const std::string& problem) const {
  refuse(path_, problem + "; download or save the tokenizer again");
}

void VocabularyFile::allow(bool supported, std::string_view feature) const {
  if (supported) return;
  refuse(path_,
         "is a tokenizer with {}, which Millrace does not have; use BPE of the kind of GPT-2, "
         "SmolLM, Llama 2 or Llama 3, or characters",
         feature);
}

void VocabularyFile::forbid_flags(const Json& json, std::initializer_list<const char*> keys) const {
  for (const char* key : keys) allow(!json_flag(json_member(json, key)), key);
}

const nlohmann::json& json_member(const nlohmann::json& json, std::string_view key) {
  static const nlohmann::json null;
  const auto found = json.find(key);
  return found == json.end() ? null : *found;
}

std::string json_text(const nlohmann::json& json) {
  return json.is_string() ? json.get<std::string>() : "";
}

bool json_flag(const nlohmann::json& json, bool otherwise) {
  return json.is_boolean() ? json.get<bool>() : otherwise;
}

std::int64_t json_id(const nlohmann::json& json) {
  return json.is_number_integer() ? json.get<std::int64_t>() : -1;
}

void read_chat_templates(const Json& json, Vocabulary& vocabulary) {
  if (json.is_null()) return;
  vocabulary.chat_template = json_text(json);
  vocabulary.named_templates.clear();
  if (!json.is_array()) return;
  for (const Json& named : json) {
    const std::string name = json_text(json_member(named, "name"));
    (name == "default" ? vocabulary.chat_template : vocabulary.named_templates[name]) =
        json_text(json_member(named, "template"));
  }
}

Json chat_templates_in(const ModelFiles& files) {
  Json list;
  const auto add = [&](const std::string& name, const std::filesystem::path& file) {
    list.push_back({{"name", name}, {"template", VocabularyFile(file).read()}});
  };
  const auto usual = files("chat_template.jinja");
  if (!usual) return list;
  add("default", *usual);
  const auto folder = files("additional_chat_templates");
  std::error_code ignored;
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(folder.value_or(""), ignored)) {
    const std::string name = file.stem().string();
    if (file.extension() == ".jinja" && !name.starts_with('.')) add(name, file);
  }
  return list;
}

DocumentMarks read_post_processor(const Json& processor, std::int64_t size,
                                  const VocabularyFile& file) {
  if (json_text(json_member(processor, "type")) != "Sequence")
    return marks_of_step(processor, size, file);
  DocumentMarks marks;
  for (const Json& step : json_member(processor, "processors")) {
    DocumentMarks more = marks_of_step(step, size, file);
    if (more.empty()) continue;
    file.allow(marks.empty(), "a post_processor that adds tokens in two steps");
    marks = std::move(more);
  }
  return marks;
}

}  // namespace millrace::detail
