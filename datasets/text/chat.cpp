#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/chat.hpp>
#include <millrace/datasets/text/jinja.hpp>
#include <millrace/datasets/text/tokenizer_state.hpp>

namespace millrace {
namespace detail {
namespace {
using Json = nlohmann::json;

/// Starts a line that holds a whole conversation, as a JSON string. It is ASCII's record separator.
constexpr char whole_chat_mark = '\x1e';

std::string chat_text(const Tokenizer& tokenizer, Json messages, bool awaits_answer,
                      const Json& arguments = Json::object()) {
  const Vocabulary& vocabulary = tokenizer.state().vocabulary;
  Json variables{{"add_generation_prompt", awaits_answer}, {"tools", {}}, {"documents", {}}};
  for (const TokenRole& role : token_roles) {
    if (vocabulary.unset_roles.contains(role.key)) continue;
    variables[role.key] = vocabulary.names[vocabulary.special.*role.id];
  }
  for (const auto& [key, id] : vocabulary.other_roles) variables[key] = vocabulary.names[id];
  variables.update(arguments);
  variables["messages"] = std::move(messages);
  const bool is_for_tools =
      !variables["tools"].is_null() && vocabulary.named_templates.contains("tool_use");
  try {
    std::string text = render_jinja(
        is_for_tools ? vocabulary.named_templates.at("tool_use") : vocabulary.chat_template,
        std::move(variables));
    if (text.empty()) throw InputError("gives no text");
    return text;
  } catch (const InputError& error) {
    throw InputError(fmt::format(
        "the tokenizer's chat template {}; write the conversation out as plain text in the "
        "model's format",
        error.what()));
  }
}

Json chat_message(const Json& role, const Json& content) {
  return {{"role", role == "human" ? Json("user")
                   : role == "gpt" ? Json("assistant")
                                   : role},
          {"content", content}};
}

/// For `apply_chat_template`. A data set may hold each as JSON in a string.
Json template_arguments(const Json& record) {
  Json arguments = Json::object();
  for (const std::string key : {"chat_template_kwargs", "tools", "documents"}) {
    const auto found = record.find(key);
    if (found == record.end() || found->is_null()) continue;
    if (found->is_string() && trimmed(found->get_ref<const std::string&>()).empty()) continue;
    const Json value = found->is_string() ? json_or_null(found->get<std::string>()) : *found;
    const bool is_list = key != "chat_template_kwargs";
    if (is_list ? !value.is_array() : !value.is_object()) {
      throw InputError(fmt::format(
          "the field '{}' is for the chat template, but is no JSON {}; correct or rename it", key,
          is_list ? "array" : "object"));
    }
    arguments.update(is_list ? Json{{key, value}} : value);
  }
  return arguments;
}

}  // namespace

std::string chat_document(const Tokenizer& tokenizer, Json messages, const Json& record,
                          bool dialogues) {
  for (Json& message : messages) {
    const char* content = message.contains("content") ? "content" : "value";
    message.update(chat_message(message[message.contains("role") ? "role" : "from"],
                                message.value(content, Json())));
  }
  std::string text = chat_text(tokenizer, std::move(messages), false, template_arguments(record));
  if (dialogues) return whole_chat_mark + Json(text).dump();
  const std::string start = tokenizer.decode(tokenizer.document_marks().start);
  return text.starts_with(start) ? text.substr(start.size()) : text;
}

std::vector<std::string> chats_in_lines(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<std::string> chats;
  Json messages;
  const auto end_chat = [&] {
    if (!messages.empty())
      chats.push_back(chat_text(tokenizer, std::exchange(messages, {}), false));
  };
  for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find('\n', at), text.size());
    const std::string_view line = text.substr(at, end - at);
    const Json whole = line.starts_with(whole_chat_mark) ? json_or_null(line.substr(1)) : Json();
    if (whole.is_string() || trimmed(line).empty()) {
      end_chat();
      if (whole.is_string()) chats.push_back(whole);
    } else {
      messages.push_back(chat_message(messages.size() % 2 == 0 ? "user" : "assistant", line));
    }
  }
  end_chat();
  return chats;
}

}  // namespace detail

std::string Tokenizer::chat_prompt(const std::vector<ChatMessage>& messages) const {
  if (!has_chat_template()) throw InputError("the tokenizer has no chat template");
  nlohmann::json list = nlohmann::json::array();
  for (const auto& [role, content] : messages) list.push_back(detail::chat_message(role, content));
  return detail::chat_text(*this, std::move(list), true);
}

}  // namespace millrace
