#include <algorithm>
#include <memory>
#include <utility>

#include <fmt/format.h>
#include <libdeflate.h>

#include <millrace/datasets/formats/class_map.hpp>
#include <millrace/datasets/formats/hdf5/pack_reader.hpp>
#include <millrace/datasets/formats/hdf5/stored_bytes.hpp>
#include <millrace/datasets/io/records.hpp>

namespace millrace::detail::hdf5 {
namespace {

[[noreturn]] void refuse_damaged_pack(const File& file, const std::string& fault) {
  refuse(file.path(), "is a damaged pack: {}; copy or make it again", fault);
}

/// Byte strings, one after another, and where each starts.
class Strings {
 public:
  Strings(const File& file, const std::string& bytes, const std::string& offsets,
          std::int64_t count)
      : offsets_(Array(file, offsets).integers()) {
    auto stored = StoredBytes::locate(Array(file, bytes));
    if (!stored) refuse_damaged_pack(file, fmt::format("/{} is compressed or incomplete", bytes));
    bytes_ = std::move(*stored);
    const auto is_wrong = [](std::int64_t start, std::int64_t end) {
      return end < start || end - start > max_record_bytes;
    };
    if (std::ssize(offsets_) != count + 1 || offsets_.front() != 0 ||
        offsets_.back() != bytes_.size() ||
        std::ranges::adjacent_find(offsets_, is_wrong) != offsets_.end()) {
      refuse_damaged_pack(file, fmt::format("/{} does not fit /{}", offsets, bytes));
    }
  }

  std::int64_t length(std::int64_t index) const { return offsets_[index + 1] - offsets_[index]; }
  void read(std::int64_t index, std::span<std::byte> into) const {
    bytes_.read(offsets_[index], into);
  }

 private:
  std::vector<std::int64_t> offsets_;
  StoredBytes bytes_;
};

/// The elements of a column with `count` of them, each from `least` to `most`.
template <class Number>
std::vector<Number> read_column(const File& file, const std::string& name, std::int64_t count,
                                std::int64_t least, std::int64_t most) {
  const auto values = Array(file, name).integers();
  const auto fits = [&](std::int64_t value) { return value >= least && value <= most; };
  if (std::ssize(values) != count || !std::ranges::all_of(values, fits)) {
    refuse_damaged_pack(
        file, fmt::format("/{} is not {} numbers from {} to {}", name, count, least, most));
  }
  return {values.begin(), values.end()};
}

class PackedPart final : public LabelledDataset {
 public:
  PackedPart(const File& file, const std::string& group, const std::vector<ImageClass>& own,
             const ClassMap& classes)
      : LabelledDataset(read_column<std::int32_t>(file, group + "/labels",
                                                  Array(file, group + "/labels").elements, -1,
                                                  std::ssize(own) - 1)),
        path_(file.path().string()),
        file_(file.watched()),
        shapes_(read_column<int>(file, group + "/shapes", 3 * size(), 0, max_record_bytes)),
        checksums_(read_column<std::uint32_t>(file, group + "/checksums", size(), 0, UINT32_MAX)),
        images_(file, group + "/bytes", group + "/offsets", size()),
        names_(file, group + "/name_bytes", group + "/name_offsets", size()) {
    for (std::int64_t i = 0; i < size(); ++i) {
      const int* shape = &shapes_[3 * i];
      if (has_sound_size(images_.length(i), shape[0], shape[1], shape[2])) continue;
      refuse_damaged_pack(file, fmt::format("image {} of /{} does not fit its shape", i, group));
    }
    classes.relabel(labels_, own, file.path());
  }

  Record get(std::int64_t index) const override {
    check_index(index, size());
    const int* shape = &shapes_[3 * index];
    Record record{
        .label = labels_[index], .height = shape[0], .width = shape[1], .channels = shape[2]};
    record.name.resize(names_.length(index));
    names_.read(index, std::as_writable_bytes(std::span(record.name)));
    images_.read(index, allocate_bytes(record, images_.length(index)));
    if (libdeflate_crc32(0, record.bytes.data(), record.bytes.size()) != checksums_[index]) {
      file_->check_unchanged();
      refuse(path_, "image {} fails its checksum, so the pack is damaged", index);
    }
    return record;
  }

  std::string fingerprint() const { return fingerprint_of(checksums_, shapes_, labels_); }

 private:
  std::string path_;
  std::shared_ptr<const WatchedFile> file_;
  std::vector<int> shapes_;  // [size, 3]
  std::vector<std::uint32_t> checksums_;
  Strings images_, names_;
};

}  // namespace

bool has_sound_size(std::int64_t bytes, std::int64_t height, std::int64_t width,
                    std::int64_t channels) {
  if (height == 0 && width == 0 && channels == 0) return true;
  return std::min({height, width, channels}) > 0 && bytes % channels == 0 &&
         bytes / channels == height * width;
}

ImageData open_pack(const File& file, const ImageDataOptions& options) {
  if (const auto version = file.number_of_attribute("format_version"); version > pack_version) {
    refuse(file.path(),
           "has pack format {}, but this Millrace reads up to {}; use a newer Millrace, or make "
           "the pack again",
           version, pack_version);
  }
  const auto names = Array(file, "classes").texts();
  const auto descriptions = Array(file, "descriptions").texts();
  if (names.size() != descriptions.size())
    refuse_damaged_pack(file, "/descriptions does not fit /classes");
  std::vector<ImageClass> own(names.size());
  for (std::size_t i = 0; i < own.size(); ++i) own[i] = {names[i], descriptions[i]};
  const auto classes = ClassMap::choose(options, own);

  const auto& [train_group, val_group, test_group] = pack_parts;
  const bool is_divided = file.has(val_group) || file.has(test_group);
  const auto open = [&](const char* group, bool wanted) {
    return wanted && file.has(group) ? std::make_shared<PackedPart>(file, group, own, classes)
                                     : nullptr;
  };
  const auto train = open(train_group, options.wants_train || !is_divided);
  const auto val = open(val_group, options.wants_val);
  const auto test = open(test_group, options.wants_val);
  if (!train && !is_divided) refuse(file.path(), "is a pack of no images; make it again");
  auto first = train ? train : val;
  if (!first) first = test;
  return {train, val, classes.classes(), first ? first->fingerprint() : "", test};
}

}  // namespace millrace::detail::hdf5
