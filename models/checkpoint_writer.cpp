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

namespace h5 = detail::hdf5;

/// A dataset to be written.
struct StoredArray {
  std::string path;
  std::vector<hsize_t> extents;
  std::span<const std::byte> bytes;
  bool is_float = true;
  std::uint32_t checksum = 0;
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
  add("average", state.average);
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

void add_text(hid_t group, const std::string& name, const std::string& text) {
  h5::write_attribute(group, name.c_str(), h5::text_type(text.size() + 1, H5T_STR_NULLTERM).id(),
                      text.c_str());
}

h5::Handle add_group(hid_t parent, const std::string& name) {
  return h5::Handle(h5::checked(
      H5Gcreate2(parent, name.c_str(), h5::making_groups().id(), H5P_DEFAULT, H5P_DEFAULT)));
}

void add_groups(hid_t file, const ModelState& state) {
  add_text(file, "format", detail::checkpoint_format);
  h5::write_attribute(file, "format_version", H5T_NATIVE_INT, &detail::checkpoint_version);
  add_group(file, "model");
  const h5::Handle notes = add_group(file, "notes");
  for (const auto& [name, text] : state.notes) add_text(notes.id(), name, text);
  if (!state.optimizer) return;
  const h5::Handle group = add_group(file, "optimizer");
  add_text(group.id(), "name", state.optimizer->name);
  detail::for_each_counter(state.optimizer->update,
                           [&](const char* name, hid_t type, const void* value) {
                             h5::write_attribute(group.id(), name, type, value);
                           });
  for (const auto& [slot, values] : state.optimizer->slots) add_group(group.id(), slot);
}

void lay_out(const ModelState& state, detail::Hdf5Layout& layout) {
  const std::vector<StoredArray> arrays = arrays_of(state);
  const h5::Lock lock;
  const h5::Handle access = h5::new_file_access();
  layout.apply(access.id());
  const h5::Handle file(
      h5::checked(H5Fcreate("checkpoint", H5F_ACC_TRUNC, H5P_DEFAULT, access.id())));
  add_groups(file.id(), state);
  const h5::Handle links = h5::making_groups();
  // The library keeps room for a dataset as it is made, and writes nothing there.
  const h5::Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_alloc_time(creation.id(), H5D_ALLOC_TIME_EARLY);
  H5Pset_fill_time(creation.id(), H5D_FILL_TIME_NEVER);
  for (const StoredArray& array : arrays) {
    const h5::Handle space(
        H5Screate_simple(static_cast<int>(array.extents.size()), array.extents.data(), nullptr));
    const h5::Handle dataset(h5::checked(H5Dcreate2(
        file.id(), array.path.c_str(), array.is_float ? H5T_NATIVE_FLOAT : H5T_NATIVE_UINT8,
        space.id(), links.id(), creation.id(), H5P_DEFAULT)));
    h5::write_attribute(dataset.id(), detail::checksum_attribute, H5T_NATIVE_UINT32,
                        &array.checksum);
    if (array.bytes.empty()) continue;
    layout.place(h5::checked(static_cast<hid_t>(H5Dget_offset(dataset.id()))), array.bytes);
  }
  h5::checked(H5Fflush(file.id(), H5F_SCOPE_GLOBAL));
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
  } catch (const h5::Failure& error) {
    throw Error("cannot write " + file.string() + ": " + error.what());
  }
  layout.write(file);
}

}  // namespace millrace
