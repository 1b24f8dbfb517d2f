#include "collate.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include <fmt/format.h>

#include <millrace/devices/random.hpp>

namespace millrace::python {

Collator::Collator(std::optional<TensorForm> form, std::shared_ptr<MemoryPool> pool,
                   std::shared_ptr<Outbox> outbox)
    : form_(std::move(form)), pool_(std::move(pool)), outbox_(std::move(outbox)) {}

HostBatch& Collator::open(const ChunkPlace& place, const std::vector<std::int64_t>& ids,
                          const std::vector<std::size_t>& shape, std::size_t element_bytes) {
  outbox_->throw_if_cancelled();
  const Share& share = place.share;
  const std::scoped_lock lock(mutex_);
  if (!assemblies_.contains(share.number)) {
    HostBatch made{std::vector<std::int64_t>(share.rows), std::vector<std::uint64_t>(share.rows)};
    if (!shape.empty()) {
      const std::size_t bytes =
          std::accumulate(shape.begin(), shape.end(), element_bytes, std::multiplies());
      // A loop still holds its last batch while it asks for the next.
      pool_->keep(outbox_->note_size(bytes) + 2);
      made.values = pool_->take(bytes);
      made.shape = shape;
    }
    if (form_) made.boxes.resize(share.rows * form_->erasures.size());
    assemblies_[share.number] = {std::move(made), share.rows};
  }
  HostBatch& batch = assemblies_[share.number].batch;
  for (std::int64_t row = place.first_row; const std::int64_t id : ids) {
    batch.ids[row] = id;
    batch.keys[row++] = Random(share.random_key).fork(id).key();
  }
  return batch;
}

std::optional<HostBatch> Collator::close(const ChunkPlace& place, std::size_t rows) {
  const std::scoped_lock lock(mutex_);
  const auto found = assemblies_.find(place.share.number);
  found->second.missing_rows -= static_cast<std::int64_t>(rows);
  if (found->second.missing_rows > 0) return std::nullopt;
  return std::move(assemblies_.extract(found).mapped().batch);
}

std::vector<std::size_t> Collator::stacked_shape(std::size_t rows, const Image& image) const {
  const std::size_t height = image.height, width = image.width, channels = image.channels;
  if (form_->table.empty()) return {rows, height, width, channels};
  return {rows, channels, height, width};
}

std::optional<HostBatch> Collator::add(Samples<Image> chunk) {
  const ChunkPlace& place = chunk.header;
  const std::size_t rows = place.share.rows;
  if (!form_) {
    HostBatch& batch = open(place, chunk.ids);
    std::unique_lock lock(mutex_);
    batch.images.resize(rows);
    std::ranges::move(chunk.samples, batch.images.begin() + place.first_row);
    lock.unlock();
    return close(place, chunk.ids.size());
  }
  HostBatch& batch =
      open(place, chunk.ids, stacked_shape(rows, chunk.samples[0]), form_->element_bytes());
  const std::size_t* const sides = &batch.shape[form_->table.empty() ? 1 : 2];
  const std::size_t erasures = form_->erasures.size();
  for (std::size_t row = place.first_row; const Image& image : chunk.samples) {
    if (std::cmp_not_equal(image.height, sides[0]) || std::cmp_not_equal(image.width, sides[1])) {
      const InputError differs(fmt::format(
          "is {}x{}, but another image of its batch is {}x{}; crop or resize them to one size",
          image.width, image.height, sides[1], sides[0]));
      throw ItemError(fmt::format("sample {}", batch.ids[row]), std::make_exception_ptr(differs));
    }
    form_->write(image, batch.keys[row],
                 batch.values.bytes.get() + (batch.values.size / rows * row),
                 std::span(batch.boxes).subspan(row * erasures, erasures));
    ++row;
  }
  return close(place, chunk.ids.size());
}

std::optional<HostBatch> Collator::add(const Samples<TokenSample>& chunk) {
  const ChunkPlace& place = chunk.header;
  const std::size_t rows = place.share.rows, context = chunk.samples[0].ids.size();
  const HostBatch& batch = open(place, chunk.ids, {2, rows, context}, sizeof(std::int64_t));
  auto* row =
      reinterpret_cast<std::int64_t*>(batch.values.bytes.get()) + (place.first_row * context);
  for (const TokenSample& sample : chunk.samples) {
    std::ranges::copy(sample.ids, row);
    std::ranges::replace_copy(sample.targets, row + (rows * context), -1, -100);
    row += context;
  }
  return close(place, chunk.ids.size());
}

std::optional<HostBatch> Collator::add(const Samples<std::int64_t>& chunk) {
  open(chunk.header, chunk.ids);
  return close(chunk.header, chunk.ids.size());
}

}  // namespace millrace::python
