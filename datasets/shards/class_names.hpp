#pragma once

#include <string>
#include <vector>

#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/shards/shard_names.hpp>

namespace millrace::detail {

/// Null unless there is a file of that name or address. It is asked for with the login of `shard`.
ObjectPtr find_object(const Object& shard, const std::string& name);

/// The classes of a list such as `classes.txt` or `_info.json` that lies with the shards; else
/// none. Throws `InputError` for a list that cannot be read.
std::vector<ImageClass> classes_beside(const ShardSet& set, const TextDecoding& decoding);

}  // namespace millrace::detail
