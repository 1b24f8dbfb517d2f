#include <string_view>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/folders/imagenet_layout.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/mounted_tree.hpp>

namespace millrace::detail::layouts {
namespace {
namespace fs = std::filesystem;

constexpr std::string_view kaggle_folders = "ILSVRC/Data/CLS-LOC";

}  // namespace

void add_kaggle_place(const fs::path& folder, std::vector<fs::path>& places) {
  if (folder.string().ends_with(kaggle_folders)) {
    places.push_back(folder.parent_path().parent_path().parent_path());
  }
}

fs::path way_to_kaggle_splits(const fs::path& folder) {
  for (const auto way : {kaggle_folders, kaggle_folders.substr(7), kaggle_folders.substr(12)}) {
    if (tree::is_directory(folder / way)) return way;
  }
  return {};
}

bool is_class_tar(std::string_view name) {
  return name.size() == 13 && name[0] == 'n' && name.ends_with(".tar") &&
         whole_number(name.substr(1, 8));
}

void refuse_half_unpacked(const fs::path& folder, const std::vector<std::string>& names) {
  for (const auto& name : names) {
    if (is_class_tar(name)) {
      refuse(
          folder / name,
          "is a class that is still packed, while others are not. In its folder, run\n  "
          R"(for f in n*.tar; do mkdir "${f%.tar}" && tar -xf "$f" -C "${f%.tar}" && rm "$f"; done)");
    }
    if (has_archive_name(name) && lower_case(name).starts_with("ilsvrc20")) {
      refuse(folder / name,
             "is still packed, while other parts of the data are not; unpack it here, or name a "
             "folder that holds only ImageNet's archives");
    }
  }
}

}  // namespace millrace::detail::layouts
