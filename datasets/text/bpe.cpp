#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <functional>
#include <memory>
#include <new>

#include <fmt/format.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/detail/utf8.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/bpe.hpp>

namespace millrace::detail {
namespace {

/// Printable bytes stand for themselves, and the others take the code points from 256 in turn.
constexpr auto byte_of_spelling = [] {
  std::array<std::int16_t, 324> bytes{};
  bytes.fill(-1);
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    bytes.at(printable ? byte : spare++) = static_cast<std::int16_t>(byte);
  }
  return bytes;
}();

int spelled_byte(char32_t code) {
  return code < byte_of_spelling.size() ? byte_of_spelling[code] : -1;
}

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

/// The length of the first word of `text` by GPT-2's rule. `text` is UTF-8 and not empty.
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

/// One cache line.
struct alignas(64) CachedWord {
  std::uint8_t length = 0;
  std::uint8_t count = 0;
  std::array<char, 22> bytes{};
  std::array<std::int32_t, 10> ids{};
};

constexpr std::size_t cached_word_count = std::size_t{1} << 15U;
constexpr std::size_t max_word_bytes = std::size_t{1} << 30U;

std::atomic<std::uint64_t> last_bpe_serial{0};

}  // namespace

/// What a thread keeps from word to word.
struct Bpe::Scratch {
  /// A node of a linked list, at the index of its first byte. Its id is -1 once it is merged away.
  struct Symbol {
    std::int32_t id, previous, next;
  };

  std::uint64_t owner = 0;
  std::vector<CachedWord> words;
  std::vector<Symbol> symbols;
  /// A heap of pairs: the rank in the high half, the left symbol's index in the low half.
  std::vector<std::uint64_t> pairs;
};

std::string bytes_of_bpe_name(const std::string& name) {
  std::string bytes;
  bool spelled = true;
  for_each_character(name, [&](char32_t code) {
    spelled = spelled && spelled_byte(code) >= 0;
    bytes += static_cast<char>(spelled_byte(code));
  });
  return spelled ? bytes : name;
}

Bpe::Bpe(const Vocabulary& vocabulary)
    : serial_(++last_bpe_serial), rules_(std::bit_ceil(2 * vocabulary.merges.size() + 1)) {
  byte_ids_.fill(-1);
  for (std::int32_t id = 0; id < std::ssize(vocabulary.names); ++id) {
    const Utf8Character first = first_character(vocabulary.names[id]);
    if (first.length == vocabulary.names[id].size() && spelled_byte(first.code) >= 0) {
      byte_ids_.at(spelled_byte(first.code)) = id;
    }
  }
  std::int32_t rank = 0;
  for (const auto& [left, right, joined] : vocabulary.merges) {
    rules_[slot_of(left, right)] = {left, right, joined, rank++};
  }
}

std::size_t Bpe::slot_of(std::int32_t left, std::int32_t right) const {
  const std::uint64_t key = (static_cast<std::uint64_t>(left) << 24U) + right;
  for (std::size_t slot = (key * 0x9e3779b97f4a7c15) >> 40U;; ++slot) {
    slot &= rules_.size() - 1;
    const Rule& rule = rules_[slot];
    if (rule.rank < 0 || (rule.left == left && rule.right == right)) return slot;
  }
}

void Bpe::append_word(std::string_view word, Scratch& scratch,
                      std::vector<std::int32_t>& ids) const {
  if (word.size() > max_word_bytes) throw InputError("a word is over 1 GiB long; break it up");
  auto& symbols = scratch.symbols;
  auto& pairs = scratch.pairs;
  const auto end = static_cast<std::int32_t>(word.size());
  symbols.resize(end);
  for (std::int32_t i = 0; i < end; ++i) {
    const auto byte = static_cast<std::uint8_t>(word[i]);
    if (byte_ids_[byte] < 0) {
      throw InputError(fmt::format(
          "the tokenizer has no token for the byte 0x{:02x} in {}; use one with all 256 bytes",
          byte, excerpt(word)));
    }
    symbols[i] = {byte_ids_[byte], i - 1, i + 1};
  }

  const auto rule_at = [&](std::int32_t index) {
    if (index < 0 || symbols[index].id < 0 || symbols[index].next == end) return Rule{};
    return rules_[slot_of(symbols[index].id, symbols[symbols[index].next].id)];
  };
  const auto offer = [&](std::int32_t index) {
    const std::int32_t rank = rule_at(index).rank;
    if (rank < 0) return;
    pairs.push_back((static_cast<std::uint64_t>(rank) << 32U) + index);
    std::push_heap(pairs.begin(), pairs.end(), std::greater());
  };
  pairs.clear();
  for (std::int32_t i = 0; i < end; ++i) offer(i);
  while (!pairs.empty()) {
    std::pop_heap(pairs.begin(), pairs.end(), std::greater());
    const auto rank = static_cast<std::int32_t>(pairs.back() >> 32U);
    const auto index = static_cast<std::int32_t>(pairs.back());
    pairs.pop_back();
    // An earlier merge may have taken either symbol.
    const Rule rule = rule_at(index);
    if (rule.rank != rank) continue;
    auto& left = symbols[index];
    auto& right = symbols[left.next];
    left.id = rule.joined;
    right.id = -1;
    left.next = right.next;
    if (left.next != end) symbols[left.next].previous = index;
    offer(left.previous);
    offer(index);
  }
  for (std::int32_t i = 0; i != end; i = symbols[i].next) ids.push_back(symbols[i].id);
}

void Bpe::append(std::string_view text, std::vector<std::int32_t>& ids) const {
  thread_local Scratch of_thread;
  Scratch& scratch = of_thread;
  if (scratch.owner != serial_) {
    scratch.words.assign(cached_word_count, {});
    scratch.owner = serial_;
  }
  while (!text.empty()) {
    const std::string_view word = text.substr(0, first_word_length(text));
    text.remove_prefix(word.size());
    CachedWord& cached = scratch.words[std::hash<std::string_view>()(word) % cached_word_count];
    if (word == std::string_view(cached.bytes.data(), cached.length)) {
      for (std::size_t i = 0; i < cached.count; ++i) ids.push_back(cached.ids[i]);
      continue;
    }
    const std::size_t before = ids.size();
    append_word(word, scratch, ids);
    const std::size_t count = ids.size() - before;
    if (word.size() > cached.bytes.size() || count > cached.ids.size()) continue;
    cached.length = static_cast<std::uint8_t>(word.copy(cached.bytes.data(), word.size()));
    cached.count = static_cast<std::uint8_t>(count);
    std::copy_n(&ids[before], count, cached.ids.begin());
  }
}

}  // namespace millrace::detail
