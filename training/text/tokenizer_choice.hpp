#pragma once

// Which tokenizer a command uses: the option's, the model's or the data's. All throw `InputError`.

#include <string>

#include <millrace/datasets/text_data.hpp>
#include <millrace/training/text/language_description.hpp>

namespace millrace::detail {

Option tokenizer_option(std::string& tokenizer);

/// Where to look for files that tell which tokenizer made the token files of `source`.
std::filesystem::path folder_of_tokens(const TextSource& source);

/// As --tokenizer spells it.
std::string kind_name(const Tokenizer& tokenizer);

/// For a new model. `name` is the value of --tokenizer, and may be empty.
Tokenizer tokenizer_for_data(const std::string& name, const TextSource& source);

/// The stored one, else OpenAI's if the vocabulary has its size and nothing speaks against it.
Tokenizer tokenizer_of_model(const LanguageDescription& model);

/// Refuses token files that store no tokenizer, if what lies beside them speaks against the
/// model's. The message ends in `advice`.
void check_tokens_fit_model(const Tokenizer& tokenizer, const TextSource& source,
                            const char* advice);

/// To go on training `model`. Refuses an option or a text that needs another vocabulary.
Tokenizer tokenizer_for_tuning(const LanguageDescription& model, const std::string& name,
                               const TextSource& source);

}  // namespace millrace::detail
