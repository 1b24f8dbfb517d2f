#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/text/jinja.hpp>

namespace millrace::detail {
namespace {
using Json = nlohmann::json;

constexpr std::size_t max_template_bytes = 1U << 20U, max_rendered_bytes = 128U << 20U;
/// The memory for a template's values, besides a multiple of what it is given.
constexpr std::size_t least_template_room = 16U << 20U;
constexpr int max_template_depth = 64, max_template_steps = 1'000'000;

/// Text, `{{ body }}` or `{% keyword body %}`.
struct TemplatePart {
  enum class Kind : std::uint8_t { text, output, statement };

  Kind kind;
  std::string_view body;
  std::string_view keyword;
};

/// Where the closing mark is of the tag that `text` starts with.
std::size_t end_of_tag(std::string_view text) {
  const std::string_view mark = text[1] == '{' ? "}}" : text[1] == '%' ? "%}" : "#}";
  for (std::size_t at = 2, braces = 0; at < text.size(); ++at) {
    if (braces == 0 && text.substr(at).starts_with(mark)) return at;
    if (text[1] == '#') continue;
    if (text[at] == '"' || text[at] == '\'') at += jinja_string_length(text.substr(at)) - 1;
    if (text[at] == '{') ++braces;
    if (text[at] == '}' && braces > 0) --braces;
  }
  throw InputError("has a tag with no end: " + excerpt(text));
}

std::size_t start_of_tag(std::string_view text) {
  std::size_t at = text.find('{');
  while (at != std::string::npos && !is_one_of(text.substr(at, 2), {"{{", "{%", "{#"})) {
    at = text.find('{', at + 1);
  }
  return at;
}

/// `text` comes before a block tag, which takes its own indentation along.
std::string_view without_indentation(std::string_view text, bool starts_line) {
  const std::size_t line = text.rfind('\n') + 1;
  const bool is_indented = (line > 0 || starts_line) && jinja_stripped(text.substr(line)).empty();
  return is_indented ? text.substr(0, line) : text;
}

TemplatePart part_of_tag(char kind, std::string_view body) {
  body = jinja_stripped(body);
  if (kind == '{') return {TemplatePart::Kind::output, body};
  const std::size_t end =
      std::min(body.find_first_not_of("abcdefghijklmnopqrstuvwxyz"), body.size());
  return {TemplatePart::Kind::statement, jinja_stripped(body.substr(end)), body.substr(0, end)};
}

std::vector<TemplatePart> template_parts(std::string_view rest) {
  if (rest.ends_with('\n')) rest.remove_suffix(1);
  std::vector<TemplatePart> parts;
  bool starts_line = true;
  for (std::size_t start = 0; (start = start_of_tag(rest)) != std::string::npos;) {
    std::string_view text = rest.substr(0, start);
    rest.remove_prefix(start);
    const char kind = rest[1];
    const std::size_t end = end_of_tag(rest);
    std::string_view body = rest.substr(2, end - 2);
    const auto is_sign = [](char sign) { return sign == '-' || sign == '+'; };
    const char before = !body.empty() && is_sign(body.front()) ? body.front() : ' ';
    body.remove_prefix(before == ' ' ? 0 : 1);
    const char after = !body.empty() && is_sign(body.back()) ? body.back() : ' ';
    body.remove_suffix(after == ' ' ? 0 : 1);

    if (before == '-') text = jinja_stripped(text, false, true);
    if (before == ' ' && kind != '{') text = without_indentation(text, starts_line);
    parts.push_back({TemplatePart::Kind::text, text});
    if (kind != '#') parts.push_back(part_of_tag(kind, body));
    rest.remove_prefix(end + 2);
    starts_line = after == ' ' && kind != '{' && rest.starts_with('\n');
    rest = after == '-' ? jinja_stripped(rest, true, false) : rest.substr(starts_line ? 1 : 0);
  }
  parts.push_back({TemplatePart::Kind::text, rest});
  return parts;
}

class TemplateRun {
 public:
  TemplateRun(std::string_view source, Json variables)
      : parts_(template_parts(source)), room_(least_template_room + (32 * jinja_bytes(variables))) {
    scopes_.push_back(std::move(variables));
  }

  std::string text() && {
    run(0, parts_.size(), 0);
    return std::move(text_);
  }

 private:
  Json evaluate(std::string_view expression) const {
    return evaluate_jinja(expression, scopes_, room_);
  }

  void hold(std::size_t bytes) {
    held_ += static_cast<std::int64_t>(bytes);
    if (held_ > 0) check_jinja_room(held_, room_);
  }
  void release(std::size_t bytes) { held_ -= static_cast<std::int64_t>(bytes); }

  void store(Json& object, const std::string& name, Json value) {
    if (object.contains(name)) release(name.size() + jinja_bytes(object[name]));
    hold(name.size() + jinja_bytes(value));
    object[name] = std::move(value);
  }

  /// The next `elif`, `else` or end of the block that the part `from` opens or continues.
  std::size_t next_clause(std::size_t from) const {
    for (std::size_t at = from + 1, depth = 0; at < parts_.size(); ++at) {
      const std::string_view keyword = parts_[at].keyword;
      const bool ends = keyword == "endif" || keyword == "endfor";
      if (depth == 0 && (ends || keyword == "elif" || keyword == "else")) return at;
      if (keyword == "if" || keyword == "for") ++depth;
      if (ends) --depth;
    }
    throw InputError("has a block with no end: " + excerpt(parts_[from].body));
  }

  void run(std::size_t first, std::size_t end, int depth) {
    if (depth > max_template_depth) jinja_lacks("blocks that are nested over 64 deep");
    for (std::size_t at = first; at < end; ++at) {
      const auto& [kind, body, keyword] = parts_[at];
      if (++steps_ > max_template_steps || text_.size() > max_rendered_bytes) {
        jinja_lacks("over a million steps or 128 MiB for one conversation");
      }
      if (kind != TemplatePart::Kind::statement) {
        text_ += kind == TemplatePart::Kind::text ? std::string(body) : jinja_text(evaluate(body));
      } else if (keyword == "if") {
        at = run_if(at, depth + 1);
      } else if (keyword == "for") {
        at = run_for(at, depth + 1);
      } else if (keyword == "set") {
        assign(body);
      } else if (keyword != "generation" && keyword != "endgeneration") {  // these print nothing
        jinja_lacks("the tag " + excerpt(keyword));
      }
    }
  }

  /// These two return the part that ends the block.
  std::size_t run_if(std::size_t at, int depth) {
    for (bool is_done = false; !parts_[at].keyword.starts_with("end"); at = next_clause(at)) {
      if (is_done) continue;
      is_done = parts_[at].keyword == "else" || jinja_truth(evaluate(parts_[at].body));
      if (is_done) run(at + 1, next_clause(at), depth);
    }
    return at;
  }

  std::size_t run_for(std::size_t at, int depth) {
    const std::string_view body = parts_[at].body;
    const std::size_t in = body.find(" in ");
    const std::size_t end = next_clause(at);
    const auto refuse_loop = [&] { jinja_lacks("the loop " + excerpt(body)); };
    if (in == std::string::npos || body.find(',') < in || body.find(" if ") != std::string::npos ||
        parts_[end].keyword != "endfor") {
      refuse_loop();
    }
    const Json items = evaluate(body.substr(in + 4));
    if (!items.is_array() && !items.is_discarded()) refuse_loop();
    const std::int64_t count = items.is_array() ? std::ssize(items) : 0;
    hold(jinja_bytes(items));
    for (std::int64_t i = 0; i < count; ++i) {
      Json& scope = scopes_.emplace_back();
      scope[std::string(jinja_stripped(body.substr(0, in)))] = items[i];
      scope["loop"] = {{"index", i + 1},         {"index0", i},
                       {"revindex", count - i},  {"first", i == 0},
                       {"last", i == count - 1}, {"revindex0", count - i - 1},
                       {"length", count}};
      if (i > 0) scope["loop"]["previtem"] = items[i - 1];
      if (i + 1 < count) scope["loop"]["nextitem"] = items[i + 1];
      hold(jinja_bytes(scope));
      run(at + 1, end, depth);
      release(jinja_bytes(scopes_.back()));
      scopes_.pop_back();
    }
    release(jinja_bytes(items));
    return end;
  }

  /// `name = value` lasts for one turn of a loop, and `space.name = value` as long as the space.
  void assign(std::string_view body) {
    const std::size_t sign = body.find('=');
    const std::string name(jinja_stripped(body.substr(0, sign)));
    const auto refuse_set = [&] { jinja_lacks("the assignment " + excerpt(body)); };
    if (sign == std::string::npos || name.find_first_of(",[( ") != std::string::npos) refuse_set();
    Json value = evaluate(body.substr(sign + 1));
    if (!is_modest(value))
      jinja_lacks("a value that is nested over 64 deep, or has a million parts");
    const std::size_t dot = name.find('.');
    if (dot == std::string::npos) {
      store(scopes_.back(), name, std::move(value));
      return;
    }
    for (Json& scope : scopes_ | std::views::reverse) {
      const auto space = scope.find(name.substr(0, dot));
      if (space == scope.end()) continue;
      if (!space->is_object()) break;
      store(*space, name.substr(dot + 1), std::move(value));
      return;
    }
    refuse_set();
  }

  /// Its parts count as steps, since a loop could double a value again and again.
  bool is_modest(const Json& value, int depth = 0) {
    if (depth > max_template_depth || ++steps_ > max_template_steps) return false;
    return !value.is_structured() || std::all_of(value.begin(), value.end(), [&](const Json& part) {
      return is_modest(part, depth + 1);
    });
  }

  std::vector<TemplatePart> parts_;
  std::size_t room_;
  /// The bytes by which the variables and the loops have grown.
  std::int64_t held_ = 0;
  JinjaScopes scopes_;
  std::string text_;
  int steps_ = 0;
};

}  // namespace

std::string render_jinja(std::string_view source, Json variables) {
  if (source.size() > max_template_bytes) jinja_lacks("over 1 MiB of text");
  // Jinja reads every kind of line break as LF.
  std::string lines;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) lines += source[at] == '\r' ? '\n' : source[at];
  }
  return TemplateRun(lines, std::move(variables)).text();
}

}  // namespace millrace::detail
