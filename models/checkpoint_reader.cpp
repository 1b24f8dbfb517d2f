#include <cerrno>
#include <charconv>
#include <functional>
#include <utility>

#include <fmt/format.h>
#include <libdeflate.h>

#include <millrace/base/detail/own_files.hpp>
#include <millrace/models/detail/checkpoint_format.hpp>
#include <millrace/models/detail/checkpoint_reader.hpp>
#include <millrace/models/model_state.hpp>

namespace millrace {
namespace {

namespace fs = std::filesystem;
namespace h5 = detail::hdf5;

/// Tells a file that cannot be read from one whose bytes are wrong. Only the library's stack of
/// errors says which it is. Needs the HDF5 lock, whose end undoes it.
class ReadFaults {
 public:
  ReadFaults() {
    errno = 0;
    H5Eset_auto2(H5E_DEFAULT, on_failure, this);
  }

  void throw_if_any(const fs::path& path) const {
    if (is_being_written_) {
      throw SystemError(path.string() +
                        " is open for writing in another program; close it there, or if that has "
                        "crashed, free the file with h5clear -s");
    }
    if (cause_ != 0) throw_file_error(path.string() + ": cannot be read", cause_);
  }

 private:
  static herr_t on_failure(hid_t stack, void* self) {
    if (errno == ENOMEM) static_cast<ReadFaults*>(self)->cause_ = ENOMEM;
    return H5Ewalk2(stack, H5E_WALK_UPWARD, on_error, self);
  }

  static herr_t on_error(unsigned /*depth*/, const H5E_error2_t* error, void* self) {
    ReadFaults& faults = *static_cast<ReadFaults*>(self);
    constexpr std::string_view label = "errno = ";
    const std::string_view text = error->desc == nullptr ? "" : error->desc;
    if (const std::size_t at = text.rfind(label); at != std::string_view::npos) {
      std::from_chars(text.data() + at + label.size(), text.data() + text.size(), faults.cause_);
    }
    faults.is_being_written_ |= text.starts_with("file is already open for") ||
                                (error->min_num == H5E_CANTLOCKFILE && faults.cause_ == EAGAIN);
    return 0;
  }

  int cause_ = 0;
  bool is_being_written_ = false;
};

enum class Wanted : std::uint8_t { notes, all_but_optimizer, all };

std::string text_attribute(hid_t object, const char* name) {
  const h5::Handle attribute(h5::checked(H5Aopen(object, name, H5P_DEFAULT)));
  const h5::Handle type(h5::checked(H5Aget_type(attribute.id())));
  if (H5Tget_class(type.id()) != H5T_STRING) throw Error(fmt::format("{} is not text", name));
  const auto read = [&](void* into) { h5::read_attribute(object, name, type.id(), into); };
  return h5::read_texts(type.id(), 1, read).front();
}

/// For the library's walks over links and attributes.
template <class Info>
herr_t collect_name(hid_t /*parent*/, const char* name, const Info* /*info*/, void* names) try {
  static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
}

/// Unlike asking for one name, the list tells a damaged link from a missing one.
std::vector<std::string> links_in(hid_t file, const std::string& group) {
  std::vector<std::string> names;
  h5::checked(H5Literate_by_name2(file, group.c_str(), H5_INDEX_NAME, H5_ITER_INC, nullptr,
                                  collect_name<H5L_info2_t>, &names, H5P_DEFAULT));
  return names;
}

std::string stage_name(std::string link) {
  for (std::size_t at = link.find('%'); at != std::string::npos; at = link.find('%', at + 1)) {
    link.replace(at, 3, 1, static_cast<char>(std::stoi(link.substr(at + 1, 2), nullptr, 16)));
  }
  return link;
}

/// `allocate` gets the dataset's extents, and returns room for its elements as `type`.
void read_array(hid_t file, const std::string& path, hid_t type,
                const std::function<std::span<std::byte>(const Shape&)>& allocate) {
  const h5::Handle dataset(h5::checked(H5Dopen2(file, path.c_str(), H5P_DEFAULT)));
  const h5::Handle space(h5::checked(H5Dget_space(dataset.id())));
  hsize_t file_size = 0;
  h5::checked(H5Fget_filesize(file, &file_size));
  // Millrace never compresses, so a larger one is damage and must not be allocated.
  if (std::cmp_greater(h5::checked(H5Sget_simple_extent_npoints(space.id())), file_size)) {
    throw Error(path + " is larger than the file");
  }
  std::vector<hsize_t> extents(h5::checked(H5Sget_simple_extent_ndims(space.id())));
  H5Sget_simple_extent_dims(space.id(), extents.data(), nullptr);
  const auto bytes = allocate(Shape(std::vector<std::int64_t>(extents.begin(), extents.end())));
  if (!bytes.empty()) {
    h5::checked(H5Dread(dataset.id(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
  }
  if (h5::checked(H5Aexists(dataset.id(), detail::checksum_attribute)) == 0) return;
  std::uint32_t checksum = 0;
  h5::read_attribute(dataset.id(), detail::checksum_attribute, H5T_NATIVE_UINT32, &checksum);
  if (checksum != libdeflate_crc32(0, bytes.data(), bytes.size())) {
    throw Error(path + " does not match its attribute " + detail::checksum_attribute);
  }
}

Weights read_weights(hid_t file, const std::string& group) {
  Weights weights;
  for (const std::string& name : links_in(file, group)) {
    read_array(file, fmt::format("{}/{}", group, name), H5T_NATIVE_FLOAT, [&](const Shape& shape) {
      return std::as_writable_bytes((weights[name] = host_tensor(shape)).span<float>());
    });
  }
  return weights;
}

std::map<std::string, std::string> read_stages(hid_t file) {
  std::map<std::string, std::string> stages;
  for (const std::string& link : links_in(file, "/stages")) {
    read_array(file, "/stages/" + link, H5T_NATIVE_UINT8, [&](const Shape& shape) {
      std::string& bytes = stages[stage_name(link)];
      bytes.resize(shape.elements());
      return std::as_writable_bytes(std::span(bytes));
    });
  }
  return stages;
}

OptimizerState read_optimizer(hid_t file) {
  const h5::Handle group(h5::checked(H5Gopen2(file, "optimizer", H5P_DEFAULT)));
  OptimizerState optimizer{text_attribute(group.id(), "name")};
  detail::for_each_counter(optimizer.update, [&](const char* name, hid_t type, void* value) {
    h5::read_attribute(group.id(), name, type, value);
  });
  for (const std::string& slot : links_in(file, "/optimizer")) {
    optimizer.slots[slot] = read_weights(file, "/optimizer/" + slot);
  }
  return optimizer;
}

std::map<std::string, std::string> read_notes(hid_t file) {
  const h5::Handle group(h5::checked(H5Gopen2(file, "notes", H5P_DEFAULT)));
  std::vector<std::string> names;
  h5::checked(H5Aiterate2(group.id(), H5_INDEX_NAME, H5_ITER_INC, nullptr, collect_name<H5A_info_t>,
                          &names));
  std::map<std::string, std::string> notes;
  for (const std::string& name : names) notes[name] = text_attribute(group.id(), name.c_str());
  return notes;
}

void check_format(hid_t file, const fs::path& path) {
  if (h5::checked(H5Aexists(file, "format")) == 0 ||
      text_attribute(file, "format") != detail::checkpoint_format) {
    throw InputError(path.string() +
                     " is HDF5, but not a Millrace checkpoint; name another file, or if it is in a "
                     "run folder, move it out");
  }
  int version = 0;
  h5::read_attribute(file, "format_version", H5T_NATIVE_INT, &version);
  if (version > detail::checkpoint_version) {
    throw NewerCheckpoint(
        fmt::format("{} has checkpoint format version {}, but this Millrace reads up to {}; use a "
                    "newer Millrace",
                    path.string(), version, detail::checkpoint_version));
  }
}

ModelState read_state(hid_t file, Wanted wanted) {
  ModelState state{.notes = read_notes(file)};
  if (wanted == Wanted::notes) return state;
  state.weights = read_weights(file, "/model");
  for (const std::string& part : links_in(file, "/")) {
    if (part == "average") state.average = read_weights(file, "/average");
    if (part == "stages") state.stages = read_stages(file);
    if (part == "optimizer" && wanted == Wanted::all) state.optimizer = read_optimizer(file);
  }
  return state;
}

ModelState read_file(const fs::path& path, Wanted wanted) {
  std::error_code unseen;
  const fs::file_status status = fs::status(path, unseen);
  if (!status_known(status)) throw_file_error(path.string() + ": cannot be read", unseen.value());
  if (!is_regular_file(status)) throw InputError("there is no checkpoint at " + path.string());
  const h5::Lock lock;
  ReadFaults faults;
  try {
    const h5::Handle access = h5::file_access();
    const h5::Handle file(h5::checked(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.id())));
    check_format(file.id(), path);
    return read_state(file.id(), wanted);
  } catch (const InputError&) {
    throw;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw_file_error(path.string() + ": cannot be read", ENOMEM);
  } catch (const std::exception& error) {
    faults.throw_if_any(path);
    throw detail::DamagedCheckpoint(
        path.string() +
        (detail::read_start(path, 4) == "\x89HDF"
             ? fmt::format(" is damaged ({}); use another checkpoint", error.what())
             : " is not a Millrace checkpoint, or is damaged: it is not an HDF5 file"));
  }
}

}  // namespace

ModelState read_checkpoint(const fs::path& file) {
  return read_file(file, Wanted::all);
}

ModelState detail::read_checkpoint_for_use(const fs::path& file) {
  return read_file(file, Wanted::all_but_optimizer);
}

std::map<std::string, std::string> read_checkpoint_notes(const fs::path& file) {
  return read_file(file, Wanted::notes).notes;
}

}  // namespace millrace
