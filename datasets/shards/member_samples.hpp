#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <millrace/datasets/io/records.hpp>
#include <millrace/datasets/shards/member.hpp>
#include <millrace/datasets/shards/shard_blocks.hpp>

namespace millrace::detail {

/// A zip, or a tar that is not WebDataset, with all that is in it.
struct ListedArchive {
  StoredShard stored;
  std::vector<Member> members;
  /// See `TarIndex::digest`; 0 for a zip, whose members have checksums.
  std::uint32_t digest = 0;
};

struct MemberNumber {
  std::size_t archive = 0, member = 0;
};

/// Chosen members of archives, in any order. Each costs 52 bytes and its name.
class MemberSamples final : public LabelledDataset {
 public:
  MemberSamples(const std::vector<ListedArchive>& archives, const std::vector<MemberNumber>& chosen,
                std::vector<std::int32_t> labels, std::int64_t cache_bytes);

  Record get(std::int64_t index) const override;
  BlockPlace block_of(std::int64_t index) const override;

  const std::string& fingerprint() const { return fingerprint_; }

 private:
  struct Sample {
    MemberPlace place;
    /// In `names_`; the name starts where the one before ends.
    std::size_t name_end = 0;
    std::int64_t block = 0;
  };

  ShardBlocks blocks_;
  std::vector<Sample> samples_;
  std::string names_, fingerprint_;
};

}  // namespace millrace::detail
