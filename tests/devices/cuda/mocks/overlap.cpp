#include "mocks/overlap.hpp"

#include <algorithm>
#include <functional>

namespace millrace::mocks {

void require_apart(const Call& call, std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::data);
  const std::byte* used_until = nullptr;
  const std::byte* written_until = nullptr;
  for (const Range& range : ranges) {
    const bool written = range.use == Use::write;
    if (std::less()(range.data(), written ? used_until : written_until)) {
      call.breach("an output or the workspace overlaps another operand");
    }
    const std::byte* end = range.data() + range.size;
    used_until = std::max(used_until, end, std::less());
    if (written) written_until = end;
  }
}

}  // namespace millrace::mocks
