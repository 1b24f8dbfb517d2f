#include <cerrno>
#include <charconv>
#include <fstream>

#include <fmt/format.h>
#include <libdeflate.h>

#include <millrace/models/detail/checkpoint_format.hpp>
#include <millrace/models/detail/checkpoint_reader.hpp>
#include <millrace/models/model_state.hpp>

namespace millrace {
namespace {

namespace fs = std::filesystem;
namespace h5 = HighFive;

// HDF5's file locks fail on some network file systems, and renaming makes them needless.
struct NoFileLocking {
  static void apply(hid_t list) { H5Pset_file_locking(list, false, true); }
};

/// Tells a file that cannot be read from one whose bytes are wrong. The library's exceptions do not
/// say which it is, but its stack of errors does. Needs an `Hdf5Turn`, whose end undoes it.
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

// A text of fixed length comes back with its padding.
std::string text_in(const h5::Attribute& attribute) {
  const auto text = attribute.read<std::string>();
  return text.substr(0, text.find('\0'));
}

std::string stage_name(std::string link) {
  for (std::size_t at = link.find('%'); at != std::string::npos; at = link.find('%', at + 1)) {
    link.replace(at, 3, 1, static_cast<char>(std::stoi(link.substr(at + 1, 2), nullptr, 16)));
  }
  return link;
}

h5::DataSet open_array(const h5::Group& group, const std::string& name) {
  h5::DataSet values = group.getDataSet(name);
  // Millrace never compresses, so a larger one is damage and must not be allocated.
  if (values.getElementCount() > group.getFile().getFileSize()) {
    throw Error(values.getPath() + " is larger than the file");
  }
  return values;
}

template <class T>
void read_array(const h5::DataSet& values, std::span<T> to) {
  if (!to.empty()) values.read_raw(to.data());
  if (values.hasAttribute(detail::checksum_attribute) &&
      values.getAttribute(detail::checksum_attribute).read<std::uint32_t>() !=
          libdeflate_crc32(0, to.data(), to.size_bytes())) {
    throw Error(values.getPath() + " does not match its attribute " + detail::checksum_attribute);
  }
}

Weights read_weights(const h5::Group& group) {
  Weights weights;
  for (const std::string& name : group.listObjectNames()) {
    const h5::DataSet values = open_array(group, name);
    const std::vector<std::size_t> extents = values.getDimensions();
    const Shape shape(std::vector<std::int64_t>(extents.begin(), extents.end()));
    read_array(values, (weights[name] = host_tensor(shape)).span<float>());
  }
  return weights;
}

std::map<std::string, std::string> read_stages(const h5::Group& group) {
  std::map<std::string, std::string> stages;
  for (const std::string& link : group.listObjectNames()) {
    const h5::DataSet values = open_array(group, link);
    std::string& bytes = stages[stage_name(link)];
    bytes.resize(values.getElementCount());
    read_array(values, std::span(reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size()));
  }
  return stages;
}

void check_format(const h5::File& file, const fs::path& path) {
  if (!file.hasAttribute("format") ||
      text_in(file.getAttribute("format")) != detail::checkpoint_format) {
    throw InputError(path.string() +
                     " is HDF5, but not a Millrace checkpoint; name another file, or if it is in a "
                     "run folder, move it out");
  }
  const int version = file.getAttribute("format_version").read<int>();
  if (version > detail::checkpoint_version) {
    throw NewerCheckpoint(
        fmt::format("{} has checkpoint format version {}, but this Millrace reads up to {}; use a "
                    "newer Millrace",
                    path.string(), version, detail::checkpoint_version));
  }
}

void read_tensors(const h5::File& file, Wanted wanted, ModelState& state) {
  state.weights = read_weights(file.getGroup("model"));
  // Unlike `exist`, the list tells a damaged link from a missing one.
  for (const std::string& part : file.listObjectNames()) {
    if (part == "stages") state.stages = read_stages(file.getGroup(part));
    if (part != "optimizer" || wanted != Wanted::all) continue;
    const h5::Group group = file.getGroup(part);
    OptimizerState& optimizer = state.optimizer.emplace(text_in(group.getAttribute("name")));
    detail::for_each_counter(optimizer.update, [&](const char* name, auto& value) {
      group.getAttribute(name).read(value);
    });
    for (const std::string& slot : group.listObjectNames()) {
      optimizer.slots[slot] = read_weights(group.getGroup(slot));
    }
  }
}

ModelState read_file(const fs::path& path, Wanted wanted) {
  std::error_code unseen;
  const fs::file_status status = fs::status(path, unseen);
  if (!status_known(status)) throw_file_error(path.string() + ": cannot be read", unseen.value());
  if (!is_regular_file(status)) throw InputError("there is no checkpoint at " + path.string());
  const detail::Hdf5Turn turn;
  ReadFaults faults;
  try {
    h5::FileAccessProps access;
    access.add(NoFileLocking{});
    const h5::File file(path.string(), h5::File::ReadOnly, access);
    check_format(file, path);
    ModelState state;
    const h5::Group notes = file.getGroup("notes");
    for (const std::string& name : notes.listAttributeNames()) {
      state.notes[name] = text_in(notes.getAttribute(name));
    }
    if (wanted != Wanted::notes) read_tensors(file, wanted, state);
    return state;
  } catch (const InputError&) {
    throw;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw_file_error(path.string() + ": cannot be read", ENOMEM);
  } catch (const std::exception& error) {
    faults.throw_if_any(path);
    std::string start(4, '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    throw detail::DamagedCheckpoint(
        path.string() +
        (start == "\x89HDF"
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
