#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/csv/rows.hpp>
#include <millrace/datasets/folders/file_list.hpp>
#include <millrace/datasets/formats/synsets.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/text_file.hpp>
#include <millrace/datasets/shards/archive_tree.hpp>
#include <millrace/datasets/shards/class_names.hpp>
#include <millrace/datasets/shards/imagenet_archives.hpp>
#include <millrace/datasets/shards/tar_reader.hpp>

namespace millrace::detail {
namespace {
using layouts::SplitRole;

constexpr const char* ilsvrc_train = "ILSVRC2012_img_train.tar";
constexpr const char* ilsvrc_val = "ILSVRC2012_img_val.tar";
constexpr const char* ilsvrc_devkit = "ILSVRC2012_devkit_t12.tar.gz";
constexpr const char* ilsvrc_truth = "ILSVRC2012_validation_ground_truth.txt";

/// The two files of the development kit that say what the validation images show.
class Devkit {
 public:
  /// It may be unpacked, in `folder`, where `shard` lies.
  Devkit(const ObjectPtr& archive, const std::string& folder, const Object& shard) {
    if (archive) {
      read_archive(archive);
      return;
    }
    const std::string data = folder + "ILSVRC2012_devkit_t12/data/";
    const ObjectPtr meta = find_object(shard, data + "meta.mat");
    const ObjectPtr truth = meta ? find_object(shard, data + ilsvrc_truth) : nullptr;
    if (!truth) return;
    take(meta->name(), start_of(*meta, max_devkit_file_bytes));
    take(truth->name(), start_of(*truth, max_devkit_file_bytes));
  }

  bool empty() const { return synsets_.empty(); }
  const std::string& meta_name() const { return meta_name_; }
  const std::string& truth_name() const { return truth_name_; }

  /// Labels are positions among the sorted WordNet ids, and not the kit's numbers.
  std::string class_list() const {
    std::map<std::string, std::string> sorted;
    for (const auto& [number, one] : synsets_) sorted[one.name] = one.description;
    std::string list;
    for (const auto& [name, words] : sorted) list += fmt::format("{}\t{}\n", name, words);
    return list;
  }

  /// The truth has a line for each image, in the order of their names.
  std::string label_table(std::vector<std::string> images) const {
    std::ranges::sort(images);
    std::string table;
    std::size_t lines = 0;
    CsvReader reader(truth_, ' ');
    for (CsvRow row; reader.next(row); ++lines) {
      const auto found = synsets_.find(whole_number(row.cell(0)).value_or(-1));
      if (found == synsets_.end()) {
        refuse(truth_name_, "line {} has {}, which is no class of {}; download the kit again",
               row.line, excerpt(row.cell(0)), meta_name_);
      }
      if (lines < images.size())
        table += fmt::format("{}\t{}\n", images[lines], found->second.name);
    }
    if (lines == images.size()) return table;
    refuse(truth_name_,
           "has {} lines, but there are {} validation images; use the original {}, or pass "
           "--val-labels",
           lines, images.size(), ilsvrc_val);
  }

 private:
  void read_archive(const ObjectPtr& archive) {
    ShardStream stream(archive);
    read_tar(stream, {archive->name()}, [&](const TarEntry& entry) {
      if (entry.place.kind != MemberPlace::Kind::tar_file ||
          !is_one_of(last_part(entry.name), {"meta.mat", ilsvrc_truth})) {
        return;
      }
      std::string content(std::min(entry.place.bytes, max_devkit_file_bytes), '\0');
      stream.read(entry.place.offset, std::as_writable_bytes(std::span(content)));
      take(archive->name() + '/' + entry.name, content);
    });
    if (!meta_name_.empty() && !truth_name_.empty()) return;
    refuse(archive->name(),
           "lacks meta.mat or {}; download the development kit again, or pass --val-labels",
           ilsvrc_truth);
  }

  void take(const std::string& name, const std::string& content) {
    if (has_ending(name, {".mat"})) {
      synsets_ = read_synsets(content, meta_name_ = name);
    } else {
      truth_ = to_utf8(content, truth_name_ = name);
    }
  }

  std::string meta_name_, truth_name_, truth_;
  std::map<std::int64_t, ImageClass> synsets_;
};

/// By their names. The first one's folder becomes the root of `set`, which leaves the others out.
std::map<std::string_view, ObjectPtr> pick_ilsvrc_archives(const std::vector<ObjectPtr>& objects,
                                                           ShardSet& set) {
  std::map<std::string_view, ObjectPtr> found;
  for (const ObjectPtr& object : objects) {
    const std::string_view name = last_part(object->name());
    if (name == ilsvrc_train || name == ilsvrc_val || name == ilsvrc_devkit) {
      if (found.empty()) set.root = object->name().substr(0, object->name().size() - name.size());
      if (found.emplace(name, object).second) continue;
    }
    if (set.left_out.empty()) {
      set.left_out.push_back({std::string(name), 1, "it is not one of ImageNet's three archives"});
    } else if (++set.left_out[0].count == 2) {
      set.left_out[0].what += " and others";
    }
  }
  return found;
}

}  // namespace

std::optional<ImageData> open_imagenet_archives(const std::string& data,
                                                const std::vector<ObjectPtr>& objects,
                                                ImageDataOptions options) {
  ShardSet set{.name = data_without_credentials(data), .is_explicit = true, .is_divided = true};
  auto found = pick_ilsvrc_archives(objects, set);
  if (found.empty()) return std::nullopt;
  const bool names_one = objects.size() == 1 && objects[0]->name() == set.name;
  const bool stands_for_all = names_one && !found.contains(ilsvrc_val);
  const Object& shard = **std::ranges::find_if(
      objects, [&](const ObjectPtr& object) { return object->name().starts_with(set.root); });
  const auto archive_called = [&](const char* name, bool may_lie_beside) {
    return found.contains(name) || !may_lie_beside ? found[name]
                                                   : find_object(shard, set.root + name);
  };
  const ObjectPtr train = archive_called(ilsvrc_train, stands_for_all);
  ObjectPtr val = archive_called(ilsvrc_val, stands_for_all);
  if (!train && !val) return std::nullopt;

  const bool names_devkit = has_archive_name(options.val_labels.filename().native());
  const Devkit devkit(names_devkit ? list_objects(options.val_labels, has_shard_name).at(0)
                                   : archive_called(ilsvrc_devkit, true),
                      set.root, shard);
  if (names_devkit) options.val_labels.clear();
  if (val && options.wants_val && devkit.empty() && options.val_labels.empty() &&
      !tree::is_regular_file(set.root + "LOC_val_solution.csv")) {
    if (!train || (options.needs_val && !names_one)) {
      refuse(val->name(),
             "has no labels; put {} beside it, or pass --val-labels with Kaggle's "
             "LOC_val_solution.csv",
             ilsvrc_devkit);
    }
    set.left_out.push_back(
        {ilsvrc_val, 1, "its images have no labels without the development kit"});
    val = nullptr;
  }
  if (train) set.splits[SplitRole::train] = {train};
  if (val) set.splits[SplitRole::val] = {val};

  const bool lists_classes = !devkit.empty() && options.class_list.empty();
  if (lists_classes) options.class_list = devkit.meta_name();
  ArchiveTree archives(set, options);
  if (lists_classes) archives.files().add_text(options.class_list, devkit.class_list());
  if (val && options.wants_val && options.val_labels.empty() && !devkit.empty()) {
    options.val_labels = devkit.truth_name();
    archives.files().add_text(
        options.val_labels,
        devkit.label_table(images_below(archives.root() / "val").names(options.decoding)));
  }
  return archives.open(options);
}

}  // namespace millrace::detail
