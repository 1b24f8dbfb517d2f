#include <algorithm>

#include <millrace/datasets/text/token_stream.hpp>

namespace millrace::detail {

void TokenStream::add(const std::shared_ptr<const TokenFile>& file, std::int64_t first,
                      std::int64_t last) {
  if (first == last) return;
  parts_.push_back({file, first, last});
  ends_.push_back(size() + last - first);
}

void TokenStream::read(std::int64_t first, std::span<std::int32_t> ids) const {
  std::size_t index = std::upper_bound(ends_.begin(), ends_.end(), first) - ends_.begin();
  for (; !ids.empty(); ++index) {
    const Part& part = parts_.at(index);
    const std::int64_t left = ends_[index] - first;
    const std::int64_t count = std::min<std::int64_t>(left, std::ssize(ids));
    part.file->read(part.last - left, ids.first(count), limit_);
    ids = ids.subspan(count);
    first += count;
  }
}

void TokenStream::check_start() const {
  const std::int64_t end = std::min(size(), std::int64_t{1} << 24U);
  std::vector<std::int32_t> ids(std::size_t{1} << 16U);
  for (std::int64_t at = 0; at < end; at += std::ssize(ids)) {
    read(at, std::span(ids).first(std::min<std::int64_t>(end - at, std::ssize(ids))));
  }
}

std::vector<std::int64_t> TokenStream::conversation_starts() const {
  std::vector<std::int64_t> starts;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const auto& [file, first, last] = parts_[i];
    starts.push_back(ends_[i] - (last - first));
    for (const std::int64_t start : file->conversation_starts()) {
      if (start > first && start < last) starts.push_back(ends_[i] - (last - start));
    }
  }
  return starts;
}

}  // namespace millrace::detail
