#include <memory>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/io/open_file.hpp>
#include <millrace/datasets/memory_claim.hpp>

namespace millrace::detail {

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
    refuse(path, fmt::format("has {} bytes, over the limit of {} MiB for an image file",
                             file.size(), max_record_bytes >> 20U));
  }
  Record record{.name = std::move(path)};
  file.read(0, allocate_bytes(record, file.size()));
  return record;
}

}  // namespace millrace::detail
