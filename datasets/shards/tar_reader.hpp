#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>

#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/shards/shard_stream.hpp>

namespace millrace::detail {

inline constexpr std::int64_t tar_header_bytes = 512;

struct TarEntry : Member {
  /// The earlier member that a hard link stands for.
  std::string same_as;
  /// Whether `name_in_tar_header` gives the name, from the bytes before the content.
  bool is_named_in_header = false;
};

/// The part of a stream that one tar takes, which may be a member of another.
struct TarRange {
  std::string name;
  std::int64_t start = 0;
  std::int64_t end = std::numeric_limits<std::int64_t>::max();
};

/// Visits files, folders and links in their order; `visit` may read each one's content. Returns
/// where the tar ends. Throws `InputError` unless it is a whole tar, with its end marker.
std::int64_t read_tar(ShardStream& stream, const TarRange& range,
                      const std::function<void(TarEntry&)>& visit);

std::string name_in_tar_header(std::string_view header);

}  // namespace millrace::detail
