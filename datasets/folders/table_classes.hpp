#pragma once

// From the labels in a table to classes.

#include <cstdint>
#include <vector>

#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/formats/label_file.hpp>

namespace millrace::detail::layouts {

/// The classes of a table's images: in the order of its one-hot columns, by number or by name.
std::vector<ImageClass> classes_in(const LabelTable& table, ReadingRules rules);

/// Throws InputError if the labels seem to be measurements, lists of several classes, or mistyped.
void refuse_other_than_classes(const LabelTable& table);

/// Each image's class, or -1 if it has no label. Throws InputError for an unknown one.
std::vector<std::int32_t> labels_in(const LabelTable& table, const ClassMap& classes);

/// Whether any label is one of `classes`, or may be a position among them.
bool has_known_label(const LabelTable& table, const ClassMap& classes);

}  // namespace millrace::detail::layouts
