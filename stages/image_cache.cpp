#include <map>
#include <mutex>
#include <utility>

#include <millrace/datasets/image_codec.hpp>
#include <millrace/stages/image_cache.hpp>

namespace millrace {

struct ImageCache::State {
  std::int64_t most_bytes = 0;
  std::mutex mutex;
  std::int64_t bytes = 0;
  std::map<std::pair<int, std::int64_t>, Record> records;
};

ImageCache::ImageCache(std::int64_t most_bytes) : state_(std::make_shared<State>(most_bytes)) {}

std::optional<Record> ImageCache::find(int dataset, std::int64_t index) const {
  if (!state_) return std::nullopt;
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->records.find({dataset, index});
  if (found == state_->records.end()) return std::nullopt;
  return found->second;
}

Record ImageCache::keep(int dataset, std::int64_t index, Record record) const {
  if (!state_ || record.channels > 0) return record;
  const EncodedImage file(record.bytes, record.name, Decoding::exact, record.pixel_reading);
  // Tiny images would otherwise take far more than the limit.
  constexpr std::int64_t bookkeeping = 256;
  const std::int64_t cost =
      (std::int64_t{3} * file.height() * file.width()) + std::ssize(record.name) + bookkeeping;
  if (bytes() + cost > state_->most_bytes) return record;

  const auto image = std::make_shared<const Image>(file.decode());
  Record raw{.bytes = std::as_bytes(std::span(image->pixels)),
             .owner = image,
             .label = record.label,
             .height = image->height,
             .width = image->width,
             .channels = image->channels,
             .name = record.name};
  const std::scoped_lock lock(state_->mutex);
  if (state_->bytes + cost <= state_->most_bytes &&
      state_->records.emplace(std::pair(dataset, index), raw).second) {
    state_->bytes += cost;
  }
  return raw;
}

std::int64_t ImageCache::bytes() const {
  if (!state_) return 0;
  const std::scoped_lock lock(state_->mutex);
  return state_->bytes;
}

}  // namespace millrace
