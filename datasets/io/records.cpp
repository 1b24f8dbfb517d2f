#include <algorithm>
#include <memory>

#include <fmt/format.h>
#include <libdeflate.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/blocks.hpp>
#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/memory_claim.hpp>
#include <millrace/devices/random.hpp>

namespace millrace::detail {

void check_index(std::int64_t index, std::int64_t size) {
  if (index < 0 || index >= size) {
    throw Error(fmt::format("there is no sample {} in a data set of {}", index, size));
  }
}

std::span<std::byte> allocate_bytes(Record& record, std::size_t size) {
  claim_memory(static_cast<std::int64_t>(size));
  auto owner = std::make_shared_for_overwrite<std::byte[]>(size);
  const std::span bytes(owner.get(), size);
  record.bytes = bytes;
  record.owner = std::move(owner);
  return bytes;
}

Record read_file_record(std::string path) {
  const OpenFile file(path);
  if (file.size() > max_record_bytes) {
    refuse(path, "has {} bytes, over the limit of {} MiB for an image file", file.size(),
           max_record_bytes >> 20U);
  }
  Record record{.name = std::move(path)};
  file.read(0, allocate_bytes(record, file.size()));
  return record;
}

std::string fingerprint_of_bytes(std::initializer_list<std::span<const std::byte>> parts) {
  Random mixed(0);
  for (const auto part : parts) {
    mixed = mixed.fork(part.size()).fork(libdeflate_crc32(0, part.data(), part.size()));
  }
  return fmt::format("{:016x}", mixed.key());
}

std::string fingerprint_of_samples(const Dataset& set, bool has_labels) {
  std::vector<std::int64_t> values{set.size()};
  const std::int64_t at_hand = samples_for_digest(set);
  std::int64_t stride = 0;
  for (std::int64_t i = 0; i < set.size(); ++i) {
    try {
      if (has_labels) values.push_back(set.label(i));
      if (i >= at_hand || (stride > 0 && i % stride != 0)) continue;
      const Record record = set.get(i);
      values.push_back(libdeflate_crc32(0, record.bytes.data(), record.bytes.size()));
      if (stride > 0) continue;
      const std::int64_t count = std::clamp<std::int64_t>(
          (64 << 20) / (std::ssize(record.bytes) + 1), 64, record.name.empty() ? 1 << 20 : 1024);
      stride = ((at_hand - 1) / count) + 1;
    } catch (const InputError&) {
      continue;  // the run will skip it, or fail with the cause
    }
  }
  return fingerprint_of(values);
}

std::string default_column_name(std::size_t index) {
  return "column " + std::to_string(index + 1);
}

}  // namespace millrace::detail
