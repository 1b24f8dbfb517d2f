#include <filesystem>

#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/token_file.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>
#include <millrace/training/tokenize.hpp>

namespace millrace {

TokenizeSummary tokenize(const TokenizeOptions& options) {
  if (options.data.empty()) throw InputError("--data must name the text to tokenize");
  if (options.to.empty()) throw InputError("--to must name the file to make, such as text.tokens");
  const std::filesystem::path to(options.to);
  const auto claim = detail::claim_output(to, detail::starting_with(detail::token_file_magic),
                                          "a token file of Millrace's", "--to");
  const TextSource source{options.data, options.text.encoding, options.text.dialogues,
                          options.text.text_field};
  check_text_field_is_used(source);
  const Tokenizer tokenizer = detail::tokenizer_for_data(options.tokenizer, source);
  TokenizeSummary summary{.file = options.to,
                          .tokenizer = detail::kind_name(tokenizer),
                          .vocabulary = tokenizer.size()};
  summary.tokens = write_token_file(source, tokenizer, to, &summary.left_out);
  return summary;
}

}  // namespace millrace
