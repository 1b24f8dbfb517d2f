#pragma once

#include <memory>

#include <millrace/datasets/text/data_files.hpp>
#include <millrace/datasets/text/token_file.hpp>
#include <millrace/datasets/text_data.hpp>

namespace millrace::detail {

/// A digest that changes when a file or an object does. It fetches nothing.
std::string stamp_of_text(const TextFiles& files);

// Each reads the text only if the cache holds no result for its present state. Any number of
// processes may call them at once.

Tokenizer cached_characters(const TextFiles& files, const TextSource& source);

/// Adds the records that have no text to `left_out`, and trims the cache to its limit. No process
/// evicts the result while it is held.
std::shared_ptr<const TokenFile> cached_tokens(const TextFiles& files, const TextSource& source,
                                               const Tokenizer& tokenizer,
                                               std::vector<LeftOut>& left_out);

}  // namespace millrace::detail
