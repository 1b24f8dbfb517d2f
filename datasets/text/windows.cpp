#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/text/windows.hpp>

namespace millrace::detail {
namespace {

class WindowRange : public Dataset {
 public:
  WindowRange(std::shared_ptr<const TokenWindows> windows, std::int64_t first, std::int64_t last)
      : windows_(std::move(windows)), first_(first), size_(last - first) {}

  std::int64_t size() const override { return size_; }

  Record get(std::int64_t index) const override {
    if (index < 0 || index >= size_) {
      throw Error(fmt::format("there is no window {} in a text of {}", index, size_));
    }
    return windows_->get(first_ + index);
  }

 private:
  std::shared_ptr<const TokenWindows> windows_;
  std::int64_t first_, size_;
};

std::size_t last_not_above(const std::vector<std::int64_t>& ascending, std::int64_t value) {
  return std::upper_bound(ascending.begin(), ascending.end(), value) - ascending.begin() - 1;
}

}  // namespace

TokenWindows::TokenWindows(TokenStream stream, std::vector<std::int64_t> starts, int context,
                           std::int32_t padding)
    : stream_(std::move(stream)),
      starts_(std::move(starts)),
      first_windows_{0},
      context_(context),
      padding_(padding) {
  starts_.push_back(stream_.size());
  for (std::size_t i = 1; i < starts_.size(); ++i) {
    const std::int64_t targets = std::max<std::int64_t>(starts_[i] - starts_[i - 1] - 1, 0);
    first_windows_.push_back(first_windows_.back() + (targets + context - 1) / context);
  }
}

std::size_t TokenWindows::passage_of_token(std::int64_t token) const {
  return last_not_above(starts_, token);
}

std::size_t TokenWindows::passage_of_window(std::int64_t window) const {
  return last_not_above(first_windows_, window);
}

std::int64_t TokenWindows::first_token(std::int64_t window) const {
  const std::size_t passage = passage_of_window(window);
  return starts_[passage] + (window - first_windows_[passage]) * context_;
}

Record TokenWindows::get(std::int64_t window) const {
  const std::int64_t first = first_token(window);
  const std::int64_t end = starts_[passage_of_window(window) + 1];
  const std::int64_t count = std::min<std::int64_t>(end - first - 1, context_);
  auto values = std::make_shared<std::vector<std::int32_t>>(std::size_t{2} * context_, -1);
  const std::span both(*values);
  stream_.read(first, both.first(count + 1));
  std::memmove(&both[context_], &both[1], count * sizeof(std::int32_t));
  std::fill(both.begin() + count, both.begin() + context_, padding_);
  return {.bytes = std::as_bytes(both), .owner = std::move(values)};
}

DatasetPtr window_range(std::shared_ptr<const TokenWindows> windows, std::int64_t first,
                        std::int64_t last) {
  if (first >= last) return nullptr;
  return std::make_shared<const WindowRange>(std::move(windows), first, last);
}

}  // namespace millrace::detail
