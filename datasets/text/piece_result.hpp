#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include <millrace/datasets/text/text_place.hpp>

namespace millrace::detail {

struct PieceFacts {
  /// Where the next piece starts, if `can_resume`.
  TextPlace end;
  std::uint32_t can_resume = 0;
  std::uint32_t is_val = 0;
  std::int64_t unknown_tokens = 0;
  std::int64_t empty_records = 0;
  /// The sizes of a `PieceResult`'s strings, for where those are not at hand.
  std::int64_t data_bytes = 0;
  std::int64_t extra_bytes = 0;
};
static_assert(std::has_unique_object_representations_v<PieceFacts>);

/// What came of a piece of text.
struct PieceResult {
  PieceFacts facts;
  /// The next bytes of the file that is being made.
  std::string data;
  /// What else that file needs once all pieces are there.
  std::string extra;
};

template <class Value>
std::string_view stored_bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace millrace::detail
