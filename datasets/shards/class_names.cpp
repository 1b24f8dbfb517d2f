#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/formats/class_list.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/in_parallel.hpp>
#include <millrace/datasets/io/text_file.hpp>
#include <millrace/datasets/shards/class_names.hpp>
#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/shards/shard_stream.hpp>

namespace millrace::detail {
namespace {

constexpr std::array names_of_class_lists{"synset_words.txt", "LOC_synset_mapping.txt",
                                          "classes.txt",      "classnames.txt",
                                          "class_names.txt",  "_info.json"};

std::vector<ImageClass> classes_in_info(std::string_view text) {
  const nlohmann::json info = json_or_null(text);
  std::vector<ImageClass> classes;
  for (const char* key : {"classes", "class_names", "label_names"}) {
    if (!info.contains(key) || !info[key].is_array() || !classes.empty()) continue;
    for (const auto& name : info[key]) {
      classes.push_back({name.is_string() ? name.get<std::string>() : name.dump()});
    }
  }
  return classes;
}

/// The first shard's folder and those above it, as far as the root, or a split's parent.
std::vector<std::string> folders_with_lists(const ShardSet& set) {
  std::vector<std::string> folders;
  for (std::string_view folder = set.splits.begin()->second[0]->name();;) {
    folder = folder.substr(0, folder.rfind('/') + 1);
    folders.emplace_back(folder);
    if (folder.empty()) return folders;
    const bool is_top = folder.size() <= set.root.size();
    folder.remove_suffix(1);
    if (is_top && !layouts::NameMeaning(last_part(folder)).is_split()) return folders;
  }
}

}  // namespace

ObjectPtr find_object(const Object& shard, const std::string& name) try {
  const std::vector<ObjectPtr> found =
      list_objects(shard.with_login(name), [](std::string_view) { return false; });
  return found.size() == 1 ? found[0] : nullptr;
} catch (const InputError&) {
  return nullptr;
}

std::vector<ImageClass> classes_beside(const ShardSet& set, const TextDecoding& decoding) {
  constexpr std::int64_t most_bytes = std::int64_t{max_class_list_mebibytes} << 20U;
  const Object& shard = *set.splits.begin()->second[0];
  for (const std::string& folder : folders_with_lists(set)) {
    std::array<ObjectPtr, names_of_class_lists.size()> lists;
    in_parallel(lists.size(), is_address(folder) ? lists.size() : 1, [&](std::size_t i) {
      lists.at(i) = find_object(shard, folder + names_of_class_lists.at(i));
    });
    for (const ObjectPtr& list : lists) {
      if (!list) continue;
      if (list->size() > most_bytes) {
        refuse(list->name(), "is larger than the limit of {} MiB; name a class list with --classes",
               max_class_list_mebibytes);
      }
      const std::string bytes = start_of(*list, most_bytes);
      // Some servers answer every address with a page.
      if (list->is_remote() && !kind_of_file(bytes).empty()) continue;
      const std::string text = to_utf8(bytes, list->name(), decoding);
      std::vector<ImageClass> classes = is_named_as_json(list->name())
                                            ? classes_in_info(text)
                                            : parse_class_list(text, list->name());
      if (classes.empty()) continue;
      notice(fmt::format("The names of the classes come from {}", list->name()));
      return classes;
    }
  }
  return {};
}

}  // namespace millrace::detail
