#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <libdeflate.h>

#include <millrace/base/detail/heartbeat.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/detail/checkpoint_format.hpp>
#include <millrace/models/detail/hdf5_layout.hpp>
#include <millrace/models/model_state.hpp>

namespace millrace {
namespace {

namespace h5 = HighFive;

/// A dataset to be written.
struct StoredArray {
  std::string path;
  std::vector<std::size_t> extents;
  std::span<const std::byte> bytes;
  bool is_float = true;
  std::uint32_t checksum = 0;
};

/// The library keeps room for a dataset as it is made, and writes nothing there.
struct RoomOnly {
  static void apply(hid_t list) {
    H5Pset_alloc_time(list, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(list, H5D_FILL_TIME_NEVER);
  }
};

// HDF5 gives "/" and "." a meaning in a name, so these are escaped as in a URL.
std::string link_name(const std::string& stage) {
  std::string link;
  for (const char letter : stage) {
    const bool is_special = letter == '/' || letter == '.' || letter == '%' || letter == '\0';
    link += is_special ? fmt::format("%{:02X}", static_cast<int>(letter)) : std::string(1, letter);
  }
  return link;
}

std::vector<StoredArray> arrays_of(const ModelState& state) {
  std::vector<StoredArray> arrays;
  const auto add = [&](const std::string& group, const Weights& weights) {
    for (const auto& [name, tensor] : weights) {
      const auto extents = tensor.shape.extents();
      arrays.push_back({group + "/" + name,
                        {extents.begin(), extents.end()},
                        std::as_bytes(tensor.span<const float>())});
    }
  };
  add("model", state.weights);
  if (state.optimizer) {
    for (const auto& [slot, values] : state.optimizer->slots) add("optimizer/" + slot, values);
  }
  for (const auto& [name, bytes] : state.stages) {
    arrays.push_back(
        {"stages/" + link_name(name), {bytes.size()}, std::as_bytes(std::span(bytes)), false});
  }
  for (StoredArray& array : arrays) {
    array.checksum = libdeflate_crc32(0, array.bytes.data(), array.bytes.size());
    detail::Heartbeat::beat();
  }
  return arrays;
}

// Unlike text of varying length, it is part of the metadata, and so covered by its checksums.
void add_text(h5::Group& group, const std::string& name, const std::string& text) {
  const h5::FixedLengthStringType type(text.size() + 1, h5::StringPadding::NullTerminated,
                                       h5::CharacterSet::Utf8);
  group.createAttribute(name, h5::DataSpace::Scalar(), type).write(text);
}

void add_groups(h5::File& file, const ModelState& state) {
  h5::Group root = file.getGroup("/");
  add_text(root, "format", detail::checkpoint_format);
  root.createAttribute("format_version", detail::checkpoint_version);
  file.createGroup("model");
  h5::Group notes = file.createGroup("notes");
  for (const auto& [name, text] : state.notes) add_text(notes, name, text);
  if (!state.optimizer) return;
  h5::Group group = file.createGroup("optimizer");
  add_text(group, "name", state.optimizer->name);
  detail::for_each_counter(state.optimizer->update, [&](const char* name, auto value) {
    group.createAttribute(name, value);
  });
  for (const auto& [slot, values] : state.optimizer->slots) group.createGroup(slot);
}

void lay_out(const ModelState& state, detail::Hdf5Layout& layout) {
  const std::vector<StoredArray> arrays = arrays_of(state);
  const detail::Hdf5Turn turn;
  h5::FileAccessProps access;
  access.add(layout);
  // From this version on, HDF5's own metadata has checksums.
  access.add(h5::FileVersionBounds(H5F_LIBVER_V110, H5F_LIBVER_V110));
  h5::File file("checkpoint", h5::File::Truncate, access);
  add_groups(file, state);
  h5::DataSetCreateProps properties;
  properties.add(RoomOnly{});
  for (const StoredArray& array : arrays) {
    const h5::DataType type =
        array.is_float ? h5::create_datatype<float>() : h5::create_datatype<std::uint8_t>();
    h5::DataSet dataset =
        file.createDataSet(array.path, h5::DataSpace(array.extents), type, properties);
    dataset.createAttribute(detail::checksum_attribute, array.checksum);
    if (!array.bytes.empty()) layout.place(dataset.getOffset(), array.bytes);
  }
  file.flush();
}

}  // namespace

void write_checkpoint(const std::filesystem::path& file, const ModelState& state) {
  for (const auto& [name, tensor] : state.weights) {
    if (!std::ranges::all_of(tensor.span<const float>(),
                             [](float x) { return std::isfinite(x); })) {
      throw Error("'" + name + "' is no longer finite, so " + file.string() +
                  " was not written; lower the learning rate or set --clip-norm");
    }
    detail::Heartbeat::beat();
  }
  detail::Hdf5Layout layout;
  try {
    lay_out(state, layout);
  } catch (const h5::Exception& error) {
    throw Error("cannot write " + file.string() + ": " + error.what());
  }
  layout.write(file);
}

}  // namespace millrace
