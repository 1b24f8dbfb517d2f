#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/folders/false_classes.hpp>
#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/folders/splits.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;

/// A subfolder with images, which would become a class.
struct Subtree {
  std::string name;
  std::int64_t images = 0;
  /// Where its images part into subfolders that may be classes. It has no `folders` if they do not.
  Folder inner;
  bool is_class = false;
};

/// As `2019` and `2020-05-17`.
bool starts_with_year(const std::string& name) {
  return (name.starts_with("19") || name.starts_with("20")) &&
         std::min(name.find_first_not_of("0123456789"), name.size()) == 4;
}

/// `counts` are of the images in each folder of the subtree, as `FileList` gives them.
Subtree subtree_of(const fs::path& root, const std::string& name,
                   const std::map<std::string, std::int64_t>& counts) {
  Subtree tree{.name = name};
  std::vector<std::string> leaves;
  std::int64_t in_leaves = 0;
  for (auto at = counts.begin(); at != counts.end(); ++at) {
    tree.images += at->second;
    if (std::next(at) != counts.end() && std::next(at)->first.starts_with(at->first)) continue;
    leaves.push_back(at->first);
    in_leaves += at->second;
  }
  if (leaves.size() < 2 || 2 * in_leaves <= tree.images) return tree;
  const auto shared = std::ranges::mismatch(leaves[0], leaves.back()).in1 - leaves[0].begin();
  const std::size_t start = leaves[0].rfind('/', shared - 1) + 1;
  std::set<std::string> names;
  for (const auto& leaf : leaves) names.insert(leaf.substr(start, leaf.find('/', start) - start));
  tree.inner = {.path = root / leaves[0].substr(0, start - 1),
                .folders = {names.begin(), names.end()}};
  return tree;
}

class ClassFolderCheck {
 public:
  ClassFolderCheck(const Folder& folder, const FileList& files, const ClassMap* classes,
                   const TextDecoding& decoding)
      : outer_{.path = folder.path}, classes_(classes), decoding_(decoding), images_(files.size()) {
    std::map<std::string, std::map<std::string, std::int64_t>> counts;
    for (const auto& [path, count] : files.count_by_folder()) {
      counts[path.substr(0, path.find('/'))].emplace(path, count);
    }
    for (const auto& [name, within] : counts) {
      outer_.folders.push_back(name);
      trees_.push_back(subtree_of(folder.path, name, within));
      trees_.back().is_class = is_known(name);
    }
  }

  /// The folders to leave out, each with the reason.
  std::map<std::string, std::string> find() const {
    std::map<std::string, std::string> found;
    if (trees_.size() < 2) return found;
    const bool are_known = std::ranges::any_of(trees_, &Subtree::is_class);
    std::vector<const Subtree*> doubtful;
    for (const Subtree& tree : trees_) {
      if (tree.is_class) continue;
      const bool repeats = have_same_subfolders(tree.inner, outer_);
      if (repeats && is_copy(tree)) {
        found[tree.name] = "it is a copy of the class folders beside it";
      } else if (!are_known && (repeats || may_be_wrapper(tree))) {
        refuse_wrapper(tree);
      } else if (repeats || is_named_as_no_class(tree.name)) {
        doubtful.push_back(&tree);
      }
    }
    if (!found.empty()) return found;
    if (!are_known) refuse_repeated_subfolders();
    for (const Subtree* tree : doubtful) {
      if (!are_known) refuse_loose(*tree);
      found[tree->name] = "it is not among the classes";
    }
    return found;
  }

 private:
  bool is_known(const std::string& name) const {
    return classes_ != nullptr && classes_->contains(name_as_text(name, outer_.path, decoding_));
  }

  /// Whether each image has a twin of the same path and size in the folders outside.
  bool is_copy(const Subtree& tree) const {
    const FileList files = images_below(tree.inner.path);
    for (std::int64_t i = 0; i < files.size(); ++i) {
      const std::string path = files.relative_path(i);
      if (tree::file_size(tree.inner.path / path) != tree::file_size(outer_.path / path))
        return false;
    }
    return true;
  }

  static bool may_hold_classes(const Subtree& tree) {
    const std::vector<std::string>& names = tree.inner.folders;
    return !std::ranges::all_of(names, starts_with_year) && !are_portions(names);
  }

  bool may_be_wrapper(const Subtree& tree) const {
    if (!may_hold_classes(tree)) return false;
    const auto says_images = [](const std::string& name) { return NameMeaning(name).says_images; };
    const bool dwarfs_the_rest =
        tree.images > (images_ - tree.images) * std::ssize(tree.inner.folders);
    return dwarfs_the_rest || tree.name == absolute_folder(outer_.path).filename() ||
           (says_images(tree.name) && !std::ranges::all_of(outer_.folders, says_images)) ||
           std::ranges::any_of(tree.inner.folders, [&](auto& name) { return is_known(name); });
  }

  bool is_named_as_no_class(const std::string& name) const {
    const NameMeaning meaning(name);
    const auto is_other_split = [&](const std::string& other) {
      return NameMeaning(other).is_split() && NameMeaning(other).role != meaning.role;
    };
    if (!names_loose_images(name)) {
      return meaning.is_split() && std::ranges::any_of(outer_.folders, is_other_split);
    }
    const auto is_alike = [&](auto& other) { return name_words(other) == name_words(name); };
    // As `invalid` beside `valid`.
    const auto is_opposite = [&](const std::string& other) {
      return meaning.is_split() && other != name && lower_case(other).ends_with(lower_case(name));
    };
    return !std::ranges::all_of(outer_.folders, is_alike) &&
           std::ranges::none_of(outer_.folders, is_opposite);
  }

  std::string others_than(const Subtree& tree) const {
    std::vector<std::string> names = outer_.folders;
    std::erase(names, tree.name);
    return some_of(names);
  }

  [[noreturn]] void refuse_wrapper(const Subtree& tree) const {
    refuse(outer_.path,
           "{} may hold the classes ({}), or be one beside {}; pass --data {}, or list the outer "
           "folders that are classes in a file for --classes",
           tree.name, some_of(tree.inner.folders), others_than(tree), tree.inner.path.string());
  }

  [[noreturn]] void refuse_loose(const Subtree& tree) const {
    refuse(outer_.path,
           "{} may hold images with no labels, or be a class beside {}; list the classes in a file "
           "for --classes, or name a folder that holds only them with --data",
           tree.name, others_than(tree));
  }

  void refuse_repeated_subfolders() const {
    // The first few stand for all, which may be thousands.
    const std::ptrdiff_t compared = std::min<std::ptrdiff_t>(std::ssize(trees_), 8);
    const auto end = trees_.begin() + compared;
    for (auto one = trees_.begin(); one != end; ++one) {
      const auto count = std::count_if(trees_.begin(), end, [&](const Subtree& other) {
        return have_same_subfolders(one->inner, other.inner);
      });
      if (count < 2 || 2 * count < compared || !may_hold_classes(*one)) continue;
      refuse(outer_.path,
             "its folders ({}) hold the same subfolders ({}), so either may be the classes; name "
             "one with --data, such as {}, and any other split with --val-data, or list the outer "
             "ones in a file for --classes",
             some_of(outer_.folders), some_of(one->inner.folders), one->inner.path.string());
    }
  }

  /// With only the subfolders that have images.
  Folder outer_;
  const ClassMap* classes_;
  const TextDecoding& decoding_;
  std::int64_t images_;
  std::vector<Subtree> trees_;
};

}  // namespace

bool set_false_classes_aside(Folder& folder, const FileList& files, const ClassMap* classes,
                             const TextDecoding& decoding) {
  const auto found = ClassFolderCheck(folder, files, classes, decoding).find();
  for (const auto& [name, why] : found) {
    folder.ignored.add_folder(folder.path / name, why);
    std::erase(folder.folders, name);
  }
  return !found.empty();
}

}  // namespace millrace::detail::layouts
