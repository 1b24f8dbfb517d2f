#include <string_view>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/folders/imagenet_layout.hpp>
#include <millrace/datasets/io/file_kind.hpp>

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
  std::error_code error;
  for (const auto way : {kaggle_folders, kaggle_folders.substr(7), kaggle_folders.substr(12)}) {
    if (fs::is_directory(folder / way, error)) return way;
  }
  return {};
}

void refuse_imagenet_archives(const fs::path& folder, const std::vector<std::string>& names) {
  constexpr std::string_view each_class =
      R"(for f in n*.tar; do mkdir "${f%.tar}" && tar -xf "$f" -C "${f%.tar}" && rm "$f"; done)";
  for (const auto& name : names) {
    if (!has_archive_name(name)) continue;
    const std::string lower = lower_case(name);
    std::string steps;
    if (lower.starts_with("ilsvrc20")) {
      steps = fmt::format(
          "  mkdir train val\n  tar -xf ILSVRC2012_img_train.tar -C train\n  (cd train && {})\n"
          "  tar -xf ILSVRC2012_img_val.tar -C val\n"
          "and put the validation labels, such as Kaggle's LOC_val_solution.csv, beside val",
          each_class);
    } else if (lower.starts_with("imagenet-object-localization")) {
      steps = "  unzip -q " + name;
    } else if (name.size() == 13 && name[0] == 'n' && whole_number(name.substr(1, 8))) {
      steps = fmt::format("  {}", each_class);
    } else {
      continue;
    }
    refuse(folder / name,
           "is one of ImageNet's archives, which must be unpacked first. In its folder, run\n" +
               steps);
  }
}

}  // namespace millrace::detail::layouts
