#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/image_data.hpp>

namespace millrace::detail {

constexpr std::int64_t max_classes = 1'000'000;

/// The classes "0", "1"... of data that has no names for them.
std::vector<ImageClass> numbered_classes(std::int64_t count);

/// `classes` sorted by their numbers, if all are named as "7" or "class_7" is.
std::optional<std::vector<ImageClass>> in_number_order(std::vector<ImageClass> classes);

/// Turns what the data calls a class into a label. Throws InputError, which starts with `place`.
/// Names match across Unicode forms.
class ClassMap {
 public:
  /// The model's classes, else those of the class list, else the data's `own` in the order that
  /// the options ask for.
  static ClassMap choose(const ImageDataOptions& options, std::vector<ImageClass> own);
  /// The first two of those, if there are any. `folders` help to cut the list's lines.
  static std::optional<ClassMap> given_by(const ImageDataOptions& options,
                                          const std::vector<std::string>& folders);

  const std::vector<ImageClass>& classes() const { return classes_; }
  bool contains(std::string_view name) const;

  std::int32_t label_of_name(std::string_view name, const std::filesystem::path& place) const;
  /// A number is a name if all classes have numbers for names, and else a position from 0.
  std::int32_t label_of_number(std::int64_t number, const std::filesystem::path& place) const;
  /// Converts positions in `own`, or numbers if that is empty. -1 stays.
  void relabel(std::span<std::int32_t> labels, const std::vector<ImageClass>& own,
               const std::filesystem::path& place) const;

 private:
  ClassMap(std::vector<ImageClass> classes, std::string origin);

  std::vector<ImageClass> classes_;
  /// Where the classes come from, for messages.
  std::string origin_;
  /// By the names as they are, and composed. -1 for a name that several classes have.
  std::map<std::string, std::int32_t, std::less<>> labels_;
  /// Empty unless each class has a number of its own for a name.
  std::map<std::int64_t, std::int32_t> by_number_;
};

}  // namespace millrace::detail
