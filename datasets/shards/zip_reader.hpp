#pragma once

// libarchive reads a zip from one thread and gives no offsets, so its directory is parsed here.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// The members in the order of their places. Throws `InputError`.
std::vector<Member> read_zip_directory(const Object& zip);

/// Fills `into`, which has `place.bytes`, from the bytes that are `stored` at the place. Throws
/// `InputError`, with `name`, unless they are sound.
void unpack_zip_member(const MemberPlace& place, std::string_view stored, std::span<std::byte> into,
                       const std::string& name);

}  // namespace millrace::detail
