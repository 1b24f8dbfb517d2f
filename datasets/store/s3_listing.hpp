#pragma once

#include <optional>
#include <string>
#include <vector>

#include <millrace/datasets/store/object.hpp>
#include <millrace/datasets/store/s3_bucket.hpp>

namespace millrace::detail {

/// The `wanted` objects whose keys start with `prefix`, as `list_objects` gives them; nothing if no
/// key at all does. Throws as `refuse_location` does.
std::optional<std::vector<ObjectPtr>> list_prefix(S3Bucket& bucket, const std::string& prefix,
                                                  const NameFilter& wanted, bool was_reached);

}  // namespace millrace::detail
