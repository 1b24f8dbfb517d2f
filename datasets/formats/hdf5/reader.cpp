#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/formats/hdf5/reader.hpp>
#include <millrace/datasets/formats/unicode_names.hpp>

namespace millrace::detail::hdf5 {
namespace {

constexpr std::int64_t max_whole_bytes = std::int64_t{1} << 30U;

void check_whole(const std::string& place, std::int64_t count, std::size_t element_bytes) {
  if (std::cmp_less_equal(count, max_whole_bytes / std::max<std::size_t>(element_bytes, 8))) return;
  refuse(place, "is over the limit of 1 GiB for labels, names or an index");
}

std::vector<std::string> decoded_texts(const std::string& place, const TextDecoding& decoding,
                                       hid_t type, std::int64_t count,
                                       const std::function<void(void*)>& read) {
  check_whole(place, count, H5Tget_size(type) + sizeof(std::string));
  std::vector<std::string> texts = read_texts(type, count, read);
  for (auto& text : texts) text = name_as_text(text, place, decoding);
  return texts;
}

bool is_byte(hid_t type) {
  return H5Tget_class(type) == H5T_INTEGER && H5Tget_size(type) == 1 &&
         H5Tget_sign(type) == H5T_SGN_NONE;
}

Array::Kind kind_of(hid_t type) {
  using enum Array::Kind;
  switch (H5Tget_class(type)) {
    // h5py stores a bool as an enumeration.
    case H5T_ENUM:
    case H5T_INTEGER:
      return integer;
    case H5T_FLOAT:
      return real;
    case H5T_STRING:
      return text;
    case H5T_VLEN:
      return is_byte(Handle(H5Tget_super(type)).id()) ? byte_strings : other;
    default:
      return other;
  }
}

void check_filters(const Array& array) {
  const Handle creation(H5Dget_create_plist(array.handle.id()));
  for (int i = 0; i < H5Pget_nfilters(creation.id()); ++i) {
    std::array<char, 16> name{};
    const auto filter = H5Pget_filter2(creation.id(), i, nullptr, nullptr, nullptr, name.size() - 1,
                                       name.data(), nullptr);
    if (H5Zfilter_avail(filter) > 0) continue;
    refuse(array.place(),
           "is compressed with filter {} ({}), which is not installed; save it with gzip or lzf, "
           "or set HDF5_PLUGIN_PATH",
           filter, excerpt(name.data()));
  }
}

[[noreturn]] void refuse_damaged(const std::string& place, const std::string& cause) {
  refuse(place, "cannot be read as HDF5 ({}); copy or make the file again", cause);
}

template <class Number>
std::vector<Number> read_numbers(const Array& array, hid_t memory_type) {
  check_whole(array.place(), array.elements, sizeof(Number));
  array.check_written();
  std::vector<Number> numbers(array.elements);
  array.read(0, array.rows(), memory_type, numbers.data());
  return numbers;
}

}  // namespace

File::File(std::filesystem::path path, TextDecoding decoding)
    : path_(std::move(path)),
      decoding_(std::move(decoding)),
      watched_(std::make_shared<WatchedFile>(path_)) {
  register_lzf();
  const Handle access = file_access();
  // The cache of unpacked chunks fills only as far as they are read. The slots are a prime.
  H5Pset_cache(access.id(), 0, 10'007, std::size_t{64} << 20U, 1.0);
  handle_ = Handle(checked(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, access.id())));
}

hid_t File::checked(hid_t result) const {
  if (result < 0) refuse_damaged(path_.string(), last_cause());
  return result;
}

bool File::has(const std::string& name) const {
  return checked(H5Lexists(id(), name.c_str(), H5P_DEFAULT)) > 0;
}

std::vector<std::string> File::array_names() const {
  constexpr std::size_t max_arrays = 1000;
  const auto visit = [](hid_t group, const char* name, const H5L_info2_t*, void* found) -> herr_t {
    auto& names = *static_cast<std::vector<std::string>*>(found);
    H5O_info2_t object{};
    if (H5Oget_info_by_name3(group, name, &object, H5O_INFO_BASIC, H5P_DEFAULT) >= 0 &&
        object.type == H5O_TYPE_DATASET) {
      names.emplace_back(name);
    }
    return names.size() > max_arrays ? 1 : 0;
  };
  std::vector<std::string> names;
  if (checked(H5Lvisit2(id(), H5_INDEX_NAME, H5_ITER_INC, visit, &names)) > 0) {
    refuse(path_,
           "holds more than {} datasets; save all images in one array, 'images', and their classes "
           "in another, 'labels'",
           max_arrays);
  }
  return names;
}

std::vector<std::string> File::texts_of_attribute(const char* name) const {
  if (checked(H5Aexists(id(), name)) == 0) return {};
  const Handle attribute(checked(H5Aopen(id(), name, H5P_DEFAULT)));
  const Handle type(checked(H5Aget_type(attribute.id())));
  const Handle space(checked(H5Aget_space(attribute.id())));
  if (kind_of(type.id()) != Array::Kind::text) return {};
  return decoded_texts(path_.string(), decoding_, type.id(),
                       checked(H5Sget_simple_extent_npoints(space.id())),
                       [&](void* into) { checked(H5Aread(attribute.id(), type.id(), into)); });
}

std::int64_t File::number_of_attribute(const char* name) const try {
  std::int64_t number = 0;
  read_attribute(id(), name, H5T_NATIVE_INT64, &number);
  return number;
} catch (const Failure& failure) {
  refuse_damaged(path_.string(), failure.what());
}

Array::Array(const File& file, std::string name)
    : file(file),
      name(std::move(name)),
      handle(file.checked(H5Dopen2(file.id(), this->name.c_str(), H5P_DEFAULT))) {
  constexpr auto largest = std::numeric_limits<std::int64_t>::max();
  const Handle type(file.checked(H5Dget_type(handle.id())));
  const Handle space(file.checked(H5Dget_space(handle.id())));
  kind = kind_of(type.id());
  is_bytes = is_byte(type.id());
  std::vector<hsize_t> sizes(file.checked(H5Sget_simple_extent_ndims(space.id())));
  H5Sget_simple_extent_dims(space.id(), sizes.data(), nullptr);
  for (const hsize_t size : sizes) {
    extents.push_back(static_cast<std::int64_t>(std::min<hsize_t>(size, largest)));
    if (__builtin_mul_overflow(elements, extents.back(), &elements)) elements = largest;
  }
  if (extents.empty()) elements = 0;
}

std::string Array::place() const {
  return fmt::format("{}: /{}", file.path().string(), name);
}

std::string Array::description() const {
  return fmt::format("/{} ({})", name, fmt::join(extents, ", "));
}

void Array::check_written() const {
  if (elements == 0 || file.decoding().rules == ReadingRules::version_1) return;
  constexpr const char* cure =
      "the program that made the file may have stopped early, so make it again";
  const Handle creation(file.checked(H5Dget_create_plist(handle.id())));
  const H5D_layout_t layout = H5Pget_layout(creation.id());
  if (layout == H5D_CONTIGUOUS && H5Pget_external_count(creation.id()) == 0 &&
      H5Dget_storage_size(handle.id()) == 0) {
    refuse(place(), "was never written; {}", cure);
  }
  if (layout != H5D_CHUNKED) return;
  std::vector<hsize_t> chunk(extents.size());
  file.checked(H5Pget_chunk(creation.id(), static_cast<int>(chunk.size()), chunk.data()));
  hsize_t needed = 1;
  for (std::size_t axis = 0; axis < chunk.size(); ++axis) {
    needed *= ((extents[axis] - 1) / std::max<hsize_t>(chunk[axis], 1)) + 1;
  }
  hsize_t written = 0;
  const Handle space(file.checked(H5Dget_space(handle.id())));
  file.checked(H5Dget_num_chunks(handle.id(), space.id(), &written));
  if (written < needed) {
    refuse(place(), "{} of its {} chunks were never written; {}", needed - written, needed, cure);
  }
}

void Array::read(std::int64_t first, std::int64_t count, hid_t memory_type, void* into) const {
  if (elements == 0) return;
  std::vector<hsize_t> start(extents.size());
  std::vector<hsize_t> sizes(extents.begin(), extents.end());
  start[0] = first;
  sizes[0] = count;
  const Handle stored(file.checked(H5Dget_space(handle.id())));
  const Handle memory(
      file.checked(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr)));
  file.checked(H5Sselect_hyperslab(stored.id(), H5S_SELECT_SET, start.data(), nullptr, sizes.data(),
                                   nullptr));
  // The library must not follow what it remembers of a file into other bytes.
  file.watched()->check_unchanged();
  const bool was_read =
      H5Dread(handle.id(), memory_type, memory.id(), stored.id(), H5P_DEFAULT, into) >= 0;
  const std::string cause = was_read ? "" : last_cause();
  file.watched()->check_unchanged();
  if (was_read) return;
  check_filters(*this);
  refuse_damaged(place(), cause);
}

std::vector<std::int64_t> Array::integers() const {
  return read_numbers<std::int64_t>(*this, H5T_NATIVE_INT64);
}

std::vector<double> Array::reals() const {
  return read_numbers<double>(*this, H5T_NATIVE_DOUBLE);
}

std::vector<std::string> Array::texts() const {
  if (kind != Kind::text) refuse_damaged(place(), "it is not text");
  const Handle type(file.checked(H5Dget_type(handle.id())));
  check_written();
  return decoded_texts(place(), file.decoding(), type.id(), elements,
                       [&](void* into) { read(0, rows(), type.id(), into); });
}

}  // namespace millrace::detail::hdf5
