#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <fmt/format.h>
#include <libdeflate.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/formats/hdf5/pack_reader.hpp>
#include <millrace/datasets/formats/hdf5/writer.hpp>
#include <millrace/datasets/image_pack.hpp>
#include <millrace/datasets/io/records.hpp>

namespace millrace {
namespace {
namespace hdf5 = detail::hdf5;
using hdf5::Column;

Column::Layout index_of(hid_t type, std::size_t elements = 1) {
  return {.type = type, .chunk_rows = 4096, .elements = elements, .checksums = true};
}

class PartWriter {
 public:
  /// Needs a `Lock`.
  PartWriter(hdf5::Writer& output, const std::string& group)
      : bytes_(output, group + "/bytes", {.type = H5T_NATIVE_UINT8, .chunk_rows = 1U << 20U}),
        offsets_(output, group + "/offsets", index_of(H5T_NATIVE_INT64)),
        name_bytes_(output, group + "/name_bytes",
                    {.type = H5T_NATIVE_UINT8, .chunk_rows = 1U << 16U}),
        name_offsets_(output, group + "/name_offsets", index_of(H5T_NATIVE_INT64)),
        labels_(output, group + "/labels", index_of(H5T_NATIVE_INT32)),
        shapes_(output, group + "/shapes", index_of(H5T_NATIVE_INT32, 3)),
        checksums_(output, group + "/checksums", index_of(H5T_NATIVE_UINT32)) {
    append_offsets();
  }

  void add(const Record& record) {
    bytes_.append(record.bytes);
    name_bytes_.append(std::as_bytes(std::span(record.name)));
    append_offsets();
    labels_.append_row(record.label);
    shapes_.append_row(std::array<std::int32_t, 3>{record.height, record.width, record.channels});
    checksums_.append_row(libdeflate_crc32(0, record.bytes.data(), record.bytes.size()));
  }

  void close() {
    for (Column* column :
         {&bytes_, &offsets_, &name_bytes_, &name_offsets_, &labels_, &shapes_, &checksums_}) {
      column->close();
    }
  }

 private:
  void append_offsets() {
    offsets_.append_row(bytes_.rows());
    name_offsets_.append_row(name_bytes_.rows());
  }

  Column bytes_, offsets_, name_bytes_, name_offsets_, labels_, shapes_, checksums_;
};

}  // namespace

struct PackWriter::State {
  State(const std::filesystem::path& file, std::int64_t classes) : output(file), classes(classes) {}

  hdf5::Writer output;
  std::int64_t classes;
  std::array<std::optional<PartWriter>, hdf5::pack_parts.size()> parts;
};

PackWriter::PackWriter(const std::filesystem::path& file, std::vector<ImageClass> classes)
    : state_(std::make_unique<State>(file, std::ssize(classes))) {
  std::vector<std::string> names;
  std::vector<std::string> descriptions;
  for (auto& one : classes) {
    names.push_back(std::move(one.name));
    descriptions.push_back(std::move(one.description));
  }
  const hdf5::Lock lock;
  hdf5::Writer& output = state_->output;
  output.write_attribute("format", hdf5::text_type(std::strlen(hdf5::pack_format)).id(),
                         hdf5::pack_format);
  output.write_attribute("format_version", H5T_NATIVE_INT, &hdf5::pack_version);
  output.write_texts("classes", names);
  output.write_texts("descriptions", descriptions);
}

PackWriter::PackWriter(PackWriter&&) noexcept = default;
PackWriter& PackWriter::operator=(PackWriter&&) noexcept = default;
PackWriter::~PackWriter() = default;

void PackWriter::add(Part part, const Record& record) {
  if (!state_) throw Error("PackWriter: the pack is finished or has failed");
  const std::int64_t bytes = std::ssize(record.bytes);
  if (record.label < -1 || record.label >= state_->classes) {
    throw Error(
        fmt::format("PackWriter: {} is not a label of {} classes", record.label, state_->classes));
  }
  if (bytes > detail::max_record_bytes ||
      !hdf5::has_sound_size(bytes, record.height, record.width, record.channels)) {
    throw Error(fmt::format("PackWriter: {} bytes are over 512 MiB, or not {}x{}x{} pixels", bytes,
                            record.height, record.width, record.channels));
  }
  // A failed write may leave half a record, so it ends the pack.
  auto state = std::move(state_);
  const auto index = static_cast<std::size_t>(part);
  auto& writer = state->parts.at(index);
  if (!writer) {
    const hdf5::Lock lock;
    writer.emplace(state->output, hdf5::pack_parts.at(index));
  }
  writer->add(record);
  state_ = std::move(state);
}

void PackWriter::finish() {
  if (!state_) throw Error("PackWriter: the pack is finished or has failed");
  const auto state = std::move(state_);
  for (auto& part : state->parts) {
    if (part) part->close();
  }
  state->output.publish();
}

}  // namespace millrace
