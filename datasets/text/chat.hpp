#pragma once

// Conversations in the form of a tokenizer's chat template. All of it throws InputError.

#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <millrace/datasets/tokenizer.hpp>

namespace millrace::detail {

/// The document for a record's messages, in OpenAI's form or ShareGPT's. It lacks the tokenizer's
/// start mark, which every document gets. With `dialogues`, it is a line for `chats_in_lines`.
/// The template also gets the "tools", "documents" and "chat_template_kwargs" of `record`.
std::string chat_document(const Tokenizer& tokenizer, nlohmann::json messages,
                          const nlohmann::json& record, bool dialogues);

/// The text of each conversation. Blank lines separate them, and the user and the assistant take a
/// line in turn.
std::vector<std::string> chats_in_lines(const Tokenizer& tokenizer, std::string_view text);

}  // namespace millrace::detail
