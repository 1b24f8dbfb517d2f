#include <algorithm>
#include <vector>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/column_names.hpp>

namespace millrace::detail {
namespace {

/// The words of a name such as `store_id` or `PassengerId`; at least one.
std::vector<std::string> words_of_name(std::string_view name) {
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  std::vector<std::string> words{""};
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool parts = std::string_view(" _-.:()[]").find(name[i]) != std::string_view::npos;
    if (parts || (i > 0 && is_capital(name[i]) && is_small(name[i - 1]))) words.emplace_back();
    if (!parts) words.back() += name[i];
  }
  std::erase(words, "");
  if (words.empty()) words.emplace_back();
  return words;
}

/// What stands before the `id` of a word such as `customerid`; empty for any other.
std::string stem_of_id(const std::string& word) {
  const std::string lower = lower_case(word);
  return lower.ends_with("id") ? lower.substr(0, lower.size() - 2) : "";
}

bool is_english_in_id(const std::string& word) {
  const auto words = {"aid",   "bid",    "acid", "covid", "fluid", "grid",  "hybrid",
                      "lipid", "liquid", "mid",  "oid",   "rapid", "solid", "valid"};
  return std::ranges::any_of(words,
                             [&](const char* end) { return lower_case(word).ends_with(end); });
}

}  // namespace

bool names_a_code(const std::string& name) {
  const auto words = words_of_name(name);
  return is_one_of(words.front(), {"id", "zip", "zipcode", "postcode", "postal"}) ||
         is_one_of(words.back(), {"id", "uuid", "guid", "zip", "zipcode"}) ||
         is_one_of(stem_of_id(words.back()),
                   {"account", "case",        "category", "client", "cust",   "customer", "device",
                    "emp",     "employee",    "item",     "job",    "member", "movie",    "object",
                    "order",   "passenger",   "patient",  "person", "player", "product",  "record",
                    "row",     "sample",      "session",  "shop",   "store",  "student",  "subject",
                    "team",    "transaction", "user",     "vendor", "video"});
}

bool may_name_an_id(const std::string& name) {
  const auto words = words_of_name(name);
  return is_one_of(words.back(), {"no", "nr", "num", "number", "key", "#", "sku", "mrn", "isbn",
                                  "ssn", "phone"}) ||
         (!stem_of_id(words.back()).empty() && !is_english_in_id(words.back())) ||
         same_letters(name, "serial") || may_name_an_index(name);
}

bool names_an_index(const std::string& name) {
  return name.starts_with("Unnamed: 0") ||
         is_one_of(name, {"...1", "level_0", "__index_level_0__"});
}

bool may_name_an_index(const std::string& name) {
  return name.starts_with("Unnamed: ") || name.starts_with("...") ||
         is_one_of(name, {"index", "idx", "row", "rownames"});
}

bool names_an_axis(const std::string& name) {
  return name == "x" || std::ranges::any_of(words_of_name(name), [](const std::string& word) {
           return is_one_of(word, {"t",       "time",   "timestamp", "year",   "years",   "yr",
                                   "quarter", "month",  "months",    "week",   "weeks",   "day",
                                   "days",    "hour",   "hours",     "minute", "minutes", "second",
                                   "seconds", "period", "step",      "epoch",  "age"});
         });
}

}  // namespace millrace::detail
