#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/formats/image_index.hpp>

namespace millrace::detail::layouts {

constexpr int max_label_file_mebibytes = 256;

struct LabelLine {
  /// A class's name or number, as written.
  std::string label;
  /// From 1; 0 for an image with no label.
  std::int64_t line = 0;
  /// The split that a column of the table puts the image in.
  SplitRole role = SplitRole::none;

  /// The label's value if it is a whole number, also as NumPy writes one: `3.000000e+00`.
  std::optional<std::int64_t> number() const;
};

/// What a label file says of the images in one folder.
struct LabelTable {
  std::filesystem::path file;
  /// One for each image, or none at all.
  std::vector<LabelLine> labels;
  /// Where the labels stood, as `LabelQuery::column` would name it; empty if there was no choice.
  std::string column;
  /// The classes in the order of their columns, if those are one-hot.
  std::vector<std::string> one_hot;
  /// Rows about files that are not there.
  std::int64_t unmatched_rows = 0;

  std::int64_t count_labelled() const;
  /// Throws InputError if the image has another label already.
  void set(const ImageIndex& index, std::int64_t image, LabelLine label);
};

struct LabelQuery {
  /// A heading, a column's number from 1, or the headings of one-hot columns with commas between.
  std::string column;
  /// Whether a table without that column is an error. Otherwise its own headings decide.
  bool needs_column = false;
  /// Whether the table may be one of other things than labels, as Kaggle's `test.csv` is.
  bool may_lack_labels = false;
  /// The split that the images are, and the others that have folders of their own.
  SplitRole role = SplitRole::none;
  std::vector<SplitRole> elsewhere;
  /// The training images, if the table may be about them too. Splits often number their files
  /// alike, so a row that could mean one of these is taken to.
  const ImageIndex* training = nullptr;
};

/// The labels in the UTF-8 `text` of `file`; none if it names no image, or holds nothing else.
/// Throws InputError if several columns may be the labels, or an image has two.
LabelTable parse_label_file(std::string_view text, const std::filesystem::path& file,
                            const ImageIndex& index, const LabelQuery& query);

}  // namespace millrace::detail::layouts
