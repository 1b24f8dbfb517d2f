#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/shards/indexed_shards.hpp>
#include <millrace/datasets/shards/shard_blocks.hpp>
#include <millrace/datasets/shards/tar_index.hpp>
#include <millrace/datasets/shards/tar_reader.hpp>

namespace millrace::detail {
namespace {

/// An image is read with its tar header, so that the names need not be in memory.
class TarSamples final : public LabelledDataset {
 public:
  TarSamples(const std::vector<StoredShard>& shards,
             std::shared_ptr<const std::vector<TarIndex>> indexes, std::vector<std::int32_t> labels,
             std::int64_t cache_bytes)
      : LabelledDataset(std::move(labels)),
        indexes_(std::move(indexes)),
        blocks_(shards, total_bytes(shards), cache_bytes) {
    std::int64_t index = 0;
    for (std::size_t shard = 0; shard < shards.size(); ++shard) {
      const ShardSamples& samples = (*indexes_)[shard].samples;
      shard_starts_.push_back(index);
      for (std::size_t i = 0; i < samples.offsets.size(); ++i, ++index) {
        const std::int64_t offset = samples.offsets[i];
        const auto block = blocks_.add(shard, offset - tar_header_bytes, offset + samples.sizes[i]);
        if (block == std::ssize(block_starts_)) block_starts_.push_back(index);
      }
    }
  }

  Record get(std::int64_t index) const override {
    const std::int64_t block = block_of(index).block;
    const std::size_t shard = blocks_.shard_of(block);
    const ShardSamples& samples = (*indexes_)[shard].samples;
    const std::int64_t i = index - shard_starts_[shard];
    Record record{.label = labels_[index]};
    const auto bytes = allocate_bytes(record, tar_header_bytes + samples.sizes[i]);
    blocks_.read(block, samples.offsets[i] - tar_header_bytes, bytes);
    record.bytes = bytes.subspan(tar_header_bytes);
    record.name = blocks_.object_of(block).name() + '/' +
                  (samples.names.empty() ? name_in_tar_header(as_text(bytes)) : samples.names[i]);
    return record;
  }

  BlockPlace block_of(std::int64_t index) const override {
    check_index(index, size());
    const auto block = std::ranges::upper_bound(block_starts_, index) - block_starts_.begin() - 1;
    return blocks_.place_of(block, index - shard_starts_[blocks_.shard_of(block)]);
  }

 private:
  static std::int64_t total_bytes(const std::vector<StoredShard>& shards) {
    std::int64_t bytes = 0;
    for (const StoredShard& shard : shards) bytes += shard.bytes;
    return bytes;
  }

  std::shared_ptr<const std::vector<TarIndex>> indexes_;
  ShardBlocks blocks_;
  /// The first sample of each.
  std::vector<std::int64_t> shard_starts_, block_starts_;
};

/// Sums up what the shards leave out, by its cause.
class ShardOmissions {
 public:
  void add(const std::string& what, std::int64_t count, const std::string& why) {
    if (count == 0) return;
    const auto found = std::ranges::find(all_, why, &LeftOut::why);
    if (found == all_.end()) return all_.push_back({what, count, why});
    found->count += count;
  }

  std::vector<LeftOut> list() const {
    std::vector<LeftOut> named = all_;
    for (LeftOut& one : named) one.what += one.count > 1 ? " and others" : "";
    return named;
  }

 private:
  std::vector<LeftOut> all_;
};

/// Moves all labels out of the indexes. Among names, a number is a name too.
void join_labels(std::vector<TarIndex>& indexes, IndexedShards& joined) {
  std::map<std::string, std::int32_t> positions;
  std::size_t total = 0;
  for (const TarIndex& index : indexes) {
    for (const std::string& name : index.samples.label_names) positions[name];
    total += index.samples.labels.size();
  }
  for (TarIndex& index : indexes) {
    ShardSamples& samples = index.samples;
    if (positions.empty() || !samples.label_names.empty()) continue;
    for (std::int32_t& label : samples.labels) {
      positions[samples.label_names.emplace_back(std::to_string(label))];
      label = static_cast<std::int32_t>(samples.label_names.size() - 1);
    }
  }
  for (auto& [name, position] : positions) {
    position = static_cast<std::int32_t>(joined.classes.size());
    joined.classes.push_back({name});
  }
  joined.labels.reserve(total);
  for (TarIndex& index : indexes) {
    joined.add_splits(std::exchange(index.samples.splits, {}), "'split' in .json");
    std::vector<std::int32_t> known;
    for (const std::string& name : std::exchange(index.samples.label_names, {})) {
      known.push_back(positions[name]);
    }
    for (const std::int32_t label : std::exchange(index.samples.labels, {})) {
      joined.labels.push_back(known.empty() ? label : known[label]);
    }
  }
}

void require_one_label_source(const std::vector<ObjectPtr>& shards,
                              const std::vector<TarIndex>& indexes) {
  const auto has_source = [](const TarIndex& one) { return !one.samples.label_source.empty(); };
  const auto first = std::ranges::find_if(indexes, has_source);
  for (auto other = first; other != indexes.end(); ++other) {
    if (!has_source(*other) || other->samples.label_source == first->samples.label_source) continue;
    refuse(shards[other - indexes.begin()]->name(),
           "has its labels in {}, but {} has them in {}; choose with --label-column",
           other->samples.label_source, shards[first - indexes.begin()]->name(),
           first->samples.label_source);
  }
}

/// Empty if at least half of the samples have both an image and a label.
std::string why_unusable(const std::vector<ObjectPtr>& shards,
                         const std::vector<TarIndex>& indexes) {
  std::int64_t whole = 0;
  std::int64_t unlabelled = 0;
  std::int64_t imageless = 0;
  for (const TarIndex& index : indexes) {
    whole += std::ssize(index.samples.offsets);
    unlabelled += index.samples.unlabelled.count;
    imageless += index.samples.imageless.count;
  }
  if (whole >= unlabelled + imageless) return "";
  const bool lacks_images = imageless > unlabelled;
  const auto lacking = lacks_images ? &ShardSamples::imageless : &ShardSamples::unlabelled;
  const auto first = std::ranges::find_if(
      indexes, [&](const TarIndex& index) { return (index.samples.*lacking).count > 0; });
  std::string_view cure = "write a .cls for each, or name a field or key with --label-column";
  if (lacks_images) cure = "images must be files such as .jpg; pickles and arrays are never loaded";
  if (unlabelled > 0 && 2 * std::min(unlabelled, imageless) >= std::max(unlabelled, imageless)) {
    return fmt::format(
        "{}: {} of the {} images have no label beside them, such as {}; the files of a sample must "
        "be next to each other, so write it with tar --sort=name",
        shards[first - indexes.begin()]->name(), unlabelled, whole + unlabelled,
        (first->samples.*lacking).what);
  }
  return fmt::format("{}/{}: has no {}, as {} of the {} samples have none (the fields are {}); {}",
                     shards[first - indexes.begin()]->name(), (first->samples.*lacking).what,
                     lacks_images ? "image" : "label", lacks_images ? imageless : unlabelled,
                     whole + unlabelled + imageless, first->samples.fields, cure);
}

}  // namespace

IndexedShards index_webdataset(const std::vector<ObjectPtr>& shards,
                               const ImageDataOptions& options) {
  constexpr std::int64_t enough_to_judge = 100;
  // Wrong options should not cost a scan of everything.
  std::vector<TarIndex> indexes = index_tars({shards.at(0)}, options.label_column);
  const ShardSamples& first = indexes[0].samples;
  if (!first.offsets.empty() || first.unlabelled.count + first.imageless.count < enough_to_judge) {
    indexes = index_tars(shards, options.label_column);
  }
  IndexedShards joined{.why_unusable = why_unusable(shards, indexes)};
  if (!joined.why_unusable.empty()) return joined;
  require_one_label_source(shards, indexes);

  ShardOmissions omissions;
  std::vector<StoredShard> stored;
  std::vector<std::uint32_t> digests;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const ShardSamples& samples = indexes[i].samples;
    const std::string name(last_part(shards[i]->name()));
    omissions.add(name + '/' + samples.unlabelled.what, samples.unlabelled.count,
                  "the sample has no label");
    omissions.add(name + '/' + samples.imageless.what, samples.imageless.count,
                  "the sample has no image");
    for (const auto& [what, count, why] : samples.unused) {
      omissions.add(fmt::format("{}/{}", name, what), count, why);
    }
    if (samples.is_label_guessed) joined.guessed_source = samples.label_source;
    if (samples.offsets.empty()) omissions.add(name, 1, "the shard holds no samples");
    stored.push_back({shards[i], indexes[i].is_compressed, indexes[i].content_bytes});
    digests.push_back(indexes[i].digest);
    indexes[i].members = std::vector<Member>();
  }
  joined.left_out = omissions.list();
  joined.digest = fingerprint_of(digests);
  join_labels(indexes, joined);
  joined.open = [stored, cache_bytes = options.shard_cache_bytes,
                 shared = std::make_shared<const std::vector<TarIndex>>(std::move(indexes))](
                    std::vector<std::int32_t> labels) {
    return std::make_shared<TarSamples>(stored, shared, std::move(labels), cache_bytes);
  };
  return joined;
}

}  // namespace millrace::detail
