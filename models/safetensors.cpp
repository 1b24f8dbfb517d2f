#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <fstream>
#include <set>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/models/detail/safetensors_header.hpp>
#include <millrace/models/safetensors.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;
using detail::StoredTensor;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");
constexpr std::uint64_t max_header_bytes = std::uint64_t{16} << 20U;

std::ifstream open_weights(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  if (!in) throw_file_error("cannot open " + file.filename().string(), errno);
  return in;
}

void read_bytes(std::istream& in, void* into, std::size_t count) {
  if (!in.read(static_cast<char*>(into), static_cast<std::streamsize>(count))) {
    throw InputError("reading failed, or the file changed meanwhile; try again");
  }
}

/// What a file that starts with `head` is instead, and what to do; empty if it is nothing known.
std::string_view other_kind(std::string_view head) {
  if (head.starts_with("version https://git-lfs")) {
    return "this is a Git LFS pointer, not the weights; run `git lfs pull` in its repository";
  }
  if (head.starts_with("PK\3\4") || (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5)) {
    return "this is a pickle or zip archive, as torch.save writes, which can hold code and is "
           "never loaded; convert it in Python with safetensors.torch.save_file(torch.load(FILE, "
           "weights_only=True), 'model.safetensors')";
  }
  if (head.starts_with("\x89HDF")) {
    return "this is an HDF5 file, not safetensors; if it is a checkpoint, name it FILE.h5";
  }
  if (head.starts_with("\x1f\x8b")) return "this is gzipped; unpack it first";
  if (head.starts_with("<!") || head.starts_with("<html")) {
    return "this is a web page, not the weights; download the file itself";
  }
  return {};
}

/// Leaves `in` at the data.
std::string read_header(std::istream& in, std::uint64_t size) {
  if (size < 10) {
    throw InputError(fmt::format(
        "it has only {} bytes; the file is cut off, so download or export it again", size));
  }
  std::uint64_t length = 0;
  read_bytes(in, &length, sizeof length);
  // A sound length can start with the same bytes as a file of another kind.
  if (length > max_header_bytes) {
    const bool has_header = in.peek() == '{';
    std::string head(std::min<std::uint64_t>(size, 32), 0);
    read_bytes(in.seekg(0), head.data(), head.size());
    if (has_header) {
      throw InputError(fmt::format(
          "the header claims {} bytes, and the most is {}; the file is damaged, so download or "
          "export it again",
          length, max_header_bytes));
    }
    const std::string_view kind = other_kind(head);
    throw InputError(kind.empty() ? "this is not a safetensors file" : std::string(kind));
  }
  if (length > size - sizeof length) {
    throw InputError(
        fmt::format("it ends within its header of {} bytes; the file is cut off, so download or "
                    "export it again",
                    length));
  }
  std::string text(length, 0);
  read_bytes(in, text.data(), length);
  return text;
}

float from_f16(std::uint16_t bits) {
  const std::uint32_t exponent = (bits >> 10U) & 0x1fU;
  const std::uint32_t fraction = bits & 0x3ffU;
  const std::uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + 127 - 15;
  const float size = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                   : std::bit_cast<float>(wide_exponent << 23U | fraction << 13U);
  return (bits & 0x8000U) != 0 ? -size : size;
}

float from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

float from_f64(double value) {
  return static_cast<float>(value);
}

template <class Stored, float (*convert)(Stored)>
void read_converted(std::istream& in, std::span<float> values) {
  std::array<Stored, 4096> block{};
  while (!values.empty()) {
    const std::size_t count = std::min(values.size(), block.size());
    read_bytes(in, block.data(), count * sizeof(Stored));
    for (std::size_t i = 0; i < count; ++i) values[i] = convert(block[i]);
    values = values.subspan(count);
  }
}

Tensor read_real(std::istream& in, const StoredTensor& stored) {
  Tensor tensor = host_tensor(stored.shape);
  const std::span<float> values = tensor.span<float>();
  if (stored.type == "F32") read_bytes(in, tensor.data, tensor.bytes());
  if (stored.type == "F16") read_converted<std::uint16_t, from_f16>(in, values);
  if (stored.type == "BF16") read_converted<std::uint16_t, from_bf16>(in, values);
  if (stored.type == "F64") read_converted<double, from_f64>(in, values);
  return tensor;
}

std::int64_t read_counter(std::istream& in, const StoredTensor& stored) {
  const std::size_t bytes = stored.end - stored.begin;
  std::int64_t value = 0;
  read_bytes(in, &value, bytes);
  const std::size_t unused_bits = 8 * (sizeof value - bytes);
  return stored.type.starts_with('I') ? value << unused_bits >> unused_bits : value;
}

WeightFile read_content(const fs::path& file) {
  std::error_code error;
  if (fs::is_directory(file, error)) throw InputError("this is a folder; name the file in it");
  const std::uint64_t size = fs::file_size(file, error);
  if (error) throw InputError("cannot read it: " + error.message());
  const auto written = fs::last_write_time(file, error);
  std::ifstream in = open_weights(file);

  const std::string text = read_header(in, size);
  const std::uint64_t data_start = sizeof(std::uint64_t) + text.size();
  auto header = detail::parse_safetensors_header(text, size - data_start);
  WeightFile content{.metadata = std::move(header.metadata)};
  for (const StoredTensor& stored : header.tensors) {
    in.seekg(static_cast<std::streamoff>(data_start + stored.begin));
    if (stored.type.starts_with('F') || stored.type == "BF16") {
      content.weights[stored.name] = read_real(in, stored);
    } else if (stored.shape.elements() == 1) {
      content.counters[stored.name] = read_counter(in, stored);
    } else {
      content.skipped.push_back(stored.name);
    }
  }
  if (fs::last_write_time(file, error) != written && !error) {
    throw InputError("it changed while it was being read; try again once nothing writes to it");
  }
  return content;
}

std::set<std::string> read_shard_names(const fs::path& index) {
  std::error_code error;
  const std::uint64_t size = fs::file_size(index, error);
  if (error) throw InputError("cannot read it: " + error.message());
  if (size > max_header_bytes) throw InputError("it is too large: the most is 16 MiB");
  std::string text(size, 0);
  std::ifstream in = open_weights(index);
  read_bytes(in, text.data(), size);
  return detail::parse_shard_names(text);
}

/// Names the file in any `InputError` of `read`.
template <class Read>
auto read_naming_file(const fs::path& file, Read read) {
  try {
    return read(file);
  } catch (const InputError& error) {
    detail::refuse(file, error.what());
  }
}

}  // namespace

WeightFile read_safetensors(const fs::path& file) {
  if (!file.native().ends_with(".index.json")) return read_naming_file(file, read_content);
  WeightFile all;
  for (const std::string& name : read_naming_file(file, read_shard_names)) {
    WeightFile shard = read_naming_file(file.parent_path() / name, read_content);
    all.weights.merge(shard.weights);
    if (!shard.weights.empty()) {
      detail::refuse(file, "two shards hold '{}'; download or save the model again",
                     shard.weights.begin()->first);
    }
    all.counters.merge(shard.counters);
    all.metadata.merge(shard.metadata);
    all.skipped.insert(all.skipped.end(), shard.skipped.begin(), shard.skipped.end());
  }
  return all;
}

void write_safetensors(const fs::path& file, const WeightFile& content) {
  detail::SafetensorsHeader header{.metadata = content.metadata};
  std::vector<std::string_view> data;
  const auto add = [&](StoredTensor stored, const void* values, std::size_t bytes) {
    stored.begin = header.tensors.empty() ? 0 : header.tensors.back().end;
    stored.end = stored.begin + bytes;
    header.tensors.push_back(std::move(stored));
    data.emplace_back(static_cast<const char*>(values), bytes);
  };
  // The wider type goes first, so that every tensor is aligned.
  for (const auto& [name, value] : content.counters) add({name, "I64"}, &value, sizeof value);
  for (const auto& [name, tensor] : content.weights) {
    if (!tensor || tensor.type != DType::f32) {
      throw Error("cannot save the tensor '" + name + "': it is " + to_string(tensor) +
                  ", not f32");
    }
    add({name, "F32", tensor.shape}, tensor.data, tensor.bytes());
  }
  const std::string text = detail::format_safetensors_header(header);
  const std::uint64_t length = text.size();
  if (length > max_header_bytes) {
    throw Error(fmt::format("cannot write {}: its header takes {} bytes, and the most is {}",
                            file.string(), length, max_header_bytes));
  }
  write_file(file, [&](std::ostream& out) {
    out.write(reinterpret_cast<const char*>(&length), sizeof length) << text;
    for (const std::string_view bytes : data) out << bytes;
  });
}

}  // namespace millrace
