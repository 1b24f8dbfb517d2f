#include <algorithm>
#include <cstring>
#include <memory>

#include <libdeflate.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/shards/zip_reader.hpp>

namespace millrace::detail {
namespace {

constexpr std::int64_t zip_local_header_bytes = 30;
/// Of a name, a comment, and all extra fields together.
constexpr std::int64_t longest_zip_field = 0xffff;
constexpr std::int64_t zip64_mark = 0xffffffff;

/// Little-endian; 0 past the end, and negative from 2^63.
std::int64_t zip_number(std::string_view bytes, std::size_t at, std::size_t count) {
  return static_cast<std::int64_t>(number_at(bytes, at, count, ByteOrder::little));
}

class ZipDirectory {
 public:
  explicit ZipDirectory(const Object& zip) : zip_(zip) {}

  std::vector<Member> read() {
    constexpr std::int64_t most_bytes = std::int64_t{2} << 30U;
    find_directory();
    if (size_ > most_bytes) refuse_feature("has a directory over the limit of 2 GiB");
    const std::string directory = range(start_, size_);
    std::vector<Member> members;
    // The stated count is not used, since some writers let it wrap at 65,536.
    for (std::string_view rest = directory; !rest.empty();) members.push_back(next_member(rest));
    std::ranges::stable_sort(members, {}, [](const Member& one) { return one.place.offset; });
    // The local header's length is not known, so a member is taken to reach to the next.
    std::int64_t end = start_;
    for (std::size_t i = members.size(); i-- > 0;) {
      MemberPlace& place = members[i].place;
      const std::int64_t room = end - place.offset;
      if (room - zip_local_header_bytes < place.stored_bytes) refuse_damage("members overlap");
      place.stored_bytes +=
          std::min(room - place.stored_bytes, zip_local_header_bytes + (2 * longest_zip_field));
      end = place.offset;
    }
    std::erase_if(members, [](const Member& one) { return one.name.empty(); });
    return members;
  }

 private:
  std::string range(std::int64_t offset, std::int64_t count) const {
    if (offset < 0 || count < 0 || count > zip_.size() - offset) {
      refuse_damage("it points past its end");
    }
    return bytes_at(zip_, offset, count);
  }

  void find_directory() {
    constexpr std::int64_t end_bytes = 22;
    constexpr std::int64_t locator_bytes = 20;
    constexpr std::int64_t end64_bytes = 56;
    const std::int64_t tail_start =
        std::max<std::int64_t>(zip_.size() - locator_bytes - end_bytes - longest_zip_field, 0);
    const std::string tail = range(tail_start, zip_.size() - tail_start);
    const std::size_t at =
        tail.size() < end_bytes ? std::string::npos : tail.rfind("PK\5\6", tail.size() - end_bytes);
    if (at == std::string::npos) refuse_unfinished();
    std::int64_t disk = zip_number(tail, at + 4, 2);
    std::int64_t end = tail_start + static_cast<std::int64_t>(at);
    size_ = zip_number(tail, at + 12, 4);
    start_ = zip_number(tail, at + 16, 4);
    if (at >= locator_bytes && tail.compare(at - locator_bytes, 4, "PK\6\7") == 0) {
      disk = zip_number(tail, at - locator_bytes + 4, 4);
      end = zip_number(tail, at - locator_bytes + 8, 8);
      const std::string end64 = disk == 0 ? range(end, end64_bytes) : "";
      size_ = zip_number(end64, 40, 8);
      start_ = zip_number(end64, 48, 8);
    }
    if (disk != 0) refuse_feature("is one part of a split zip");
    if (start_ < 0 || size_ != end - start_) {
      refuse_feature("does not have its directory where it says, as if over 4 GiB without zip64");
    }
  }

  Member next_member(std::string_view& rest) const {
    using enum MemberPlace::Kind;
    constexpr std::size_t fixed_bytes = 46;
    const std::size_t name_bytes = zip_number(rest, 28, 2);
    const std::size_t extra_bytes = zip_number(rest, 30, 2);
    const std::size_t all_bytes = fixed_bytes + name_bytes + extra_bytes + zip_number(rest, 32, 2);
    if (!rest.starts_with("PK\1\2") || rest.size() < all_bytes) {
      refuse_damage("an entry of its directory is broken");
    }
    const std::string_view entry = rest.substr(0, all_bytes);
    rest.remove_prefix(all_bytes);
    Member member{std::string(entry.substr(fixed_bytes, name_bytes)),
                  {.offset = zip_number(entry, 42, 4),
                   .stored_bytes = zip_number(entry, 20, 4),
                   .bytes = zip_number(entry, 24, 4),
                   .checksum = static_cast<std::uint32_t>(zip_number(entry, 16, 4))}};
    apply_extra_fields(entry.substr(fixed_bytes + name_bytes, extra_bytes), member);
    MemberPlace& place = member.place;
    if (std::min({place.offset, place.stored_bytes, place.bytes}) < 0 || place.offset > start_) {
      refuse_damage("a size is out of range");
    }
    const bool is_from_unix = entry[5] == 3;
    if (!is_from_unix) std::ranges::replace(member.name, '\\', '/');
    const std::int64_t method = zip_number(entry, 10, 2);
    if (member.name.ends_with('/')) {
      place.kind = folder;
    } else if (is_from_unix && zip_number(entry, 40, 2) / 0x1000 == 0xa) {
      place.kind = link;
    } else if (zip_number(entry, 8, 2) % 2 == 1) {
      refuse_feature("is encrypted");
    } else if (method != 0 && method != 8) {
      refuse_feature("is compressed by another method than deflate");
    } else {
      place.kind = method == 0 ? zip_stored : zip_deflated;
    }
    member.name = member_path(member.name);
    return member;
  }

  /// zip64's sizes, and Info-ZIP's UTF-8 name.
  static void apply_extra_fields(std::string_view fields, Member& member) {
    while (fields.size() >= 4) {
      const std::int64_t id = zip_number(fields, 0, 2);
      const std::string_view field = fields.substr(4, zip_number(fields, 2, 2));
      fields.remove_prefix(4 + field.size());
      std::size_t at = 0;
      for (auto* number : {&member.place.bytes, &member.place.stored_bytes, &member.place.offset}) {
        if (id != 1 || *number != zip64_mark) continue;
        *number = zip_number(field, at, 8);
        at += 8;
      }
      if (id == 0x7075 && field.size() > 5 &&
          zip_number(field, 1, 4) == libdeflate_crc32(0, member.name.data(), member.name.size())) {
        member.name = field.substr(5);
      }
    }
  }

  [[noreturn]] void refuse_unfinished() const {
    const std::string head = start_of(zip_, 512);
    if (head.starts_with("PK")) refuse_damage("it has no directory at its end");
    const std::string_view kind = kind_of_file(head);
    refuse(zip_.name(), "is {}{}not a zip archive; download or copy it again", kind,
           kind.empty() ? "" : ", ");
  }

  [[noreturn]] void refuse_damage(std::string_view cause) const {
    refuse(zip_.name(), "is a damaged or cut-off zip ({}); download or copy it again", cause);
  }

  [[noreturn]] void refuse_feature(std::string_view feature) const {
    refuse(zip_.name(), "{}, so it cannot be read in place; unpack it, and name the folder",
           feature);
  }

  const Object& zip_;
  std::int64_t start_ = 0, size_ = 0;
};

bool inflate_exactly(std::string_view packed, std::span<std::byte> into) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  return libdeflate_deflate_decompress(inflater.get(), packed.data(), packed.size(), into.data(),
                                       into.size(), nullptr) == LIBDEFLATE_SUCCESS;
}

}  // namespace

std::vector<Member> read_zip_directory(const Object& zip) {
  return ZipDirectory(zip).read();
}

void unpack_zip_member(const MemberPlace& place, std::string_view stored, std::span<std::byte> into,
                       const std::string& name) {
  if (into.empty()) return;
  const std::size_t header_bytes =
      zip_local_header_bytes + zip_number(stored, 26, 2) + zip_number(stored, 28, 2);
  const std::string_view data = stored.substr(std::min(header_bytes, stored.size()));
  const bool is_deflated = place.kind == MemberPlace::Kind::zip_deflated;
  const bool is_sound = is_deflated ? inflate_exactly(data, into) : data.size() >= into.size();
  if (is_sound && !is_deflated) std::memcpy(into.data(), data.data(), into.size());
  if (is_sound && libdeflate_crc32(0, into.data(), into.size()) == place.checksum) return;
  refuse(name, "fails its checksum, so the zip is damaged; download or copy it again");
}

}  // namespace millrace::detail
