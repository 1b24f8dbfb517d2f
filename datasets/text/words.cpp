#include <memory>
#include <new>
#include <string>

#include <fmt/format.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/text/words.hpp>

namespace millrace::detail {
namespace {

using WordPattern = std::unique_ptr<pcre2_code, void (*)(pcre2_code*)>;

WordPattern compile_word_pattern() {
  // Unicode's white space. PCRE2's \s also takes U+180E, which Hugging Face's does not.
  const std::string_view space = R"(\t-\r\x{85}\p{Z})";
  const std::string pattern = fmt::format(
      R"('(?:[stmd]|re|ve|ll)| ?\p{{L}}++| ?\p{{N}}++| ?[^{0}\p{{L}}\p{{N}}]++|[{0}]+(?![^{0}])|[{0}])",
      space);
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

std::size_t first_word_length(std::string_view text) {
  static const WordPattern pattern = compile_word_pattern();
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const int status = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                 text.size(), 0, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
  if (status < 0) throw Error(fmt::format("cannot split text into words (PCRE2 error {})", status));
  return pcre2_get_ovector_pointer(match.get())[1];
}

bool surely_between_words(char32_t before, char32_t after) {
  const auto within = [&](char32_t first, char32_t last) {
    return before >= first && before <= last;
  };
  if (after == ' ' || after == '\n') {
    const bool may_be_space = before <= ' ' || within(0x85, 0xa0) || before == 0x1680 ||
                              within(0x2000, 0x200a) || within(0x2028, 0x202f) ||
                              before == 0x205f || before == 0x3000;
    return !may_be_space;
  }
  const bool letter_or_digit = within('a', 'z') || within('A', 'Z') || within('0', '9') ||
                               within(U'ぁ', U'ん') || within(0x4e00, 0x9fa5);
  return letter_or_digit && std::u32string_view(U",.;:\"/、。，").find(after) != std::string::npos;
}

}  // namespace millrace::detail
