// For an app that trains a GPT-2 or a Llama.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include <millrace/models/gpt2.hpp>
#include <millrace/models/llama.hpp>
#include <millrace/training/command_line.hpp>

namespace millrace {

/// --dialogues, --text-field and --encoding.
Options text_options(TextSourceOptions& text);

/// Those, the tokenizer, and the sizes of the model.
Options gpt2_flags(TrainOptions& options);
Options llama_flags(TrainOptions& options);

/// Text and token files, as windows of tokens. `download` gives the text if the user
/// names none.
DataSource gpt2_text_source(const std::function<std::string()>& download);
DataSource llama_text_source(const std::function<std::string()>& download);

/// For `App::weights`: Hugging Face's folders, both ways.
std::shared_ptr<const detail::WeightFormat> gpt2_weights();
std::shared_ptr<const detail::WeightFormat> llama_weights();

/// The sizes that the options ask for, or those of `saved` unless it is empty. Throws `InputError`
/// if the two differ.
Gpt2Options gpt2_options(const TrainOptions& options, const ModelDescription& saved);
LlamaOptions llama_options(const TrainOptions& options, const ModelDescription& saved);

/// For `gpt2` and `llama`. The description's "context" is the number of tokens in a sample.
Gpt2Options gpt2_options(const Run& run);
LlamaOptions llama_options(const Run& run);

/// For `main`.
Command tokenize_command();
Command generate_command();

}  // namespace millrace
