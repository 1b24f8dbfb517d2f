#include <algorithm>
#include <utility>

#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/text/tokenizer_state.hpp>

namespace millrace {
namespace {

std::string vocabulary_fingerprint(const detail::Vocabulary& vocabulary) {
  std::string all;
  const auto add = [&](std::int64_t number) { all += std::to_string(number) + ' '; };
  add(static_cast<int>(vocabulary.kind));
  add(vocabulary.special.unknown);
  add(vocabulary.special.start);
  add(vocabulary.special.separator);
  add(std::ssize(vocabulary.added));
  for (const auto& token : vocabulary.added) add(token.id);
  add(std::ssize(vocabulary.merges));
  for (const auto& merge : vocabulary.merges) {
    add(merge.left);
    add(merge.right);
  }
  for (const std::string& name : vocabulary.names) {
    add(std::ssize(name));
    all += name;
  }
  // Stored token files hold fingerprints, so that of a tokenizer with no marks must stay as it is.
  if (!vocabulary.marks.empty()) {
    add(std::ssize(vocabulary.marks.start));
    for (const std::int32_t id : vocabulary.marks.start) add(id);
    for (const std::int32_t id : vocabulary.marks.end) add(id);
  }
  if (const detail::WordRules& words = vocabulary.words; words != detail::WordRules{}) {
    all += "words ";
    add(static_cast<int>(words.split));
    add(static_cast<int>(words.prefix));
    add(words.ignores_merges ? 1 : 0);
  }
  return detail::short_digest(all);
}

}  // namespace

Tokenizer::State::State(detail::Vocabulary from)
    : vocabulary(std::move(from)),
      fingerprint(vocabulary_fingerprint(vocabulary)),
      bytes(vocabulary.names) {
  if (vocabulary.kind == TokenizerKind::bpe) {
    bpe_.emplace(vocabulary);
    for (std::string& token : bytes) token = bpe_->bytes_of(token);
  } else {
    for (std::int32_t id = 0; id < std::ssize(bytes); ++id) {
      const auto [code, length, state] = detail::first_character(bytes[id]);
      if (length != bytes[id].size()) continue;
      if (code >= character_ids_.size())
        character_ids_.resize(code + 1, vocabulary.special.unknown);
      character_ids_[code] = id;
    }
  }
  for (const auto& token : vocabulary.added) {
    const std::string& name = bytes[token.id] = vocabulary.names[token.id];
    auto& rivals = added_[static_cast<std::uint8_t>(name[0])];
    const auto is_shorter = [&](const detail::AddedToken& rival) {
      return bytes[rival.id].size() < name.size();
    };
    rivals.insert(std::find_if(rivals.begin(), rivals.end(), is_shorter), token);
    longest_added_ = std::max(longest_added_, name.size());
  }
}

bool Tokenizer::State::unnormalized_starts_within(std::string_view text, std::size_t length) const {
  for (; length > 0; --length, text.remove_prefix(1)) {
    for (const detail::AddedToken& token : added_[static_cast<std::uint8_t>(text[0])]) {
      if (!token.normalized && text.starts_with(bytes[token.id])) return true;
    }
  }
  return false;
}

std::int32_t Tokenizer::State::added_at_start(std::string_view text) const {
  for (const detail::AddedToken& token : added_[static_cast<std::uint8_t>(text[0])]) {
    const std::string& name = bytes[token.id];
    if (!text.starts_with(name)) continue;
    if (!token.normalized || !unnormalized_starts_within(text, name.size())) return token.id;
  }
  return -1;
}

bool Tokenizer::State::needs_space(std::string_view text, bool is_first) const {
  using detail::SpacePrefix;
  const SpacePrefix prefix = vocabulary.words.prefix;
  if (text.empty() || prefix == SpacePrefix::never) return false;
  if (prefix == SpacePrefix::regardless) return true;
  return (is_first || prefix == SpacePrefix::always) && !text.starts_with(' ') &&
         !text.starts_with(detail::space_mark);
}

void Tokenizer::State::append_plain(std::string_view text, std::vector<std::int32_t>& ids) const {
  if (bpe_) return bpe_->append(text, ids);
  detail::for_each_character(text, [&](char32_t code) {
    ids.push_back(code < character_ids_.size() ? character_ids_[code] : vocabulary.special.unknown);
  });
}

void Tokenizer::State::append(std::string_view text, std::vector<std::int32_t>& ids,
                              bool carries_on) const {
  std::size_t done = 0;
  const auto append_up_to = [&](std::size_t end) {
    const std::string_view plain = text.substr(done, end - done);
    if ((done == 0 && carries_on) || !needs_space(plain, done == 0))
      return append_plain(plain, ids);
    append_plain(' ' + std::string(plain), ids);
  };
  for (std::size_t at = 0; at < text.size();) {
    const std::int32_t id = added_at_start({&text[at], text.size() - at});
    if (id < 0) {
      ++at;
      continue;
    }
    append_up_to(at);
    ids.push_back(id);
    done = at += bytes[id].size();
  }
  append_up_to(text.size());
}

std::size_t Tokenizer::State::last_cut(std::string_view text, std::size_t searched) const {
  // Nor may it fall right after one, if a space is put there.
  const std::size_t reach = vocabulary.words.prefix == detail::SpacePrefix::never ? 0 : 1;
  const auto splits_added_token = [&](std::size_t cut) {
    for (std::size_t start = cut - std::min(cut, longest_added_); start < cut; ++start) {
      const std::int32_t id = added_at_start(text.substr(start));
      if (id >= 0 && start + bytes[id].size() + reach > cut) return true;
    }
    return false;
  };
  // An added token that starts before a cut must be in sight to its end, and so must one that
  // starts within it.
  const std::size_t margin = 2 * longest_added_ + 1;
  const std::size_t first = searched - std::min(searched, margin);
  for (std::size_t cut = text.size() - std::min(text.size(), margin); cut > first; --cut) {
    if (detail::continues_character(text[cut])) continue;
    std::size_t before = cut - 1;
    while (detail::continues_character(text[before])) --before;
    const bool between_words =
        !bpe_ || bpe_->may_cut(detail::first_character(text.substr(before)).code,
                               detail::first_character(text.substr(cut)).code);
    if (between_words && !splits_added_token(cut)) return cut;
  }
  return 0;
}

}  // namespace millrace
