#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include <libdeflate.h>

#include <millrace/datasets/folders/imagenet_layout.hpp>
#include <millrace/datasets/shards/sample_grouper.hpp>
#include <millrace/datasets/shards/tar_index.hpp>
#include <millrace/datasets/shards/tar_reader.hpp>

namespace millrace::detail {
namespace {

class TarScan {
 public:
  TarScan(const ObjectPtr& tar, const std::string& label_column,
          const std::function<void(std::int64_t)>& tell)
      : name_(tar->name()), stream_(tar), grouper_(name_, label_column), tell_(tell) {}

  TarIndex run() {
    index_.is_compressed = stream_.is_compressed();
    index_.content_bytes = read_tar(stream_, {name_}, [&](TarEntry& entry) { visit(entry); });
    index_.is_webdataset = grouper_.finish(index_.samples);
    if (index_.is_webdataset) {
      index_.members = std::vector<Member>();
    } else {
      resolve_hard_links();
    }
    return std::move(index_);
  }

 private:
  void visit(TarEntry& entry) {
    if (entry.place.kind != MemberPlace::Kind::tar_file ||
        !layouts::is_class_tar(last_part(entry.name))) {
      return add(entry);
    }
    const std::string folder = entry.name.substr(0, entry.name.rfind('.')) + "/";
    const std::int64_t start = entry.place.offset;
    read_tar(stream_, {name_ + "/" + entry.name, start, start + entry.place.bytes},
             [&](TarEntry& inner) {
               inner.name.insert(0, folder);
               if (!inner.same_as.empty()) inner.same_as.insert(0, folder);
               inner.is_named_in_header = false;
               add(inner);
             });
  }

  void add(TarEntry& entry) {
    constexpr std::int64_t told_bytes = 16 << 20;
    if (entry.place.kind == MemberPlace::Kind::tar_file) {
      const std::string content = content_of(entry);
      mix(entry.name);
      mix(std::to_string(entry.place.bytes));
      mix(content);
      grouper_.add(entry, content);
    } else if (entry.place.kind != MemberPlace::Kind::folder) {
      grouper_.add_irregular(entry);
    }
    if (tell_ && entry.place.offset - told_ > told_bytes) {
      tell_(entry.place.offset - std::exchange(told_, entry.place.offset));
    }
    if (grouper_.is_evidently_webdataset()) return;
    if (!entry.same_as.empty()) hard_links_.emplace_back(index_.members.size(), entry.same_as);
    index_.members.push_back({std::move(entry.name), entry.place});
  }

  /// All of a label. Of other files, the middle of the first, second, fourth and so on.
  std::string content_of(const TarEntry& entry) {
    constexpr std::int64_t sampled_bytes = 1024;
    std::int64_t count = entry.place.bytes;
    if (!grouper_.wants_content(entry)) {
      count = std::has_single_bit(++unread_files_) ? std::min(count, sampled_bytes) : 0;
    }
    std::string content(count, '\0');
    // If the tar ends here, its next header will be missed.
    content.resize(stream_.read(entry.place.offset + ((entry.place.bytes - count) / 2),
                                std::as_writable_bytes(std::span(content))));
    return content;
  }

  void mix(const std::string& text) {
    index_.digest = libdeflate_crc32(index_.digest, text.c_str(), text.size() + 1);
  }

  void resolve_hard_links() {
    if (hard_links_.empty()) return;
    std::unordered_map<std::string_view, MemberPlace> places;
    for (const Member& member : index_.members) places.emplace(member.name, member.place);
    for (const auto& [link, same_as] : hard_links_) {
      const auto found = places.find(same_as);
      if (found != places.end()) index_.members[link].place = found->second;
    }
  }

  std::string name_;
  ShardStream stream_;
  SampleGrouper grouper_;
  const std::function<void(std::int64_t)>& tell_;
  TarIndex index_;
  std::vector<std::pair<std::size_t, std::string>> hard_links_;
  std::uint64_t unread_files_ = 0;
  std::int64_t told_ = 0;
};

}  // namespace

TarIndex scan_tar(const ObjectPtr& tar, const std::string& label_column,
                  const std::function<void(std::int64_t)>& tell) {
  return TarScan(tar, label_column, tell).run();
}

}  // namespace millrace::detail
