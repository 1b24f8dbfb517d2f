#include <algorithm>
#include <set>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/folders/splits.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;

Folder contents_of_split(const fs::path& path) {
  std::vector<fs::path> places;
  return look_through_wrappers(list_folder(path), nullptr, places);
}

/// A subfolder with a split's word in its name.
struct SplitFolder {
  std::string name;
  NameMeaning meaning;
  /// Its name says nothing else, or another split has the same other words.
  bool is_evident = false;

  /// Whether a class could be called so too, as `train` and `test` are.
  bool is_bare() const {
    return same_letters(name, name_words(name).at(0)) && !is_one_of(name, {"val", "validation"});
  }
};

class SplitFinder {
 public:
  SplitFinder(const Folder& folder, const ClassMap* classes) : folder_(folder), classes_(classes) {
    for (const auto& name : folder.folders) {
      const NameMeaning meaning(name);
      if (meaning.role != SplitRole::none) named_.push_back({name, meaning});
    }
    for (SplitFolder& one : named_) {
      one.is_evident =
          one.meaning.is_split() || std::ranges::any_of(named_, [&](auto& other) {
            return other.meaning.role != one.meaning.role && other.meaning.rest == one.meaning.rest;
          });
    }
    std::erase_if(named_, [](auto& one) { return one.meaning.is_fragment && !one.is_evident; });
    if (named_.empty()) return;
    others_ = subfolders_with_images(folder, folder.folders.size());
    for (const SplitFolder& one : named_) std::erase(others_, one.name);
  }

  bool is_divided(bool has_table) const {
    if (named_.empty()) return false;
    const std::size_t roles = count_roles(false);
    for (const SplitFolder& one : named_) {
      if (!(one.is_evident || roles > 1) || !holds_class_folders(folder_.path / one.name)) continue;
      if (!one.is_evident && count_roles(true) == 0 && others_.size() > named_.size()) continue;
      const Folder classes = contents_of_split(folder_.path / one.name);
      const auto strangers = std::ranges::count_if(others_, [&](const std::string& name) {
        return !have_same_subfolders(classes, contents_of_split(folder_.path / name));
      });
      if (strangers > (roles > 1 ? std::ssize(named_) : 0)) {
        require_known_classes(one);
        return false;
      }
      return true;
    }
    return are_flat_splits(has_table);
  }

  /// The folder of a split, or nothing. Of several, one with a plainer name wins.
  fs::path choose(SplitRole role) const {
    std::vector<std::pair<int, std::string>> ranked;
    for (const SplitFolder& one : named_) {
      if (one.meaning.role != role) continue;
      const int plainness = (name_words(one.name) == std::vector{lower_case(one.name)} ? 2 : 0) +
                            (one.is_evident ? 1 : 0);
      ranked.emplace_back((holds_images(folder_.path / one.name) ? -4 : 0) - plainness, one.name);
    }
    if (ranked.empty()) return {};
    std::ranges::sort(ranked);
    if (role == SplitRole::train && ranked.size() > 1 && ranked[0].first == ranked[1].first) {
      refuse(folder_.path,
             "has several training folders, such as {} and {}; name one with --data, or, if the "
             "folders are classes, list them in a file for --classes",
             ranked[0].second, ranked[1].second);
    }
    return folder_.path / ranked[0].second;
  }

 private:
  std::size_t count_roles(bool only_evident) const {
    std::set<SplitRole> roles;
    for (const SplitFolder& one : named_) {
      if (one.is_evident || !only_evident) roles.insert(one.meaning.role);
    }
    return roles.size();
  }

  /// Folders that hold the images themselves look just as classes do, so only names can tell.
  bool are_flat_splits(bool has_table) const {
    if (others_.empty()) {
      return count_roles(false) > 1 || std::ranges::all_of(named_, &SplitFolder::is_evident);
    }
    const std::size_t roles = count_roles(true);
    const auto clear = std::ranges::find_if(named_, [&](const SplitFolder& one) {
      // Among `bus_images` and `car_images`, `train_images` is one more class.
      const auto is_alike = [&](const std::string& other) {
        return !one.meaning.rest.empty() &&
               NameMeaning(other).rest.find(one.meaning.rest) != std::string::npos;
      };
      return one.is_evident && !one.is_bare() &&
             (roles > 1 || std::ranges::none_of(others_, is_alike));
    });
    const bool is_clear = clear != named_.end();
    if (roles > 2 || (roles > 1 && (is_clear || has_table))) return true;
    if (roles == 1 && has_table && others_.size() == 1) return true;
    // Classes are often numbered, as in `07_train`.
    if (is_clear && (!clear->meaning.rest.empty() || clear->meaning.role != SplitRole::train)) {
      require_known_classes(*clear);
    }
    return false;
  }

  void require_known_classes(const SplitFolder& one) const {
    const auto is_known = [&](const std::string& name) { return classes_->contains(name); };
    if (classes_ != nullptr && std::ranges::any_of(others_, is_known)) return;
    refuse(folder_.path,
           "{} may be a split, or a class beside {}; name the folder that holds only the classes "
           "with --data, or list them in a file for --classes",
           one.name, some_of(others_));
  }

  const Folder& folder_;
  const ClassMap* classes_;
  std::vector<SplitFolder> named_;
  /// The other subfolders with images.
  std::vector<std::string> others_;
};

}  // namespace

bool holds_class_folders(const fs::path& path) {
  const Folder folder = contents_of_split(path);
  return folder.folders.size() > std::max<std::size_t>(folder.images.size(), 1);
}

bool have_same_subfolders(const Folder& a, const Folder& b) {
  const auto shared = std::ranges::count_if(
      a.folders, [&](const auto& name) { return std::ranges::binary_search(b.folders, name); });
  return shared > 1 && 2 * shared >= std::min(std::ssize(a.folders), std::ssize(b.folders));
}

void find_splits(const Folder& folder, bool has_table, const ClassMap* classes,
                 FolderLayout& layout) {
  const SplitFinder finder(folder, classes);
  layout.divided = finder.is_divided(has_table);
  if (!layout.divided) return;
  layout.train = finder.choose(SplitRole::train);
  layout.val = finder.choose(SplitRole::val);
  layout.test = finder.choose(SplitRole::test);
  layout.ignored.add_loose_images(folder.path, folder.images);
  for (const auto& name : folder.folders) {
    const fs::path path = folder.path / name;
    if (path == layout.train || path == layout.val || path == layout.test) continue;
    const bool has_images = holds_images(path);
    layout.ignored.add_folder(path, has_images ? "it is not the training, validation or test folder"
                                               : "it holds no images");
    if (!has_images) layout.places.push_back(path);
  }
}

}  // namespace millrace::detail::layouts
