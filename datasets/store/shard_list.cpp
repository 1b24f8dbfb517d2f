#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/datasets/store/shard_list.hpp>

namespace millrace::detail {
namespace {

using ListedNames = std::vector<std::string>;

class ListExpander {
 public:
  explicit ListExpander(std::string_view data) : data_(data) {}

  void add(ListedNames& all, std::string_view text, int depth = 0) const {
    if (depth > 16) refuse_list("has braces nested more than 16 deep");
    ListedNames names{""};
    while (!text.empty()) {
      const std::size_t open = std::min(text.find('{'), text.size());
      const std::size_t close = unnested(text, '}', open + 1);
      ListedNames choices;
      if (close < text.size()) choices = choices_in(text.substr(open + 1, close - open - 1), depth);
      const std::string_view before = text.substr(0, choices.empty() ? open + 1 : open);
      text.remove_prefix(choices.empty() ? before.size() : close + 1);
      if (choices.empty()) choices.emplace_back();
      check_count(all.size() + (names.size() * choices.size()));
      ListedNames longer;
      for (std::string& name : names) {
        name += before;
        for (const std::string& choice : choices) longer.push_back(name + choice);
      }
      names = std::move(longer);
    }
    all.insert(all.end(), std::move_iterator(names.begin()), std::move_iterator(names.end()));
  }

 private:
  /// The first `sign` from `at` on that is not within braces; else the size.
  static std::size_t unnested(std::string_view text, char sign, std::size_t at) {
    for (int depth = 0; at < text.size(); ++at) {
      if (depth == 0 && text[at] == sign) return at;
      depth += (text[at] == '{' ? 1 : 0) - (text[at] == '}' ? 1 : 0);
    }
    return text.size();
  }

  /// None if it is neither a list nor a range.
  ListedNames choices_in(std::string_view text, int depth) const {
    if (unnested(text, ',', 0) == text.size()) return range_in(text);
    ListedNames choices;
    for (std::size_t at = 0; at <= text.size();) {
      const std::size_t comma = unnested(text, ',', at);
      add(choices, text.substr(at, comma - at), depth + 1);
      at = comma + 1;
    }
    return choices;
  }

  ListedNames range_in(std::string_view text) const {
    const std::size_t dots = text.find("..");
    if (dots == std::string_view::npos) return {};
    const std::size_t more = std::min(text.find("..", dots + 2), text.size());
    const std::string_view from = text.substr(0, dots);
    const std::string_view to = text.substr(dots + 2, more - dots - 2);
    const auto first = parse_exactly<std::uint64_t>(from);
    const auto last = parse_exactly<std::uint64_t>(to);
    const auto step =
        parse_exactly<std::uint64_t>(more < text.size() ? text.substr(more + 2) : "1");
    if (!first || !last || !step || *step == 0) return {};
    const std::uint64_t steps = (std::max(*first, *last) - std::min(*first, *last)) / *step;
    check_count(steps);
    const auto is_padded = [](std::string_view end) { return end.size() > 1 && end[0] == '0'; };
    const std::size_t width =
        is_padded(from) || is_padded(to) ? std::max(from.size(), to.size()) : 1;
    ListedNames numbers;
    for (std::uint64_t i = 0; i <= steps; ++i) {
      const std::uint64_t number = *first < *last ? *first + (i * *step) : *first - (i * *step);
      numbers.push_back(fmt::format("{:0{}}", number, width));
    }
    return numbers;
  }

  void check_count(std::uint64_t count) const {
    if (count <= most_listed_objects) return;
    refuse_list(fmt::format("stands for more than {} files", most_listed_objects));
  }

  [[noreturn]] void refuse_list(const std::string& problem) const {
    throw InputError(
        fmt::format("{}: {}; check its braces", data_without_credentials(data_), problem));
  }

  std::string_view data_;
};

/// Whether the `::` at `at` is a part of the address that `data` starts with.
bool lies_within_address(std::string_view data, std::size_t at) {
  const std::size_t scheme = data.substr(0, at).find("://");
  if (scheme == std::string_view::npos || is_address(data.substr(at + 2))) return false;
  const std::string_view host = data.substr(scheme + 3, data.find('/', scheme + 3) - scheme - 3);
  const std::size_t last = host.find_last_of("@]");
  return data.find('?') < at || (last != std::string_view::npos && at < scheme + 3 + last);
}

}  // namespace

std::vector<std::string_view> list_parts(std::string_view data) {
  std::vector<std::string_view> parts;
  for (std::size_t at = 0; (at = data.find("::", at)) != std::string_view::npos;) {
    if (lies_within_address(data, at)) {
      at += 2;
      continue;
    }
    parts.push_back(data.substr(0, at));
    data.remove_prefix(at + 2);
    at = 0;
  }
  parts.push_back(data);
  return parts;
}

bool has_unencoded_password(std::string_view address) {
  address.remove_prefix(address.find("://") + 3);
  const std::size_t end = address.find_first_of("/?#");
  std::string_view host = address.substr(0, end);
  host.remove_prefix(host.find_last_of("@]") + 1);
  const std::size_t colon = host.find(':');
  const bool has_no_port =
      colon != std::string_view::npos &&
      (host.ends_with(':') ||
       host.find_first_not_of("0123456789{},.", colon + 1) != std::string_view::npos);
  return has_no_port && address.find('@', end) != std::string_view::npos;
}

std::string address_without_credentials(std::string_view part) {
  const std::size_t scheme = part.find("://");
  if (scheme == std::string_view::npos) return std::string(part);
  std::string_view rest = part.substr(scheme + 3);
  const std::size_t host_end =
      has_unencoded_password(part)
          ? rest.find_first_of("/?#", rest.find('@', rest.find_first_of("/?#")))
          : rest.find_first_of("/?#");
  rest.remove_prefix(rest.substr(0, host_end).rfind('@') + 1);
  // An S3 key may hold a `#`.
  const bool is_s3 = same_letters(part.substr(0, scheme), "s3");
  return fmt::format("{}://{}", part.substr(0, scheme),
                     rest.substr(0, rest.find_first_of(is_s3 ? "?" : "?#")));
}

std::vector<std::string> expand_list(std::string_view data) {
  ListedNames names;
  for (const std::string_view part : list_parts(data)) {
    if (!part.empty()) ListExpander(data).add(names, part);
  }
  return names;
}

}  // namespace millrace::detail
