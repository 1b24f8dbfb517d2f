#include <array>
#include <charconv>
#include <memory>
#include <new>

#include <fmt/format.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/text/word_rules.hpp>

namespace millrace::detail {
namespace {

using WordPattern = std::unique_ptr<pcre2_code, void (*)(pcre2_code*)>;

/// In `form`, {0} stands for white space within brackets.
WordPattern compile_word_pattern(std::string_view form) {
  // Unicode's white space. PCRE2's \s also takes U+180E, which Hugging Face's does not.
  const std::string pattern = fmt::format(fmt::runtime(form), R"(\t-\r\x{85}\p{Z})");
  int error = 0;
  PCRE2_SIZE offset = 0;
  WordPattern code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                 PCRE2_UTF | PCRE2_ANCHORED, &error, &offset, nullptr),
                   pcre2_code_free);
  if (!code) throw Error(fmt::format("PCRE2 needs its Unicode support (error {})", error));
  // Where this fails, matching is only slower.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return code;
}

}  // namespace

int byte_of_token(const std::string& name) {
  if (name.size() != 6 || !name.starts_with("<0x")) return -1;
  std::uint8_t byte = 0;
  std::from_chars(&name[3], &name[5], byte, 16);
  return name == fmt::format("<0x{:02X}>", byte) ? byte : -1;
}

std::size_t first_word_length(WordSplit split, std::string_view text) {
  // In the order of `WordSplit`. In the second, a digit ends a run of spaces as the text's end
  // does.
  static const std::array patterns{
      compile_word_pattern(R"('(?:[stmd]|re|ve|ll)| ?\p{{L}}++| ?\p{{N}}++)"
                           R"(| ?[^{0}\p{{L}}\p{{N}}]++|[{0}]+(?![^{0}])|[{0}])"),
      compile_word_pattern(R"('(?:[stmd]|re|ve|ll)| ?\p{{L}}++|\p{{N}})"
                           R"(| ?[^{0}\p{{L}}\p{{N}}]++|[{0}]+(?![^{0}\p{{N}}])|[{0}])"),
      compile_word_pattern(
          R"('(?i:[stmd]|re|ve|ll)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}++|\p{{N}}{{1,3}})"
          R"(| ?[^{0}\p{{L}}\p{{N}}]++[\r\n]*|[{0}]*[\r\n]|[{0}]+(?![^{0}])|[{0}])")};
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const int status = pcre2_match(patterns.at(static_cast<std::size_t>(split)).get(),
                                 reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                 PCRE2_NO_UTF_CHECK, match.get(), nullptr);
  if (status < 0) throw Error(fmt::format("cannot split text into words (PCRE2 error {})", status));
  return pcre2_get_ovector_pointer(match.get())[1];
}

bool surely_between_words(WordSplit split, char32_t before, char32_t after) {
  const auto within = [&](char32_t first, char32_t last) {
    return before >= first && before <= last;
  };
  // Llama 3 keeps line breaks with the punctuation before them.
  if (after == ' ' || (after == '\n' && split != WordSplit::llama3)) {
    const bool may_be_space = before <= ' ' || within(0x85, 0xa0) || before == 0x1680 ||
                              within(0x2000, 0x200a) || within(0x2028, 0x202f) ||
                              before == 0x205f || before == 0x3000;
    return !may_be_space;
  }
  const bool letter_or_digit = within('a', 'z') || within('A', 'Z') || within('0', '9') ||
                               within(U'ぁ', U'ん') || within(0x4e00, 0x9fa5);
  return letter_or_digit &&
         std::u32string_view(U"\n,.;:\"/、。，").find(after) != std::string::npos;
}

}  // namespace millrace::detail
