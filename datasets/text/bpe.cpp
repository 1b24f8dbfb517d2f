#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <functional>

#include <fmt/format.h>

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

/// Of SentencePiece, for which a space and its mark are the same.
std::uint64_t seam_of(char32_t before, char32_t after) {
  const auto marked = [](char32_t code) -> std::uint64_t { return code == ' ' ? 0x2581 : code; };
  return marked(before) << 32U | marked(after);
}

/// One that text hardly has, and that SmolLM's vocabulary may lack: a control, or the start of a
/// character in Unicode's empty planes.
bool is_control_byte(std::uint8_t byte) {
  return byte < '\t' || (byte > '\r' && byte < ' ') || byte > 0xf0;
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
  /// A node of a linked list, at the index of its first part. Its id is -1 once it is merged away.
  struct Symbol {
    std::int32_t id, previous, next;
  };

  std::uint64_t owner = 0;
  std::vector<CachedWord> words;
  std::vector<Symbol> symbols;
  /// A heap of pairs: the rank in the high half, the left symbol's index in the low half.
  std::vector<std::uint64_t> pairs;
};

Bpe::Bpe(const Vocabulary& vocabulary)
    : serial_(++last_bpe_serial),
      words_(vocabulary.words),
      rules_(std::bit_ceil(2 * vocabulary.merges.size() + 1)) {
  byte_ids_.fill(-1);
  words_.split == WordSplit::sentencepiece ? index_characters(vocabulary) : index_bytes(vocabulary);
  std::int32_t rank = 0;
  for (const auto& [left, right, joined] : vocabulary.merges) {
    rules_[slot_of(left, right)] = {left, right, joined, rank++};
  }
}

void Bpe::index_bytes(const Vocabulary& vocabulary) {
  for (std::int32_t id = 0; id < std::ssize(vocabulary.names); ++id) {
    const Utf8Character first = first_character(vocabulary.names[id]);
    if (first.length == vocabulary.names[id].size() && spelled_byte(first.code) >= 0) {
      byte_ids_.at(spelled_byte(first.code)) = id;
    }
    if (words_.ignores_merges) whole_words_.emplace(bytes_of(vocabulary.names[id]), id);
  }
}

void Bpe::index_characters(const Vocabulary& vocabulary) {
  const std::vector<std::string>& names = vocabulary.names;
  for (std::int32_t id = 0; id < std::ssize(names); ++id) {
    const Utf8Character first = first_character(names[id]);
    if (first.length == names[id].size()) character_ids_[first.code] = id;
    if (const int byte = byte_of_token(names[id]); byte >= 0) byte_ids_.at(byte) = id;
  }
  character_ids_[' '] = character_ids_.at(0x2581);
  for (const TokenMerge& merge : vocabulary.merges) {
    char32_t last = 0;
    for_each_character(names[merge.left], [&](char32_t code) { last = code; });
    seams_.insert(seam_of(last, first_character(names[merge.right]).code));
  }
}

std::string Bpe::bytes_of(const std::string& name) const {
  std::string bytes;
  if (words_.split == WordSplit::sentencepiece) {
    if (const int byte = byte_of_token(name); byte >= 0) return {static_cast<char>(byte)};
    for_each_character(name, [&](char32_t code) { bytes += code == 0x2581 ? " " : utf8_of(code); });
    return bytes;
  }
  bool spelled = true;
  for_each_character(name, [&](char32_t code) {
    spelled = spelled && spelled_byte(code) >= 0;
    bytes += static_cast<char>(spelled_byte(code));
  });
  return spelled ? bytes : name;
}

bool Bpe::may_cut(char32_t before, char32_t after) const {
  return words_.split == WordSplit::sentencepiece
             ? !seams_.contains(seam_of(before, after))
             : surely_between_words(words_.split, before, after);
}

// SentencePiece merges across a whole text, but no merge crosses where `may_cut` holds.
std::size_t Bpe::word_length(std::string_view text) const {
  if (words_.split != WordSplit::sentencepiece) return first_word_length(words_.split, text);
  Utf8Character before = first_character(text);
  std::size_t length = before.length;
  while (length < text.size()) {
    const Utf8Character after = first_character(text.substr(length));
    const bool is_letter = after.code >= 'a' && after.code <= 'z';  // not worth a look
    if (!is_letter && may_cut(before.code, after.code)) break;
    length += after.length;
    before = after;
  }
  return length;
}

std::size_t Bpe::slot_of(std::int32_t left, std::int32_t right) const {
  const std::uint64_t key = (static_cast<std::uint64_t>(left) << 24U) + right;
  for (std::size_t slot = (key * 0x9e3779b97f4a7c15) >> 40U;; ++slot) {
    slot &= rules_.size() - 1;
    const Rule& rule = rules_[slot];
    if (rule.rank < 0 || (rule.left == left && rule.right == right)) return slot;
  }
}

void Bpe::split_into_symbols(std::string_view word, Scratch& scratch) const {
  scratch.symbols.clear();
  const auto add = [&](std::int32_t id) {
    const auto index = static_cast<std::int32_t>(scratch.symbols.size());
    scratch.symbols.push_back({id, index - 1, index + 1});
  };
  for (std::size_t at = 0; at < word.size(); ++at) {
    if (!character_ids_.empty() && !continues_character(word[at])) {
      const Utf8Character character = first_character(word.substr(at));
      if (const auto found = character_ids_.find(character.code); found != character_ids_.end()) {
        add(found->second);
        at += character.length - 1;
        continue;
      }
    }
    const auto byte = static_cast<std::uint8_t>(word[at]);
    if (byte_ids_[byte] >= 0) {
      add(byte_ids_[byte]);
    } else if (!words_.drops_controls || !is_control_byte(byte)) {
      throw InputError(fmt::format(
          "the tokenizer has no token for the byte 0x{:02x} in {}; use one with all 256 bytes",
          byte, excerpt(word)));
    }
  }
}

void Bpe::append_word(std::string_view word, Scratch& scratch,
                      std::vector<std::int32_t>& ids) const {
  if (word.size() > max_word_bytes) throw InputError("a word is over 1 GiB long; break it up");
  if (words_.ignores_merges) {
    const auto found = whole_words_.find(std::string(word));
    if (found != whole_words_.end()) return ids.push_back(found->second);
  }
  split_into_symbols(word, scratch);
  auto& symbols = scratch.symbols;
  auto& pairs = scratch.pairs;
  const auto end = static_cast<std::int32_t>(symbols.size());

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
    const std::string_view word = text.substr(0, word_length(text));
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
