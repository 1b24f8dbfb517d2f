// Label files about a fixed set of images, and lists of classes.

#include <array>

#include <millrace/datasets/formats/class_list.hpp>
#include <millrace/datasets/formats/label_rows.hpp>
#include <millrace/datasets/io/text_file.hpp>

#include "fuzz/target.hpp"

namespace millrace::fuzz {
namespace {
namespace layouts = detail::layouts;

bool parse_labels(unsigned mode, std::string_view bytes) {
  static const layouts::ImageIndex images({"7.jpg", "a.jpg", "b c.png", "x/\u00e9.JPEG"});
  static const layouts::ImageIndex training({"7.jpg", "t.jpg"});
  const std::string text = detail::to_utf8(bytes, "input.txt");
  if (mode % 4 == 1) {
    const std::vector<ImageClass> expected{{.name = "n01"}, {.name = "sea lion"}};
    return !detail::parse_class_list(text, "input.txt",
                                     mode < 128 ? decltype(expected){} : expected)
                .empty();
  }
  if (mode % 4 == 2) {
    return layouts::find_columns(text, images, ReadingRules::version_1) ||
           layouts::labels_in_order(text, "input.txt", images).count_labelled() > 0;
  }
  layouts::LabelQuery query{.column = std::array{"", "label", "3", "cat,dog"}.at(mode / 4 % 4),
                            .needs_column = mode / 16 % 2 == 1,
                            .may_lack_labels = mode / 32 % 2 == 1};
  if (mode % 4 == 3) {
    query.role = layouts::SplitRole::val;
    query.elsewhere = {layouts::SplitRole::train};
    query.training = mode < 128 ? nullptr : &training;
  }
  const layouts::LabelTable table = layouts::parse_label_file(text, "input.txt", images, query);
  expect(table.labels.empty() || table.labels.size() == images.images().size(),
         "there is a label for each image, or none");
  for (const layouts::LabelLine& line : table.labels) {
    expect(line.number().value_or(0) >= 0, "no class has a negative number");
  }
  return table.count_labelled() > 0;
}

Inputs label_seeds() {
  return {with_mode(0, "a.jpg 0\nb c.png sea lion\nx/e\u0301.JPEG 3.000000e+00\n"),
          with_mode(0, "ImageId,PredictionString\na,n01 1 2 3 4 n01 5 6 7 8\n7,\"n\"\"2\"\n"),
          with_mode(0, "# file\tlabel\nA.JPG\t[0, 1, 0]\n7.jpg\t1 0 0\n"),
          with_mode(12, "id;name;cat;dog\n0;a.jpg;1;0\n1;7.jpg;0.0;1.0\n"),
          with_mode(7, "path,label,split\nval/a.jpg,cat,val\ntrain/7.jpg,dog,train\n"),
          with_mode(0, std::string("\xff\xfe"
                                   "a\0,\0"
                                   "1\0",
                                   8)),
          with_mode(1, "cat\ndog\n"),
          with_mode(129, "n01 tench, Tinca tinca\nn02 goldfish\n"),
          with_mode(1, "0,cat\n1,sea lion\n"),
          with_mode(2, "a.jpg,1\n7.jpg,2\n"),
          with_mode(2, "cat\ndog\ncat\ncow\n")};
}

}  // namespace

const Target labels{"labels", parse_labels, label_seeds};

}  // namespace millrace::fuzz
