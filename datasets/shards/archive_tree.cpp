#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/folders/folder_layout.hpp>
#include <millrace/datasets/folders/imagenet_layout.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/shards/archive_tree.hpp>
#include <millrace/datasets/shards/shard_stream.hpp>
#include <millrace/datasets/shards/tar_index.hpp>
#include <millrace/datasets/shards/zip_reader.hpp>

namespace millrace::detail {
namespace {
namespace fs = std::filesystem;
using layouts::NameMeaning;
using layouts::SplitRole;

bool is_one_archive(const ShardSet& set) {
  return set.splits.size() == 1 && set.splits.begin()->second.size() == 1;
}

/// An archive that is named alone stands for a folder, so nothing beside it counts.
fs::path root_of_archives(const ShardSet& set) {
  if (is_one_archive(set) && set.is_explicit && !set.is_divided) {
    return set.splits.begin()->second[0]->name();
  }
  return set.root.empty() ? "." : set.root;
}

bool has_leftover_part(std::string_view path) {
  return !path.empty() && (is_leftover(last_part(path)) || has_leftover_part(folder_part(path)));
}

/// Whether all images lie in or below a folder that is named for `role`.
bool has_folder_of_split(const std::vector<Member>& members, SplitRole role) {
  std::optional<std::string_view> common;
  for (const Member& member : members) {
    if (!is_image_member(member)) continue;
    common = common.value_or(member.name);
    common = common->substr(0, std::ranges::mismatch(*common, member.name).in1 - common->begin());
  }
  for (auto path = folder_part(common.value_or("")); !path.empty(); path = folder_part(path)) {
    const NameMeaning meaning(last_part(path));
    if (meaning.is_split() && meaning.role == role) return true;
  }
  return false;
}

/// Where below the root it is to be unpacked.
std::string folder_for(const ListedArchive& archive, SplitRole role) {
  fs::path folder;
  if (role != SplitRole::none && !has_folder_of_split(archive.members, role)) {
    folder = role == SplitRole::train ? "train" : role == SplitRole::val ? "val" : "test";
  }
  const std::string_view name = last_part(archive.stored.object->name());
  return layouts::is_class_tar(name) ? folder / shard_stem(name) : folder;
}

/// Archives are joined if their names differ only in numbers. Others may have nothing in common.
ObjectPtr first_of_other_series(const std::vector<ObjectPtr>& archives) {
  const auto words = layouts::name_words(shard_stem(archives[0]->name()));
  for (const ObjectPtr& other : archives) {
    if (layouts::name_words(shard_stem(other->name())) != words) return other;
  }
  return nullptr;
}

/// As `dog.tar` with the images `dog/1.jpg` and `dog/2.jpg`.
bool holds_its_own_class(const ListedArchive& archive) {
  std::set<std::string_view> folders;
  for (const Member& member : archive.members) {
    if (is_image_member(member)) folders.insert(folder_part(member.name));
  }
  return folders == std::set{shard_stem(archive.stored.object->name())};
}

}  // namespace

bool is_image_member(const Member& member) {
  return has_image_name(member.name) && !has_leftover_part(member.name);
}

bool is_zip(const Object& archive) {
  if (archive.name().ends_with(".zip")) return true;
  if (archive.is_remote() && archive.name().ends_with(".tar")) return false;
  return start_of(archive, 4) == "PK\3\4";
}

ArchiveTree::ArchiveTree(const ShardSet& set, const ImageDataOptions& options)
    : set_(set),
      root_(root_of_archives(set)),
      files_(root_, [this, cache_bytes = options.shard_cache_bytes](const MountedTree::File& file) {
        return read(file, cache_bytes);
      }) {
  const bool are_given = !options.classes.empty() || !options.class_list.empty();
  const bool is_divided = set.is_divided && (set.is_explicit || !is_one_archive(set));
  for (const auto& [role, archives] : set.splits) {
    const bool is_needed =
        role == SplitRole::train ? options.wants_train || !are_given : options.wants_val;
    if (!is_needed && set.splits.size() > 1) continue;
    std::size_t archive = archives_.size();
    if (const ObjectPtr other = set.is_explicit ? nullptr : first_of_other_series(archives)) {
      for (const ObjectPtr& one : archives) {
        list({one}, options);
        if (holds_its_own_class(archives_.back())) continue;
        refuse(
            set.name,
            "has several archives, such as {} and {}; name one with --data, or unpack them, each "
            "class into a folder, and name the folder above",
            last_part(archives[0]->name()), last_part(other->name()));
      }
    } else {
      list(archives, options);
    }
    for (; archive < archives_.size(); ++archive) {
      mount(archive, folder_for(archives_[archive], is_divided ? role : SplitRole::none));
    }
  }
  // Tables and class lists may lie beside the archives.
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(root_, error)) {
    const std::string name = entry.path().filename();
    if (entry.is_regular_file(error) && (layouts::has_table_name(name) || name.ends_with(".txt"))) {
      files_.show_real_file(name);
    }
  }
}

void ArchiveTree::list(const std::vector<ObjectPtr>& archives, const ImageDataOptions& options) {
  std::vector<ObjectPtr> tars;
  for (const ObjectPtr& archive : archives) {
    if (is_zip(*archive)) {
      archives_.push_back({{archive, false, archive->size()}, read_zip_directory(*archive)});
    } else {
      tars.push_back(archive);
    }
  }
  std::vector<TarIndex> indexes = index_tars(tars, options.label_column);
  for (std::size_t i = 0; i < tars.size(); ++i) {
    TarIndex& index = indexes[i];
    if (index.is_webdataset) {
      refuse(tars[i]->name(),
             "has a label beside each image, but other archives of {} have none; name only those "
             "of one kind",
             set_.name);
    }
    archives_.push_back({{tars[i], index.is_compressed, index.content_bytes},
                         std::move(index.members),
                         index.digest});
  }
}

void ArchiveTree::mount(std::size_t archive, const std::string& folder) {
  using Kind = MemberPlace::Kind;
  constexpr std::ptrdiff_t most_depth = 64;
  const std::string& archive_name = archives_[archive].stored.object->name();
  const std::vector<Member>& members = archives_[archive].members;
  const auto node_of = [&](std::string_view path) -> MountedTree::Node& {
    return files_.add_folder(folder.empty() || path.empty() ? folder + std::string(path)
                                                            : folder + '/' + std::string(path));
  };
  for (std::size_t i = 0; i < members.size(); ++i) {
    const auto& [path, place] = members[i];
    const std::string_view name = last_part(path);
    if (std::ranges::count(path, '/') > most_depth) {
      refuse(archive_name, "has folders nested over the limit of {}; unpack it", most_depth);
    }
    if (place.kind == Kind::folder) {
      node_of(path);
    } else if (place.kind != Kind::link && place.kind != Kind::sparse) {
      const MountedTree::File file{archive, i, place.bytes};
      MountedTree::File& known =
          node_of(folder_part(path)).files.try_emplace(name, file).first->second;
      if (known.archive != archive && has_image_name(name) && !has_leftover_part(path)) {
        refuse(archive_name, "has {}, as {} has; name one with --data, or unpack them", path,
               archives_[known.archive].stored.object->name());
      }
      known = file;  // a tar that was appended to has the newer file later
    } else if ((has_image_name(name) || name.find('.') == std::string_view::npos) &&
               !has_leftover_part(path)) {
      refuse(archive_name, "has {} as a {}; unpack it, and name the folder", path,
             place.kind == Kind::link ? "link" : "sparse file");
    }
  }
}

std::string ArchiveTree::read(const MountedTree::File& file, std::int64_t cache_bytes) const {
  const ListedArchive& archive = archives_[file.archive];
  const MemberSamples one({{archive.stored, {archive.members[file.member]}}}, {{0, 0}}, {-1},
                          cache_bytes);
  return std::string(as_text(one.get(0).bytes));
}

ImageData ArchiveTree::open(const ImageDataOptions& options) const {
  ImageData data =
      layouts::open_folders(layouts::find_layout(list_folder(root_), options), options);
  data.fingerprint.clear();
  for (DatasetPtr* part : {&data.train, &data.val, &data.test}) {
    if (!*part) continue;
    const auto& listed = dynamic_cast<const FileList&>(**part);
    std::vector<MemberNumber> chosen;
    std::vector<std::int32_t> labels;
    std::string folder = "/";
    const MountedTree::Node* node = nullptr;
    for (std::int64_t i = 0; i < listed.size(); ++i) {
      const std::string path = listed.relative_path(i);
      if (folder != folder_part(path)) {
        folder = folder_part(path);
        node = files_.folder_at(listed.root() + folder);
      }
      const MountedTree::File& file = node->files.at(last_part(path));
      chosen.push_back({file.archive, file.member});
      labels.push_back(listed.label(i));
    }
    const auto samples = std::make_shared<MemberSamples>(archives_, chosen, std::move(labels),
                                                         options.shard_cache_bytes);
    if (data.fingerprint.empty()) data.fingerprint = samples->fingerprint();
    *part = samples;
  }
  data.left_out.insert(data.left_out.end(), set_.left_out.begin(), set_.left_out.end());
  return data;
}

}  // namespace millrace::detail
