#include <set>
#include <system_error>
#include <utility>

#include <millrace/base/detail/utf8.hpp>
#include <millrace/datasets/formats/pickle.hpp>
#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/text/vocabulary.hpp>

namespace millrace::detail {

std::optional<Tokenizer> read_nanogpt_meta(const std::filesystem::path& folder) {
  using Kind = PickleValue::Kind;
  const std::filesystem::path file = folder / "meta.pkl";
  std::error_code ignored;
  if (!std::filesystem::exists(file, ignored)) return std::nullopt;
  const Bytes bytes = InputFile(file).read_all(64);
  const Pickle pickle(as_text(bytes), file);
  const PickleValue* table = pickle.root().find("itos");
  if (table == nullptr) return std::nullopt;

  const auto require = [&](bool sound) {
    if (sound) return;
    refuse(file,
           "its `itos` does not give each id from 0 a character of its own; prepare the data "
           "again, or train on its text");
  };
  const bool is_dict = table->kind == Kind::dict;
  require(is_dict || table->kind == Kind::list);
  Vocabulary vocabulary;
  vocabulary.names.resize(table->items.size() / (is_dict ? 2 : 1));
  std::set<std::string_view> seen;
  for (std::int64_t i = 0; i < std::ssize(vocabulary.names); ++i) {
    require(!is_dict || table->items[2 * i]->kind == Kind::integer);
    const std::int64_t id = is_dict ? table->items[2 * i]->number : i;
    const std::string_view name = table->items[is_dict ? 2 * i + 1 : i]->text;
    require(id >= 0 && id < std::ssize(vocabulary.names) && vocabulary.names[id].empty() &&
            !name.empty() && seen.insert(name).second);
    const Utf8Character character = first_character(name);
    require(character.whole() && character.length == name.size());
    vocabulary.names[id] = name;
  }
  add_character_specials(vocabulary);
  return make_tokenizer(std::move(vocabulary));
}

}  // namespace millrace::detail
