#include <filesystem>

#include <fmt/format.h>

#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/token_file.hpp>
#include <millrace/training/detail/result_text.hpp>
#include <millrace/training/inspect.hpp>
#include <millrace/training/text.hpp>
#include <millrace/training/text/tokenizer_choice.hpp>

namespace millrace {
namespace {

struct TokenizeOptions {
  std::string data, to, tokenizer = "char";
  TextSourceOptions text;
};

int run_tokenize(const TokenizeOptions& options, bool as_json) {
  if (options.data.empty()) throw InputError("--data must name the text to tokenize");
  if (options.to.empty()) throw InputError("--to must name the file to make, such as text.tokens");
  const std::filesystem::path to(options.to);
  const auto claim = detail::claim_output(to, detail::starting_with(detail::token_file_magic),
                                          "a token file of Millrace's", "--to");
  const TextSource source{options.data, options.text.encoding, options.text.dialogues,
                          options.text.text_field};
  check_text_field_is_used(source);
  const Tokenizer tokenizer = detail::tokenizer_for_data(options.tokenizer, source);
  std::vector<LeftOut> left_out;
  const std::int64_t tokens = write_token_file(source, tokenizer, to, &left_out);

  const std::string kind = detail::kind_name(tokenizer);
  const detail::Json json{{"file", options.to},
                          {"tokens", tokens},
                          {"tokenizer", kind},
                          {"vocabulary", tokenizer.size()},
                          {"left_out", detail::left_out_json(left_out)}};
  const std::string text = to_text(DataDescription{.left_out = left_out}, left_out.size()) +
                           fmt::format("Wrote {} tokens to {}, with their {} vocabulary of {}.\n",
                                       tokens, printable(options.to), kind, tokenizer.size());
  print_output(as_json ? detail::dump_json(json, 2) + "\n" : text);
  return 0;
}

}  // namespace

Command tokenize_command() {
  const auto options = std::make_shared<TokenizeOptions>();
  const Options own{{&options->data, "--data,-d,--dataset", "PATH",
                     "Text or Parquet: a file, folder, list or address"},
                    {&options->to, "--to,--out", "FILE", "The token file to make"},
                    detail::tokenizer_option(options->tokenizer)};
  return {"tokenize", "Turn text into a token file", joined({own, text_options(options->text)}),
          [options](const Invocation& typed) { return run_tokenize(*options, typed.json); }};
}

}  // namespace millrace
