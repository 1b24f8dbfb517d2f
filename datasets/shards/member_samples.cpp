#include <algorithm>
#include <numeric>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/shards/member_samples.hpp>
#include <millrace/datasets/shards/zip_reader.hpp>

namespace millrace::detail {
namespace {

std::vector<StoredShard> stored_archives(const std::vector<ListedArchive>& archives) {
  std::vector<StoredShard> stored;
  stored.reserve(archives.size());
  for (const ListedArchive& archive : archives) stored.push_back(archive.stored);
  return stored;
}

std::int64_t bytes_of_members(const std::vector<ListedArchive>& archives,
                              const std::vector<MemberNumber>& chosen) {
  std::int64_t bytes = 0;
  for (const auto& [archive, member] : chosen) {
    bytes += archives[archive].members[member].place.stored_bytes;
  }
  return bytes;
}

}  // namespace

MemberSamples::MemberSamples(const std::vector<ListedArchive>& archives,
                             const std::vector<MemberNumber>& chosen,
                             std::vector<std::int32_t> labels, std::int64_t cache_bytes)
    : LabelledDataset(std::move(labels)),
      blocks_(stored_archives(archives), bytes_of_members(archives, chosen), cache_bytes) {
  std::vector<std::uint32_t> contents;
  samples_.reserve(chosen.size());
  for (const auto& [archive, member] : chosen) {
    const auto& [name, place] = archives[archive].members[member];
    names_ += name;
    samples_.push_back({place, names_.size()});
    contents.push_back(place.checksum ^ archives[archive].digest);
  }
  fingerprint_ = fingerprint_of(names_, contents, labels_);

  std::vector<std::size_t> as_stored(chosen.size());
  std::iota(as_stored.begin(), as_stored.end(), 0);
  std::ranges::sort(as_stored, {}, [&](std::size_t i) {
    return std::pair(chosen[i].archive, samples_[i].place.offset);
  });
  for (const std::size_t i : as_stored) {
    const MemberPlace& place = samples_[i].place;
    samples_[i].block =
        blocks_.add(chosen[i].archive, place.offset, place.offset + place.stored_bytes);
  }
}

Record MemberSamples::get(std::int64_t index) const {
  check_index(index, size());
  const auto& [place, name_end, block] = samples_[index];
  const std::size_t name_start = index == 0 ? 0 : samples_[index - 1].name_end;
  Record record{.label = labels_[index], .name = blocks_.object_of(block).name() + '/'};
  record.name.append(names_, name_start, name_end - name_start);
  if (const auto most = std::max(place.bytes, place.stored_bytes); most > max_record_bytes) {
    refuse(record.name, "has {} bytes, over the limit of {} MiB for an image file", most,
           max_record_bytes >> 20U);
  }
  if (place.kind == MemberPlace::Kind::tar_file) {
    blocks_.read(block, place.offset, allocate_bytes(record, place.bytes));
    return record;
  }
  Record stored;
  blocks_.read(block, place.offset, allocate_bytes(stored, place.stored_bytes));
  unpack_zip_member(place, as_text(stored.bytes), allocate_bytes(record, place.bytes), record.name);
  return record;
}

BlockPlace MemberSamples::block_of(std::int64_t index) const {
  check_index(index, size());
  return blocks_.place_of(samples_[index].block, samples_[index].place.offset);
}

}  // namespace millrace::detail
