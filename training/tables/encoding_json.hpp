#pragma once

#include <millrace/datasets/table_encoding.hpp>
#include <millrace/training/detail/description_json.hpp>

namespace millrace::detail {

/// The description of a linear model on a table with this encoding.
Json describe_table(const TableEncoding& encoding);

/// False for a model that takes a table's numbers as they are: one of the built-in rows, or of
/// `ReadingRules::version_1`.
bool has_table_encoding(const Json& model);

/// Throws `InputError` if the parts of the description do not fit each other.
TableEncoding table_encoding_of(const Json& model);

}  // namespace millrace::detail
