#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <utility>

#include <millrace/datasets/dataset.hpp>

namespace millrace::detail {

/// Keeps each sample's name and label from when a graph reads it until its result is there, so
/// that no file is read twice.
class KeptNames final : public Dataset {
 public:
  explicit KeptNames(DatasetPtr samples) : samples_(std::move(samples)) {}

  std::int64_t size() const override { return samples_->size(); }
  std::int32_t label(std::int64_t index) const override { return samples_->label(index); }
  BlockPlace block_of(std::int64_t index) const override { return samples_->block_of(index); }

  Record get(std::int64_t index) const override {
    Record record = samples_->get(index);
    if (record.name.empty() && record.label < 0) return record;
    const std::scoped_lock lock(mutex_);
    kept_[index] = {.label = record.label, .name = record.name};
    return record;
  }

  /// A record with no bytes. Call it once for each sample, or the names pile up.
  Record take(std::int64_t index) {
    const std::scoped_lock lock(mutex_);
    auto entry = kept_.extract(index);
    return entry ? std::move(entry.mapped()) : Record{};
  }

 private:
  DatasetPtr samples_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::int64_t, Record> kept_;
};

}  // namespace millrace::detail
