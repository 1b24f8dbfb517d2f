#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/datasets/formats/pickle.hpp>

namespace millrace::detail {

const PickleValue* PickleValue::find(std::string_view key) const {
  const PickleValue* found = nullptr;
  for (std::size_t i = 0; kind == Kind::dict && i < items.size(); i += 2) {
    if (items[i]->kind == Kind::text && items[i]->text == key) found = items[i + 1];
  }
  return found;
}

std::int64_t PickleValue::element(std::size_t index) const {
  const std::string_view digits = text.substr(index * number, number);
  const auto digit = [&](std::int64_t rank) {
    return static_cast<std::uint8_t>(digits[big_endian ? rank : number - 1 - rank]);
  };
  std::uint64_t value = type == 'i' && digit(0) >= 0x80 ? ~std::uint64_t{0} : 0;
  for (std::int64_t rank = 0; rank < number; ++rank) value = (value << 8U) | digit(rank);
  return static_cast<std::int64_t>(value);
}

PickleValue Pickle::global(std::string_view module, std::string_view name) const {
  const std::string full = fmt::format("{}.{}", module.substr(0, 100), name.substr(0, 100));
  if (!is_one_of(full, {"numpy.ndarray", "numpy.dtype", "numpy.core.multiarray._reconstruct",
                        "numpy._core.multiarray._reconstruct", "numpy.core.multiarray.scalar",
                        "numpy._core.multiarray.scalar", "numpy.core.numeric._frombuffer",
                        "numpy._core.numeric._frombuffer", "_codecs.encode", "__builtin__.bytes",
                        "builtins.bytes", "collections.OrderedDict"})) {
    refuse(file_,
           "is a pickle that refers to {}, and Millrace runs no code from a pickle; save only "
           "lists, dicts and NumPy arrays in it",
           excerpt(full));
  }
  return {.kind = Kind::global, .text = name};
}

/// Protocol 2 has no bytes, so Python 3 writes them as text with a character for each.
std::string_view Pickle::latin1(std::string_view utf8) {
  // Python decodes each text once; more could fill the memory from a small file.
  decoded_bytes_ += utf8.size();
  require(decoded_bytes_ <= bytes_.size());
  std::string& bytes = decoded_.emplace_back(utf8.size(), '\0');
  std::size_t count = 0;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    unsigned byte = static_cast<std::uint8_t>(utf8[i]);
    if (byte >= 0x80) {
      if ((byte & 0xfeU) != 0xc2 || ++i == utf8.size()) require(false);
      byte = (byte << 6U) | (static_cast<std::uint8_t>(utf8[i]) & 0x3fU);
    }
    bytes[count++] = static_cast<char>(byte);
  }
  return std::string_view(bytes).substr(0, count);
}

PickleValue Pickle::array(const PickleValue& dtype, const Items& extents, const PickleValue& bytes,
                          bool column_major) const {
  constexpr std::size_t max_rank = 8;
  require(dtype.kind == Kind::dtype && extents.size() <= max_rank);
  // Arrays of text or objects, such as file names, are of no use here.
  if (dtype.number == 0) return {};
  std::int64_t size = dtype.number;
  for (const PickleValue* extent : extents) {
    require(extent->kind == Kind::integer && extent->number >= 0 &&
            !__builtin_mul_overflow(size, extent->number, &size));
  }
  require(bytes.kind == Kind::text && size == std::ssize(bytes.text));
  PickleValue value = dtype;
  value.kind = Kind::array;
  value.column_major = column_major;
  value.text = bytes.text;
  value.items = extents;
  return value;
}

PickleValue Pickle::call(const PickleValue& function, const PickleValue& arguments) {
  require(function.kind == Kind::global && arguments.kind == Kind::list);
  const std::string_view name = function.text;
  const Items& given = arguments.items;
  if (name == "_reconstruct") return {};
  if (given.empty()) {
    require(name == "OrderedDict" || name == "bytes");
    return {.kind = name == "bytes" ? Kind::text : Kind::dict};
  }
  if (name == "dtype") {
    const std::string_view code = given[0]->text;
    const bool numeric =
        is_one_of(code, {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}) &&
        code[0] >= 'a';
    if (!numeric) return {.kind = Kind::dtype};
    return {.kind = Kind::dtype, .type = code[0], .number = code[1] - '0'};
  }
  require(given.size() >= 2);
  if (name == "encode") return {.kind = Kind::text, .text = latin1(given[0]->text)};
  if (name == "scalar") {
    const PickleValue value = array(*given[0], {}, *given[1], false);
    if (value.type != 'i' && value.type != 'u') return {};
    return {.kind = Kind::integer, .number = value.element(0)};
  }
  require(name == "_frombuffer" && given.size() >= 4);
  if (given[3]->text == "K") {
    refuse(file_, "holds an array with permuted axes; save numpy.ascontiguousarray of it");
  }
  return array(*given[1], given[2]->items, *given[0], given[3]->text == "F");
}

void Pickle::set_state(PickleValue& object, const PickleValue& state) const {
  const Items& parts = state.items;
  require(state.kind == Kind::list && parts.size() >= 5);
  if (object.kind == Kind::dtype) {
    object.big_endian = parts[1]->text == ">";
    return;
  }
  // The parts are a version, the shape, the dtype, the order and the elements.
  require(object.kind == Kind::other);
  object = array(*parts[2], parts[1]->items, *parts[4], parts[3]->number != 0);
}

}  // namespace millrace::detail
