#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/shards/class_names.hpp>
#include <millrace/datasets/shards/indexed_shards.hpp>
#include <millrace/datasets/shards/labelled_shards.hpp>

namespace millrace::detail {
namespace {
using layouts::SplitRole;

/// The labels that occur, in rising order and without -1.
std::vector<std::int32_t> labels_that_occur(const std::vector<std::int32_t>& labels) {
  std::unordered_map<std::int32_t, bool> seen;
  for (const std::int32_t label : labels) seen.try_emplace(label);
  std::vector<std::int32_t> sorted;
  for (const auto& entry : seen) {
    if (entry.first >= 0) sorted.push_back(entry.first);
  }
  std::ranges::sort(sorted);
  return sorted;
}

/// Numbers are positions, unless they are codes, such as those of species, that are far apart.
std::vector<ImageClass> classes_for_numbers(const std::vector<std::int32_t>& numbers) {
  constexpr std::int64_t most_usual = 32'768;
  const std::int64_t count = numbers.empty() ? 0 : numbers.back() + std::int64_t{1};
  if (count <= std::min(std::max(most_usual, 10 * std::ssize(numbers)), max_classes)) {
    return numbered_classes(count);
  }
  std::vector<ImageClass> classes;
  classes.reserve(numbers.size());
  for (const std::int32_t number : numbers) classes.push_back({std::to_string(number)});
  return classes;
}

/// Reads the splits of shards that carry their own labels. The first decides the classes.
class LabelledShards {
 public:
  LabelledShards(const ShardSet& set, ShardFormat format, const ImageDataOptions& options)
      : set_(set), format_(format), options_(options) {}

  ImageData read() {
    const bool are_given = !options_.classes.empty() || !options_.class_list.empty();
    if (!options_.labels.empty() && options_.classes.empty()) {
      refuse(set_.name, "has labels of its own; --labels is for folders of image files");
    }
    if (!options_.val_labels.empty() && options_.wants_val) {
      notice(options_.val_labels.string() + " is not used: the shards have labels of their own");
    }
    data_.left_out = set_.left_out;
    for (const auto& [role, shards] : set_.splits) {
      const bool trains = role == SplitRole::train;
      const bool is_wanted = trains ? options_.wants_train || !set_.is_divided : options_.wants_val;
      if (is_wanted || (trains && (!are_given || set_.splits.size() == 1)))
        read_split(role, shards, is_wanted);
    }
    data_.classes = classes_ ? classes_->classes() : ClassMap::choose(options_, {}).classes();
    return std::move(data_);
  }

 private:
  void read_split(SplitRole role, const std::vector<ObjectPtr>& shards, bool is_wanted) {
    const std::string place = shards[0]->name() + (shards.size() > 1 ? " and others" : "");
    IndexedShards split = format_ == ShardFormat::parquet ? index_parquet_images(shards, options_)
                                                          : index_webdataset(shards, options_);
    const std::vector<std::int32_t> own = labels_that_occur(split.labels);
    if (own.empty()) return leave_out_split(role, shards, split);
    if (!split.guessed_source.empty() && !classes_) {
      notice(fmt::format("The labels of {} come from {}", set_.name, split.guessed_source));
    }
    const bool divides = role == SplitRole::train && has_several_splits(split, place);
    // There may be millions of samples, so each label is looked up once.
    std::vector<std::int32_t> mapped = own;
    map_labels(mapped, split.classes, place);
    if (!is_wanted && !divides) return;
    if (mapped != own) {
      std::unordered_map<std::int32_t, std::int32_t> table{{-1, -1}};
      for (std::size_t i = 0; i < own.size(); ++i) table[own[i]] = mapped[i];
      for (std::int32_t& label : split.labels) label = table[label];
    }
    if (split.digest.empty()) {
      for (const ObjectPtr& shard : shards) split.digest += fmt::format("{} ", shard->size());
    }
    if (divides) split.digest += fingerprint_of(split.splits);
    if (data_.fingerprint.empty()) data_.fingerprint = fingerprint_of(split.digest, split.labels);
    data_.left_out.insert(data_.left_out.end(), split.left_out.begin(), split.left_out.end());
    const bool are_all_labelled = std::ranges::count(split.labels, -1) == 0;
    const DatasetPtr all = split.open(std::move(split.labels));
    if (divides) return divide(all, split, shards);
    part_for(role) = are_all_labelled ? all : without_unlabelled(all, shards);
  }

  DatasetPtr& part_for(SplitRole role) {
    return role == SplitRole::train ? data_.train : role == SplitRole::val ? data_.val : data_.test;
  }

  /// Whether some samples say that they are held out, and not all in one split.
  bool has_several_splits(IndexedShards& split, const std::string& place) const {
    if (std::ranges::none_of(split.splits, layouts::is_held_out)) return false;
    split.splits.resize(split.labels.size());
    if (std::ranges::count(split.splits, split.splits[0]) == std::ssize(split.splits)) return false;
    if (set_.splits.size() == 1) return true;
    refuse(place,
           "holds several splits by {}, but other shards are named for splits too; give --data "
           "only the training shards, or save them without it",
           split.split_source);
  }

  /// As with shards' names, samples of no split are the training data if there is no other.
  void divide(const DatasetPtr& all, const IndexedShards& split,
              const std::vector<ObjectPtr>& shards) {
    notice(fmt::format("The splits of {} come from {}", set_.name, split.split_source));
    std::map<SplitRole, std::vector<std::int64_t>> parts;
    for (std::int64_t i = 0; i < all->size(); ++i) parts[split.splits[i]].push_back(i);
    for (auto& [named, samples] : parts) {
      const bool trains = named == SplitRole::none && !parts.contains(SplitRole::train);
      const SplitRole role = trains ? SplitRole::train : named;
      const auto has_label = [&](std::int64_t i) { return all->label(i) >= 0; };
      if (role == SplitRole::none) {
        data_.left_out.push_back({"samples of no split", std::ssize(samples),
                                  split.split_source + " says neither train, val nor test"});
      } else if (role == SplitRole::test && std::ranges::none_of(samples, has_label)) {
        data_.left_out.push_back(
            {"the test set", std::ssize(samples), "its images have no labels"});
      } else if (role == SplitRole::train ? options_.wants_train : options_.wants_val) {
        part_for(role) = without_unlabelled(subset(all, std::move(samples)), shards);
      }
    }
  }

  /// `labels` are distinct, and positions in `names` unless that is empty.
  void map_labels(std::vector<std::int32_t>& labels, const std::vector<ImageClass>& names,
                  const std::string& place) {
    if (!classes_) {
      has_named_labels_ = !names.empty();
      if (names.empty() && options_.class_list.empty()) {
        listed_ = classes_beside(set_, options_.decoding);
      }
      const std::vector<ImageClass>& own = names.empty() ? listed_ : names;
      const bool are_numbers = own.empty() && options_.class_list.empty();
      classes_ = ClassMap::choose(options_, are_numbers ? classes_for_numbers(labels) : own);
    }
    if (!names.empty()) return classes_->relabel(labels, names, place);
    if (has_named_labels_ && format_ == ShardFormat::webdataset) {
      for (auto& label : labels) label = classes_->label_of_name(std::to_string(label), place);
      return;
    }
    if (listed_.empty()) look_up_numbers(place);
    if (!listed_.empty() && labels.back() >= std::ssize(listed_)) {
      refuse(place,
             "has the label {}, but its list has {} classes, which count from 0; "
             "correct the labels, or name the right list with --classes",
             labels.back(), listed_.size());
    }
    classes_->relabel(labels, listed_, place);
  }

  /// For numbers that no list beside the shards explains, where the classes have names.
  void look_up_numbers(const std::string& place) {
    const std::vector<ImageClass>& classes = classes_.value().classes();
    const auto is_number = [](const ImageClass& one) { return whole_number(one.name).has_value(); };
    if (std::ranges::all_of(classes, is_number)) return;
    if (options_.class_list.empty()) {
      notice(
          fmt::format("The labels of {} are numbers; taking 0, 1... as {}. If they differ, list "
                      "their classes with --classes",
                      place, some_of(classes, &ImageClass::name)));
    } else if (!options_.classes.empty()) {
      const ImageDataOptions list{.class_list = options_.class_list, .decoding = options_.decoding};
      listed_ = ClassMap::choose(list, classes).classes();
    }
  }

  DatasetPtr without_unlabelled(const DatasetPtr& all, const std::vector<ObjectPtr>& shards) {
    std::vector<std::int64_t> kept;
    for (std::int64_t i = 0; i < all->size(); ++i) {
      if (all->label(i) >= 0) kept.push_back(i);
    }
    const std::int64_t missing = all->size() - std::ssize(kept);
    if (missing == 0) return all;
    std::int64_t first = 0;
    while (all->label(first) >= 0) ++first;
    const std::string name = all->get(first).name;
    if (missing > std::ssize(kept)) {
      refuse(name.empty() ? shards[0]->name() : name,
             "has no label, as {} of the {} samples have none; name the labels with --label-column",
             missing, all->size());
    }
    const std::string what = name.substr(name.starts_with(set_.root) ? set_.root.size() : 0);
    data_.left_out.push_back(
        {what + (missing > 1 ? " and others" : ""), missing, "the sample has no label"});
    return subset(all, std::move(kept));
  }

  /// For a split with no labels, which only a held-out one may be.
  void leave_out_split(SplitRole role, const std::vector<ObjectPtr>& shards,
                       const IndexedShards& split) {
    const bool is_empty = split.labels.empty() && split.why_unusable.empty();
    const bool is_needed =
        role == SplitRole::val && options_.needs_val && !options_.prefers_test && !is_empty;
    if (role == SplitRole::train || is_needed || set_.splits.size() == 1) {
      if (!split.why_unusable.empty()) throw InputError(split.why_unusable);
      refuse(shards[0]->name() + (shards.size() > 1 ? " and others" : ""),
             is_empty ? "holds no images with labels; pickles and arrays are never loaded"
                      : "has no labels; name their column with --label-column");
    }
    data_.left_out.push_back(
        {shards[0]->name().substr(set_.root.size()) + (shards.size() > 1 ? " and others" : ""),
         std::ssize(shards), is_empty ? "it holds no images" : "its images have no labels"});
  }

  const ShardSet& set_;
  ShardFormat format_;
  const ImageDataOptions& options_;
  std::optional<ClassMap> classes_;
  /// What plain numbers stand for, if a list says so.
  std::vector<ImageClass> listed_;
  bool has_named_labels_ = false;
  ImageData data_;
};

}  // namespace

ImageData open_labelled_shards(const ShardSet& set, ShardFormat format,
                               const ImageDataOptions& options) {
  return LabelledShards(set, format, options).read();
}

}  // namespace millrace::detail
