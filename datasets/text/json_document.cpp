#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/chat.hpp>
#include <millrace/datasets/text/json_document.hpp>

namespace millrace::detail {
namespace {

/// The parser's reason, without its code, its place in the record and the bytes that it read.
std::string json_fault(const std::string& message) {
  const std::size_t dash = message.find(" - ");
  const std::size_t first = dash != std::string::npos ? dash + 3 : message.find("] ") + 2;
  return message.substr(first, message.find("; last read") - first);
}

constexpr const char* save_documents_as_strings =
    R"(save each document as {"text": "..."}, with a line for each turn of a conversation)";

/// The string or null in a message of OpenAI's form or ShareGPT's; no pointer for anything else.
const nlohmann::json* content_of_message(const nlohmann::json& message) {
  if (!message.contains("role") && !message.contains("from")) return nullptr;
  const auto found = message.find(message.contains("content") ? "content" : "value");
  return found != message.end() && (found->is_string() || found->is_null()) ? &*found : nullptr;
}

bool is_json_document(const nlohmann::json& value) {
  return value.is_string() || value.is_null() ||
         (value.is_array() && std::all_of(value.begin(), value.end(), content_of_message));
}

/// In a dialogue a line is a turn, so there a message must stay on one.
std::string text_of_messages(const nlohmann::json& messages, bool dialogues) {
  std::string text;
  for (const nlohmann::json& message : messages) {
    const nlohmann::json& content = *content_of_message(message);
    std::string turn = content.is_null() ? "" : content.get_ref<const std::string&>();
    const auto breaks_line = [](char byte) { return byte == '\n' || byte == '\r'; };
    if (dialogues) std::ranges::replace_if(turn, breaks_line, ' ');
    if (!trimmed(turn).empty()) text += (text.empty() ? "" : "\n") + turn;
  }
  return text;
}

/// The fields that `record` has, and what to do. Only fields that can be read are offered.
std::string fields_of_record(const nlohmann::json& record) {
  std::string names;
  std::string readable;
  std::size_t count = 0;
  for (auto field = record.begin(); field != record.end() && ++count <= 50; ++field) {
    names += (names.empty() ? "only " : ", ") + excerpt(field.key());
    if (is_json_document(*field))
      readable += (readable.empty() ? "" : " or ") + excerpt(field.key());
  }
  return fmt::format(
      "{}{}; {}", names.empty() ? "nor any other" : names, count > 50 ? " and more" : "",
      readable.empty() ? save_documents_as_strings : "name the text with --text-field " + readable);
}

}  // namespace

std::string document_in(const JsonRecord& json, const std::filesystem::path& file,
                        const TextSource& source, const Tokenizer* tokenizer) {
  const auto refuse_record = [&](const std::string& problem) {
    refuse(file, "line {}: {}", json.line, problem);
  };
  const std::string field = source.field();
  nlohmann::json record;
  try {
    record = parse_json(json.text);
  } catch (const JsonTooDeep& error) {
    refuse_record(fmt::format("{}; {}", error.what(), save_documents_as_strings));
  } catch (const nlohmann::json::exception& error) {
    refuse_record(fmt::format("is not valid JSON ({}); repair it, {}", json_fault(error.what()),
                              or_read_it_as_text));
  }
  nlohmann::json* value = &record;
  if (record.is_object()) {
    const auto found = record.find(field);
    if (found == record.end()) {
      refuse_record(
          fmt::format("the record has no field {}, {}", excerpt(field), fields_of_record(record)));
    }
    value = &*found;
  }
  if (!is_json_document(*value)) {
    refuse_record(
        fmt::format("{} is a JSON {}, and neither a string nor messages with a role and a string "
                    "as content; {}",
                    record.is_object() ? "the field " + excerpt(field) : "the record",
                    value->type_name(), save_documents_as_strings));
  }
  if (value->is_string()) return std::move(value->get_ref<std::string&>());
  if (value->empty()) return "";
  if (tokenizer == nullptr || !tokenizer->has_chat_template()) {
    return text_of_messages(*value, source.dialogues);
  }
  try {
    return chat_document(*tokenizer, std::exchange(*value, {}), record, source.dialogues);
  } catch (const InputError& error) {
    refuse(file, "line {}: {}", json.line, error.what());
  }
}

bool opens_document(const std::string& start, const TextSource& source) {
  const auto gives = [&](const std::string& text) {
    const nlohmann::json record = json_or_null(start + text + "\"}");
    return record.contains(source.field()) && record[source.field()] == text;
  };
  // An earlier field may hold one of the two by chance.
  return start == "\"" || (gives("a") && gives("b"));
}

}  // namespace millrace::detail
