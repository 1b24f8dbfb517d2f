#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/formats/hdf5/array_images.hpp>
#include <millrace/datasets/formats/hdf5/arrays.hpp>

namespace millrace::detail::hdf5 {
namespace {
using layouts::SplitRole;

/// Says which split a name speaks of, and takes the word for it out.
SplitRole take_split(std::string& name) {
  static constexpr auto words =
      std::to_array<std::pair<std::string_view, SplitRole>>({{"value", SplitRole::none},
                                                             {"training", SplitRole::train},
                                                             {"train", SplitRole::train},
                                                             {"validation", SplitRole::val},
                                                             {"valid", SplitRole::val},
                                                             {"eval", SplitRole::val},
                                                             {"val", SplitRole::val},
                                                             {"dev", SplitRole::val},
                                                             {"testing", SplitRole::test},
                                                             {"test", SplitRole::test}});
  SplitRole found = SplitRole::none;
  for (const auto& [word, split] : words) {
    const auto at = name.find(word);
    if (at == std::string::npos) continue;
    name.erase(at, word.size());
    if (found == SplitRole::none) found = split;
  }
  return found;
}

/// "coarselabels" for `train/coarse_labels` and `coarse_labels_test`.
std::string without_split(const std::string& path) {
  std::string name = lower_case(path.substr(path.rfind('/') + 1));
  take_split(name);
  std::erase(name, '_');
  return name;
}

struct NamedArray {
  Array array;
  SplitRole split;
  /// The dataset's own name in small letters, without the split: "x" for `train_set_x`.
  std::string word;
};

NamedArray candidate(Array array, bool split_by_file) {
  std::string word = lower_case(array.name);
  SplitRole split = take_split(word);
  std::string stem = lower_case(array.file.path().stem().string());
  if (split == SplitRole::none && split_by_file) split = take_split(stem);
  word.erase(0, word.rfind('/') + 1);
  std::erase_if(word, [](char letter) { return letter < 'a' || letter > 'z'; });
  if (word.starts_with("set")) word.erase(0, 3);
  return {std::move(array), split, word};
}

bool names_images(std::string_view word) {
  return is_one_of(word, {"images", "image", "imgs", "img", "x", "data", "pixels", "pixel",
                          "inputs", "input", "features"});
}

bool names_labels(std::string_view word) {
  return is_one_of(word, {"labels", "label", "y", "targets", "target", "finelabels", "finelabel"});
}

class Contents {
 public:
  explicit Contents(const std::vector<File>& files)
      : files_(files), place_(files.size() == 1 ? files[0].path() : files[0].path().parent_path()) {
    for (const auto& file : files) {
      for (const auto& name : file.array_names())
        all_.push_back(candidate({file, name}, files.size() > 1));
    }
  }

  const NamedArray* images(SplitRole split) const {
    return choose("images", names_images, [&](const NamedArray& one) {
      const auto rank = one.array.extents.size();
      if (one.split != split || one.array.rows() == 0) return false;
      if (one.array.kind == Array::Kind::byte_strings) return rank == 1;
      return one.array.is_numeric() &&
             (rank == 3 || rank == 4 || (rank == 2 && names_images(one.word)));
    });
  }

  /// Null if there are none. `wanted` may name them, with or without their split.
  const Array* labels(const NamedArray& images, const std::string& wanted) const {
    const std::int64_t count = images.array.rows();
    const NamedArray* found =
        choose("labels (name one with --label-column)", names_labels, [&](const NamedArray& one) {
          const Array& array = one.array;
          if (&one == &images || one.split != images.split) return false;
          if (!wanted.empty())
            return one.array.name == wanted ||
                   without_split(one.array.name) == without_split(wanted);
          if (names_labels(one.word)) return array.is_numeric() || array.kind == Array::Kind::text;
          return array.kind == Array::Kind::integer && array.rows() == count &&
                 array.extents.size() <= 2 &&
                 !is_one_of(one.word, {"id", "ids", "index", "indices", "idx"});
        });
    return found == nullptr ? nullptr : &found->array;
  }

  /// Such as masks, or the images of no split beside those of splits.
  void list_other_images(const std::vector<const NamedArray*>& used,
                         std::vector<LeftOut>& left_out) const {
    for (const auto& one : all_) {
      const std::string name = "/" + one.array.name;
      if (one.array.extents.size() < 3 || std::ranges::count(used, &one) > 0 ||
          std::ranges::count(left_out, name, &LeftOut::what) > 0) {
        continue;
      }
      left_out.push_back({name, one.array.rows(), "it is not the images of a split"});
    }
  }

  std::vector<ImageClass> class_names() const {
    std::vector<std::string> names;
    for (const auto& [array, split, word] : all_) {
      if (names.empty() && array.kind == Array::Kind::text &&
          is_one_of(word, {"classes", "classnames", "labelnames", "finelabelnames", "listclasses",
                           "categories"})) {
        names = array.texts();
      }
    }
    for (const char* attribute : {"classes", "class_names", "label_names"}) {
      if (names.empty()) names = files_[0].texts_of_attribute(attribute);
      // One text is more likely a list in some notation than the only class.
      if (names.size() == 1) names.clear();
    }
    std::vector<ImageClass> classes(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) classes[i].name = names[i];
    return classes;
  }

  [[noreturn]] void fail(const std::string& problem) const {
    const auto describe = [](const NamedArray& one) { return one.array.description(); };
    refuse(place_,
           "{} among its datasets [{}]; save 'images' of shape (count, height, width, channels) "
           "and 'labels' of shape (count), at the top or in the groups 'train' and 'val'",
           problem, some_of(all_, describe));
  }

 private:
  /// The only one that fits, or else the only one of those that has a usual name.
  const NamedArray* choose(std::string_view what, bool (*is_usual)(std::string_view),
                           const std::function<bool(const NamedArray&)>& fits) const {
    std::vector<const NamedArray*> fitting;
    for (const auto& one : all_) {
      if (fits(one)) fitting.push_back(&one);
    }
    if (fitting.empty()) return nullptr;
    if (fitting.size() > 1)
      std::erase_if(fitting, [&](const auto* one) { return !is_usual(one->word); });
    if (fitting.size() != 1) fail(fmt::format("has several arrays that may be the {}", what));
    return fitting[0];
  }

  const std::vector<File>& files_;
  std::filesystem::path place_;
  std::vector<NamedArray> all_;
};

/// Positions in `names`, or plain numbers if there are none.
struct Labels {
  std::vector<std::int32_t> values;
  std::vector<ImageClass> names;
};

Labels labels_of_texts(const std::vector<std::string>& texts) {
  std::map<std::string, std::int32_t> positions;
  for (const auto& text : texts) positions[text];
  Labels labels;
  for (auto& [name, position] : positions) {
    position = static_cast<std::int32_t>(labels.names.size());
    labels.names.push_back({.name = name});
  }
  for (const auto& text : texts) labels.values.push_back(positions[text]);
  return labels;
}

/// A label for each row of `images`, from numbers, one-hot rows or texts. `names` are the file's
/// own classes, if any.
Labels read_labels(const Array& array, const Array& images, const std::vector<ImageClass>& names) {
  const std::int64_t count = images.rows();
  const bool one_hot = array.is_numeric() && array.extents.size() == 2 && array.rows() == count &&
                       array.extents[1] > 1;
  if (!one_hot && array.elements != count) {
    refuse(array.file.path(),
           "{} is not one label for each image of {}; save the two with the same first extent",
           array.description(), images.description());
  }
  if (array.kind == Array::Kind::text) return labels_of_texts(array.texts());
  const std::vector<double> stored = array.reals();
  const std::int64_t width = std::ssize(stored) / count;
  const std::int64_t classes = names.empty() ? max_classes : std::ssize(names);
  Labels labels{.values = std::vector<std::int32_t>(count), .names = names};
  for (std::int64_t i = 0; i < count; ++i) {
    const auto row = std::span(stored).subspan(i * width, width);
    const auto hot = std::ranges::find(row, 1.0);
    if (one_hot && (hot == row.end() || std::ranges::count(row, 0.0) != width - 1)) {
      refuse(array.place(), "row {} is not one-hot; save one class for each image", i);
    }
    const double label = one_hot ? static_cast<double>(hot - row.begin()) : row[0];
    if (!(label >= 0 && label < static_cast<double>(classes)) || label != std::floor(label)) {
      refuse(array.place(), "image {} has the label {}; save whole numbers from 0 to {}", i, label,
             classes - 1);
    }
    labels.values[i] = static_cast<std::int32_t>(label);
  }
  return labels;
}

/// Competitions give their test images no labels, or -1 for each.
bool are_withheld(const Array* labels) {
  if (labels == nullptr) return true;
  return labels->is_numeric() &&
         std::ranges::none_of(labels->reals(), [](double label) { return label >= 0; });
}

class ArrayReader {
 public:
  ArrayReader(const std::vector<File>& files, const ImageDataOptions& options)
      : contents_(files), options_(options), names_(contents_.class_names()) {}

  ImageData read() {
    const bool is_old = options_.decoding.rules == ReadingRules::version_1;
    const NamedArray* train = contents_.images(SplitRole::train);
    if (train == nullptr) train = contents_.images(SplitRole::none);
    const NamedArray* val = contents_.images(SplitRole::val);
    const NamedArray* test = is_old && val != nullptr ? nullptr : contents_.images(SplitRole::test);
    if (train == nullptr && val == nullptr && test == nullptr) contents_.fail("has no images");
    if (!is_old && test != nullptr && (train != nullptr || val != nullptr) &&
        are_withheld(contents_.labels(*test, options_.label_column))) {
      data_.left_out.push_back(
          {"/" + test->array.name, test->array.rows(), "its images have no labels"});
      test = nullptr;
    }
    contents_.list_other_images({train, val, test}, data_.left_out);

    if (train != nullptr && (options_.wants_train || (val == nullptr && test == nullptr))) {
      data_.train = open(train);
    } else if (train != nullptr && options_.classes.empty() && options_.class_list.empty()) {
      labels_for(*train);
    }
    if (options_.wants_val) {
      data_.val = open(val);
      data_.test = open(test);
    }
    if (!classes_) classes_ = ClassMap::choose(options_, names_);
    data_.classes = classes_->classes();
    return data_;
  }

 private:
  /// The first split that is read decides the classes.
  std::vector<std::int32_t> labels_for(const NamedArray& images) {
    const Array* array = contents_.labels(images, options_.label_column);
    if (array == nullptr) {
      const std::string& name = options_.label_column;
      contents_.fail(fmt::format("has no labels {}for {}", name.empty() ? "" : excerpt(name) + " ",
                                 images.array.description()));
    }
    Labels labels = read_labels(*array, images.array, names_);
    if (!classes_) {
      auto own = names_.empty() ? labels.names : names_;
      const bool one_hot = array->elements > images.array.rows();
      if (own.empty())
        own = numbered_classes(one_hot ? array->extents[1] : std::ranges::max(labels.values) + 1);
      classes_ = ClassMap::choose(options_, std::move(own));
    }
    classes_->relabel(labels.values, labels.names, array->place());
    return labels.values;
  }

  DatasetPtr open(const NamedArray* images) {
    if (images == nullptr) return nullptr;
    const ArrayImages opened =
        open_images(images->array, labels_for(*images), options_.pixel_reading);
    if (data_.fingerprint.empty()) data_.fingerprint = opened.fingerprint;
    return opened.dataset;
  }

  Contents contents_;
  const ImageDataOptions& options_;
  std::vector<ImageClass> names_;
  std::optional<ClassMap> classes_;
  ImageData data_;
};

}  // namespace

ImageData open_arrays(const std::vector<File>& files, const ImageDataOptions& options) {
  return ArrayReader(files, options).read();
}

}  // namespace millrace::detail::hdf5
