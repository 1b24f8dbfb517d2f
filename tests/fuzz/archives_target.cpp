// A zip's directory and members, a tar's samples, or ImageNet's meta.mat.

#include <fmt/format.h>
#include <zlib.h>

#include <millrace/datasets/formats/synsets.hpp>
#include <millrace/datasets/shards/tar_index.hpp>
#include <millrace/datasets/shards/zip_reader.hpp>

#include "datasets/shards/made_mat.hpp"
#include "fuzz/target.hpp"

namespace millrace::fuzz {
namespace {

class ArchiveInMemory final : public detail::Object {
 public:
  explicit ArchiveInMemory(std::string_view bytes) : bytes_(bytes) {}

  const std::string& name() const override { return name_; }
  std::int64_t size() const override { return std::ssize(bytes_); }
  std::string version() const override { return ""; }
  bool is_remote() const override { return false; }
  void read(std::int64_t offset, std::span<std::byte> into) const override {
    part(offset, std::ssize(into)).copy(reinterpret_cast<char*>(into.data()), into.size());
  }
  void stream(std::int64_t offset, std::int64_t count,
              const detail::ByteSink& sink) const override {
    sink(std::as_bytes(std::span(part(offset, count))));
  }

  std::string_view part(std::int64_t offset, std::int64_t count) const {
    expect(offset >= 0 && count >= 0 && count <= size() - offset, "a range lies within the file");
    return bytes_.substr(offset, count);
  }

 private:
  std::string name_ = "input";
  std::string_view bytes_;
};

void parse_zip(const ArchiveInMemory& zip) {
  for (const auto& [name, place] : detail::read_zip_directory(zip)) {
    const std::string_view stored = zip.part(place.offset, place.stored_bytes);
    if (place.bytes > 1 << 20) continue;
    std::vector<std::byte> content(place.bytes);
    detail::unpack_zip_member(place, stored, content, name);
  }
}

void parse_tar(const std::shared_ptr<ArchiveInMemory>& tar) {
  const detail::TarIndex index = detail::scan_tar(tar, "");
  const detail::ShardSamples& samples = index.samples;
  expect(samples.labels.size() == samples.offsets.size(), "each sample has a label");
  for (std::size_t i = 0; i < samples.offsets.size(); ++i) {
    expect(
        samples.offsets[i] >= 512 && samples.offsets[i] + samples.sizes[i] <= index.content_bytes,
        "a sample lies within the tar");
    expect(samples.labels[i] >= 0, "a label is not negative");
  }
}

bool parse_archive(unsigned mode, std::string_view bytes) {
  const auto archive = std::make_shared<ArchiveInMemory>(bytes);
  if (mode % 3 == 0) parse_zip(*archive);
  if (mode % 3 == 1) parse_tar(archive);
  if (mode % 3 == 2) expect(!detail::read_synsets(bytes, "meta.mat").empty(), "there are classes");
  return true;
}

/// One member, as a deflate block that is stored, with its sizes in zip64's fields.
std::string zip_seed(const std::string& name, const std::string& content) {
  const std::string data =
      '\1' + little_endian(content.size(), 2) + little_endian(~content.size(), 2) + content;
  const auto checksum = crc32(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
  const std::string extra =
      little_endian(0x100001, 4) + little_endian(content.size(), 8) + little_endian(data.size(), 8);
  const std::string fields = little_endian(45, 4) + little_endian(8, 6) +
                             little_endian(checksum, 4) + std::string(8, '\xff') +
                             little_endian(name.size(), 2) + little_endian(extra.size(), 2);
  const std::string member = "PK\3\4" + fields + name + extra + data;
  const std::string directory = "PK\1\2\55\3" + fields + std::string(14, '\0') + name + extra;
  return member + directory + "PK\6\6" + std::string(36, '\0') +
         little_endian(directory.size(), 8) + little_endian(member.size(), 8) + "PK\6\7" +
         little_endian(0, 4) + little_endian(member.size() + directory.size(), 8) +
         little_endian(1, 4) + "PK\5\6" + std::string(18, '\0');
}

std::string tar_member_seed(const std::string& name, const std::string& content) {
  std::string header(512, '\0');
  header.replace(0, name.size(), name);
  header.replace(124, 11, fmt::format("{:011o}", content.size()));
  header.replace(148, 9, "        0");
  unsigned sum = 0;
  for (const unsigned char byte : header) sum += byte;
  header.replace(148, 7, fmt::format("{:06o}", sum) + '\0');
  return header + content + std::string(511 - ((content.size() + 511) % 512), '\0');
}

Inputs archive_seeds() {
  const std::string end(1024, '\0');
  const std::string image = tar_member_seed("a.jpg", "image");
  const std::vector<testing::Synset> synsets{{1, "n01", "tench"}, {2, "n00", "fish", 1}};
  return {with_mode(0, zip_seed("cat/1.jpg", "image")),
          with_mode(1, image + tar_member_seed("a.cls", "7") + end),
          with_mode(1, image + tar_member_seed("a.json", R"({"label": "cat"})") + end),
          with_mode(1, tar_member_seed("n01440764.tar", image + end) + end),
          with_mode(2, testing::made_mat(synsets, false)),
          with_mode(2, testing::made_mat(synsets, true))};
}

}  // namespace

const Target archives{"archives", parse_archive, archive_seeds};

}  // namespace millrace::fuzz
