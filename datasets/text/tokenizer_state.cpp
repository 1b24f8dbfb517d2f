#include <algorithm>
#include <utility>

#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/text/tokenizer_state.hpp>

namespace millrace {
namespace {

/// True only if one of GPT-2's words ends between these two characters, and the text on each side
/// splits as it would alone. It knows the common cases, not all.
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
  return detail::short_digest(all);
}

}  // namespace

Tokenizer::State::State(detail::Vocabulary from)
    : vocabulary(std::move(from)),
      fingerprint(vocabulary_fingerprint(vocabulary)),
      bytes(vocabulary.names) {
  if (vocabulary.kind == TokenizerKind::bpe) {
    bpe_.emplace(vocabulary);
    for (std::string& token : bytes) token = detail::bytes_of_bpe_name(token);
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

void Tokenizer::State::append_plain(std::string_view text, std::vector<std::int32_t>& ids) const {
  if (bpe_) return bpe_->append(text, ids);
  detail::for_each_character(text, [&](char32_t code) {
    ids.push_back(code < character_ids_.size() ? character_ids_[code] : vocabulary.special.unknown);
  });
}

void Tokenizer::State::append(std::string_view text, std::vector<std::int32_t>& ids) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::int32_t id = added_at_start({&text[at], text.size() - at});
    if (id < 0) {
      ++at;
      continue;
    }
    append_plain(text.substr(done, at - done), ids);
    ids.push_back(id);
    done = at += bytes[id].size();
  }
  append_plain(text.substr(done), ids);
}

std::size_t Tokenizer::State::last_cut(std::string_view text, std::size_t searched) const {
  const auto splits_added_token = [&](std::size_t cut) {
    for (std::size_t start = cut - std::min(cut, longest_added_); start < cut; ++start) {
      const std::int32_t id = added_at_start(text.substr(start));
      if (id >= 0 && start + bytes[id].size() > cut) return true;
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
        !bpe_ || surely_between_words(detail::first_character(text.substr(before)).code,
                                      detail::first_character(text.substr(cut)).code);
    if (between_words && !splits_added_token(cut)) return cut;
  }
  return 0;
}

}  // namespace millrace
