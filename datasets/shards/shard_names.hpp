#pragma once

// What the names of shards say: their format, and their split.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/folders/name_meaning.hpp>
#include <millrace/datasets/reading.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

bool has_shard_name(std::string_view name);
/// Without its folders, and without endings such as `.tar.gz`.
std::string_view shard_stem(std::string_view name);

/// The shards that `--data` stands for.
struct ShardSet {
  /// The folder that holds them all, or that was named, with a slash at its end. It may be empty.
  std::string root;
  /// What messages call them.
  std::string name;
  /// Whether the user named each one.
  bool is_explicit = false;
  /// Only splits that have shards. Data that is not divided is `train`.
  std::map<layouts::SplitRole, std::vector<ObjectPtr>> splits;
  bool is_divided = false;
  std::vector<LeftOut> left_out;
};

/// `unfinished` names the downloads that lie with them. Throws `InputError` if there are no shards,
/// or if they may belong to several data sets.
ShardSet divide_shards(const std::string& data, std::vector<ObjectPtr> shards,
                       std::vector<std::string> unfinished);

}  // namespace millrace::detail
