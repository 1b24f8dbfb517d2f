#include <span>

#include <fmt/format.h>
#include <libdeflate.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/datasets/download.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/shards/index_file.hpp>
#include <millrace/datasets/shards/member.hpp>

namespace millrace::detail {
namespace {

constexpr std::size_t index_checksum_digits = 8;

std::string index_checksum(std::string_view body) {
  return fmt::format("{:08x}", libdeflate_crc32(0, body.data(), body.size()));
}

}  // namespace

IndexFile::IndexFile(std::string_view format, const Object& shard,
                     const std::string& label_column) {
  std::error_code error;
  const std::string name = shard.is_remote()
                               ? shard.name()
                               : std::filesystem::weakly_canonical(shard.name(), error).string();
  stamp_ = fmt::format("millrace {}\n{}\n{}\n{} {}\n", format, name, label_column, shard.size(),
                       shard.version());
  const std::filesystem::path cache = find_cache_folder();
  // With no version, nothing would tell that the shard has changed.
  if (cache.empty() || error || shard.version().empty()) return;
  path_ = cache / "shard-indexes" / short_digest(folder_part(name)) /
          short_digest(name + shard.variant() + '\n' + label_column);
}

std::optional<std::string> IndexFile::read_fields() const {
  const OpenFile file(path_);
  std::string bytes(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  if (!bytes.starts_with(stamp_) || bytes.size() < stamp_.size() + index_checksum_digits) return {};
  const auto body = std::string_view(bytes).substr(0, bytes.size() - index_checksum_digits);
  if (!bytes.ends_with(index_checksum(body))) return {};
  return std::string(body.substr(stamp_.size()));
}

void IndexFile::write(std::string& bytes) const {
  bytes += index_checksum(bytes);
  std::error_code met_again;
  std::filesystem::create_directories(folder(), met_again);
  write_cache_file(path_, bytes);
}

}  // namespace millrace::detail
