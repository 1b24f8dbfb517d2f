#include <algorithm>
#include <array>
#include <set>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/folders/annotations.hpp>
#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/image_codec.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;
using Stems = std::set<std::string>;

/// The stem of the image that a file is, or is the mask of: "a" for `a.jpg` and `a_mask_2.png`.
std::string stem_of_subject(const std::string& file) {
  std::string stem = lower_case(fs::path(file).stem().string());
  for (const char* ending : {"_mask", "-mask", "_seg", "_gt"}) {
    if (const auto at = stem.rfind(ending); at != std::string::npos) return stem.substr(0, at);
  }
  return stem;
}

Stems stems_in(const FileList& files) {
  Stems stems;
  for (std::int64_t i = 0; i < files.size(); ++i)
    stems.insert(stem_of_subject(files.relative_path(i)));
  return stems;
}

bool lie_mostly_in(const Stems& some, const Stems& all) {
  const auto is_there = [&](const std::string& stem) { return all.contains(stem); };
  return 2 * std::ranges::count_if(some, is_there) > std::ssize(some);
}

/// A mask is grey or has a palette.
bool starts_with_colour_image(const FileList& files) try {
  const Record record = files.get(0);
  const Image image = EncodedImage(record.bytes, record.name).decode();
  std::set<std::array<std::uint8_t, 3>> colours;
  for (std::size_t at = 0; at < image.pixels.size() && colours.size() <= 256; at += 3) {
    colours.insert({image.pixels[at], image.pixels[at + 1], image.pixels[at + 2]});
  }
  return colours.size() > 256;
} catch (const InputError&) {
  return false;
}

/// Whether the files in `name` are named after the images in `folder` and its `siblings`.
bool follows_other_images(const Folder& folder, const std::string& name,
                          const std::vector<std::string>& siblings) {
  const Folder inner = list_folder(folder.path / name);
  if (inner.folders.size() > 1 && std::ranges::includes(siblings, inner.folders)) return true;
  Stems subjects;
  for (const auto& image : folder.images) subjects.insert(stem_of_subject(image));
  for (const auto& sibling : siblings) {
    Stems stems = stems_in(images_below(folder.path / sibling));
    // Where each class numbers its files anew, equal names mean nothing.
    if (lie_mostly_in(stems, subjects)) return false;
    subjects.merge(stems);
  }
  const FileList files = images_below(inner.path);
  return lie_mostly_in(stems_in(files), subjects) && !starts_with_colour_image(files);
}

/// `with_mask` and `face mask` are classes, but `lung_masks` may be what it says.
bool may_be_annotation(const std::string& name) {
  const NameMeaning meaning(name);
  return meaning.annotates ||
         (meaning.may_annotate && (meaning.is_generic || meaning.rest.ends_with("masks") ||
                                   meaning.role != SplitRole::none));
}

/// `siblings` hold images, and are not named as annotations.
bool is_annotation(const Folder& folder, const std::string& name,
                   const std::vector<std::string>& siblings) {
  const NameMeaning meaning(name);
  if (meaning.annotates) return true;
  // In `mask` beside `no_mask`, the word tells the classes apart.
  const auto says_mask = [](const std::string& one) {
    return lower_case(one).find("mask") != std::string::npos;
  };
  if (says_mask(name) && std::ranges::any_of(siblings, says_mask)) return false;
  // `mask`, `test` and `train` may be three classes.
  const auto is_store = [&](const std::string& other) {
    return NameMeaning(other).is_image_store() ||
           (NameMeaning(other).is_split() && name.ends_with('s'));
  };
  const auto has_same_role = [&](const auto& other) {
    return meaning.role != SplitRole::none && NameMeaning(other).role == meaning.role;
  };
  return (!siblings.empty() && std::ranges::all_of(siblings, is_store)) ||
         std::ranges::any_of(siblings, has_same_role) ||
         follows_other_images(folder, name, siblings);
}

}  // namespace

std::vector<fs::path> set_annotations_aside(Folder& folder, const ClassMap* classes) {
  std::vector<std::string> suspects;
  std::vector<std::string> siblings;
  for (const auto& name : folder.folders) {
    const NameMeaning meaning(name);
    const bool is_suspect =
        may_be_annotation(name) || (meaning.is_unlabelled && meaning.is_generic);
    const bool is_class = classes != nullptr && classes->contains(name);
    (is_suspect && !is_class ? suspects : siblings).push_back(name);
  }
  if (suspects.empty()) return {};
  std::erase_if(siblings, [&](const auto& name) { return !holds_images(folder.path / name); });
  std::vector<fs::path> aside;
  for (const auto& name : suspects) {
    const fs::path path = folder.path / name;
    if (!holds_images(path)) {
      folder.ignored.add_folder(path, "it holds no images");
    } else if (NameMeaning(name).is_unlabelled) {
      if (siblings.empty()) continue;
      folder.ignored.add_folder(path, "its images have no labels");
    } else {
      if (!is_annotation(folder, name, siblings)) continue;
      folder.ignored.add_folder(path, "it holds masks or annotations");
    }
    std::erase(folder.folders, name);
    aside.push_back(path);
  }
  return aside;
}

void set_mask_files_aside(Folder& folder) {
  const auto says_mask = [](const std::string& file) {
    return file.find("_mask") != std::string::npos || file.find("_seg") != std::string::npos;
  };
  if (std::ranges::none_of(folder.images, says_mask)) return;
  Stems subjects;
  for (const auto& image : folder.images) {
    if (!says_mask(image)) subjects.insert(stem_of_subject(image));
  }
  std::erase_if(folder.images, [&](const std::string& image) {
    if (!says_mask(image) || !subjects.contains(stem_of_subject(image))) return false;
    folder.ignored.add(Ignored::Cause::mask, folder.path / image);
    return true;
  });
}

}  // namespace millrace::detail::layouts
