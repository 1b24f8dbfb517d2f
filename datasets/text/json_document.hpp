#pragma once

#include <filesystem>
#include <string>

#include <millrace/datasets/text/json_records.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

/// The text of a record of `file`, which may be empty. Messages take the form of the chat
/// template, if there is a `tokenizer` with one. Throws InputError.
std::string document_in(const JsonRecord& json, const std::filesystem::path& file,
                        const TextSource& source, const Tokenizer* tokenizer = nullptr);

/// Whether the string that `start`, the start of a record, ends by opening is its document.
bool opens_document(const std::string& start, const TextSource& source);

}  // namespace millrace::detail
